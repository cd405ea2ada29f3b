# Differential evolution.
defaults: [evoprompt, _self_]

variant: de
