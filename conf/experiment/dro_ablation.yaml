# @package _global_
defaults: [base/dro, _self_]

task:
  shifts: all
hydra:
  sweeper:
    table:
      title: "DRO-InstructZero: divergences and decoding temperatures"
      optimizers: [instructzero_paper, dro_instructzero, dro_wasserstein, dro_norm]
      tasks: [informal_to_formal, auto_debugging, cause_and_effect, translation_en-de]
      temperatures: [0, 0.7, 1]
      reference: instructzero_paper
      measures: [test, shifted]
      averaged: true
      remark: >-
        dro_instructzero uses the KL ball. The paper claims consistent gains across divergences and
        decoding temperatures, but prints no figures, so the temperatures and shifts are acing's own.
