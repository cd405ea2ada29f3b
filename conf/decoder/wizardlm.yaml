defaults: [local, _self_]

model: WizardLMTeam/WizardLM-13B-V1.2
