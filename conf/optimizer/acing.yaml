# ACING, with the changes that let it learn within 165 queries; see docs/methods.md.
_target_: acing_cli.Acing
latent_dim: 10
batch_size: 12 # latents decoded together
updates_per_draw: 4
replay: true # false: learn from the newest observation alone
standardise: true # rewards to unit variance, and the critics' inputs to [-1, 1]
learn_from_repeats: true # a repeated instruction's score is free
decode_ahead: true # decode and learn while a batch is scored; null: one after another
actor: network # or direct: a learnt mean and deviation
critics: 2 # 0 is a policy gradient
actor_samples: 32 # actions behind each update of the actor
initial_temperature: 0.2
actor_learning_rate: 6e-4
critic_learning_rate: 6e-4
temperature_learning_rate: 9e-4
rerank_top: 0 # the best instructions, which are scored again at the end
rerank_queries: 3 # for each of them
