# The ball of the paper's equation 9.
defaults: [dro_instructzero, _self_]

ball:
  kind: norm
