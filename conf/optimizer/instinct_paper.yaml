# As published.
defaults: [instinct, _self_]

domain_size: 10000
batch_size: 1
training_steps: 1000
warm_start: false
revisit: true
unit_initialisation: true
exploration: 1
