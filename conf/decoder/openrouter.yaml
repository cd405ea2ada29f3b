# Proposes prompts as text. It has the keys of black_box/openai.yaml.
defaults:
  - /black_box@_here_: openrouter
  - _self_

_target_: acing_cli.OpenAIDecoder
temperature: 0.9
timeout: 600 # seconds; proposals are long
