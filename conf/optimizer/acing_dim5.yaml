# A latent size other than 10.
defaults: [acing_paper, _self_]

latent_dim: 5
