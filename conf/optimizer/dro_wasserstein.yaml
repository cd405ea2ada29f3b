# The ball of the paper's section 5.1.
defaults: [dro_instructzero, _self_]

ball:
  kind: wasserstein
