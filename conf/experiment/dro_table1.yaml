# @package _global_
defaults: [base/dro, _self_]

task:
  shifts: all
hydra:
  sweeper:
    table:
      title: "DRO-InstructZero, Table 1: acquisition rules, in distribution and under shift"
      optimizers: [instructzero_paper, instructzero_ucb, dro_text, dro_instructzero]
      tasks: [informal_to_formal, auto_debugging, cause_and_effect, translation_en-de]
      measures: [test, shifted]
      averaged: true
      remark: >-
        The paper defines no shifted data, so the shifts are acing's own. It prints two figures, both
        under shift: 0.613 for InstructZero and 0.85 to 0.90 for DRO-InstructZero.
