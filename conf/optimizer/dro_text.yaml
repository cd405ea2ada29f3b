# DRO without BO: sampled text, and the most robust of it.
defaults: [ape, _self_]

_target_: acing_cli.DroText
ball:
  kind: kl
  radius: 0.1
