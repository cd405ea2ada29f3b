# The judge for task.metric=judge, when it is not to be the black box itself.
defaults:
  - /black_box@_here_: openai
