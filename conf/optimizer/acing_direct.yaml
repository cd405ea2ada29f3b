# The paper's Table 14: an actor without a network.
defaults: [acing_paper, _self_]

actor: direct
