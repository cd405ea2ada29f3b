# A stronger adversary.
defaults: [dro_instructzero, _self_]

ball:
  radius: 0.5
