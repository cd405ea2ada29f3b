# Your function as a chat model: function(prompt) -> str | Prediction, sync or async.
# It has the keys of black_box/python.yaml.
defaults:
  - /black_box@_here_: python
  - _self_

_target_: acing_cli.PythonChat
argument: text # or messages: the prompt is a list of chat messages
hidden_tokens: 1024
