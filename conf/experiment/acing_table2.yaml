# @package _global_
defaults: [base/paper, _self_]

hydra:
  sweeper:
    table:
      title: "ACING, Table 2: human instructions and ACING's best, where their scores differed"
      optimizers: [human, acing_paper]
      published: acing_table2
      best_seed: true
      test_repetitions: 3
