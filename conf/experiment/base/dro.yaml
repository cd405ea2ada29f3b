# @package _global_
# What DRO-InstructZero's tables share: section 5.1 of its paper.
defaults: [paper, _self_]

task:
  metric: exact
hydra:
  sweeper:
    table:
      joint: [dro_instructzero, dro_wasserstein, dro_norm]
      tuned: [instructzero_paper, instructzero_ucb, dro_instructzero, dro_wasserstein, dro_norm]
      soft_tokens: [3, 5, 10]
