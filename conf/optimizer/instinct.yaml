# INSTINCT, in a form that is affordable and beats random search; see docs/methods.md.
_target_: acing_cli.Instinct
latent_dim: 10
domain_size: null # null: eight points for each query, up to 10,000
initial_points: 40 # at most a quarter of the queries
batch_size: 5
considered: 1000 # random points of the domain that each round selects from
training_steps: 100
warm_start: true # false: train from the initial weights every round
revisit: false # whether a point can be chosen twice
unit_initialisation: false # true: N(0, 1) weights, whatever the layer's width
regularisation: 0.1 # lambda
exploration: 0.1 # nu
