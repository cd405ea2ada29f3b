# InstructZero, in a form that beats random search; see docs/methods.md.
_target_: acing_cli.Instructzero
latent_dim: 10
initial_points: 40 # at most a quarter of the queries
batch_size: 25
acquisition: ei
kernel: matern # or coupled, the paper's
soft_tokens: null # a list: try each on the first points, and go on with the best
