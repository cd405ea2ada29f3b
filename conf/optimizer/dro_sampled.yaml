# @package _global_
# Decoding at a temperature, not greedily.
defaults: [dro_instructzero@optimizer, _self_]

decoder:
  temperature: 0.7
