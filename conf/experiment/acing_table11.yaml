# @package _global_
defaults: [base/paper, _self_]

hydra:
  sweeper:
    table:
      title: "ACING, Table 11: human instructions and ACING's, on a stronger black box"
      optimizers: [human, acing_paper]
      published: acing_table11
      best_seed: true
      test_repetitions: 3
      stronger: retest
      published_models: Vicuna-13B, tested on GPT-4o
