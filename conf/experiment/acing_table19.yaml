# @package _global_
defaults: [base/paper, _self_]

hydra:
  sweeper:
    table:
      title: "ACING, Table 19: human instructions and ACING's best"
      optimizers: [human, acing_paper]
      published: acing_table19
      best_seed: true
      test_repetitions: 3
