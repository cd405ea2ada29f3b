# @package _global_
# The paper's Table 17.
defaults: [acing_paper@optimizer, _self_]

task:
  exemplars: 1
