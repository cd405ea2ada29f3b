_target_: acing_cli.RandomSearch
latent_dim: 10
batch_size: 12
