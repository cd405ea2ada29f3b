# The paper's Table 12: no critic.
defaults: [acing_paper, _self_]

critics: 0
