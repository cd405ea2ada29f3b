# The published kernel, with DRO-InstructZero's UCB in place of expected improvement.
defaults: [instructzero_paper, _self_]

acquisition: ucb
