# @package _global_
defaults: [base/dro, _self_]

hydra:
  sweeper:
    table:
      title: "DRO-InstructZero, Table 3: 32 tasks"
      optimizers: [instructzero_paper, dro_instructzero]
      published: dro_table3
      reference: instructzero_paper
