# A separate judge for task.metric=judge. It has the keys of black_box/openai.yaml.
defaults:
  - /black_box@_here_: gemini
