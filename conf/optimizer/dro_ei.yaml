# Expected improvement in place of UCB.
defaults: [dro_instructzero, _self_]

acquisition: ei
