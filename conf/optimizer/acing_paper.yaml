# The paper's printed settings, with one update per query.
defaults: [acing, _self_]

batch_size: 1
updates_per_draw: 1
replay: false
standardise: false
learn_from_repeats: false
decode_ahead: null
actor_samples: 1
initial_temperature: 1.0
actor_learning_rate: 3e-4
critic_learning_rate: 3e-4
