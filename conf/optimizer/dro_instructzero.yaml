# DRO-InstructZero, which has InstructZero's keys too; see docs/methods.md.
defaults: [instructzero, _self_]

_target_: acing_cli.DroInstructzero
acquisition: ucb
kernel: coupled
ball:
  kind: kl # or wasserstein, or norm
  radius: 0.1
tasks_per_round: 2 # of a suite
reference_rate: 0.1 # gamma: the step of the reference weights towards contexts with low scores
reference_floor: 0.05 # delta: added to a mean score before it is inverted
