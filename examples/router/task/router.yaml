# The messages are model-written and model-labelled.
defaults:
  - file
  - _self_

name: router
path: messages.jsonl
input: message
target: call
tools_file: tools.json
metric: tool_call
instruction_file: prompt.txt
instruction_role: system
