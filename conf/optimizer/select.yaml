# The best of your own prompts; see docs/methods/race.md. It needs no decoder.
_target_: acing_cli.Select
candidates: ??? # a directory with one prompt in each .txt or .md file
objective: mean # or macro_f1, balanced_accuracy, worst_group, dro
ball: # with objective=dro, the weightings of the groups
  kind: kl
  radius: 0.1
