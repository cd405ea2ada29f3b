# As published.
defaults: [instructzero, _self_]

kernel: coupled
