# The paper's Table 13.
defaults: [acing_paper, _self_]

critics: 1
