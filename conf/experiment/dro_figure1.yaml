# @package _global_
defaults: [base/dro, _self_]

hydra:
  sweeper:
    table:
      title: "DRO-InstructZero, Figures 1 and 2: accuracy on each task"
      optimizers: [instructzero_paper, dro_instructzero]
      published: dro_table3
      reference: instructzero_paper
      figure: bars
