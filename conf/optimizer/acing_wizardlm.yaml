# @package _global_
# The paper's other decoder.
defaults: [acing_paper@optimizer, _self_]

decoder:
  model: WizardLMTeam/WizardLM-13B-V1.2
