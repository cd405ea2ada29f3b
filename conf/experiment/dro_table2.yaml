# @package _global_
defaults: [base/dro, _self_]

task:
  shifts: all
hydra:
  sweeper:
    table:
      title: "DRO-InstructZero, Table 2: acquisition rules, task by task"
      optimizers: [instructzero_paper, instructzero_ucb, dro_instructzero]
      tasks: [informal_to_formal, auto_debugging, cause_and_effect, translation_en-de]
      measures: [test, shifted]
      remark: >-
        The paper defines no shifted data, so the shifts are acing's own. It prints 0.613 against
        0.85 to 0.90 for shifted formality, a gain of 0.25 for shifted debugging, and at least 0.96
        for cause_and_effect; its Table 3 agrees with none of these.
