# The method to use on a real prompt; see docs/methods/race.md.
_target_: acing_cli.Race
objective: mean # or macro_f1, balanced_accuracy, worst_group, dro, cost
tolerance: 0.02 # with objective=cost, the largest acceptable loss of score
ball: # with objective=dro, the weightings of the groups
  kind: kl
  radius: 0.1
shots: 0 # the most demonstrations in the winner, or auto
demo_layout: null # inline, turns or auto; null: auto with shots=auto, otherwise inline
sources: null # null: all that suit the task; or a list of those on that page
batch_size: 16 # the selector's smallest batch of requests; it grows with the budget
wave_size: 16 # the most concurrent requests for edits
temperature: 0.9 # of the decoder
max_tokens: 200 # of a local decoder's reply; a remote decoder gets at least this
