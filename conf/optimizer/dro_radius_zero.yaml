# No adversary: the reference weights alone.
defaults: [dro_instructzero, _self_]

ball:
  radius: 0
