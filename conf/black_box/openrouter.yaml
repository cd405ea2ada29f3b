# OpenRouter. A run is pinned to the provider of its first reply. It has the keys of openai.yaml.
defaults: [openai, _self_]

provider: openrouter
model: openai/gpt-6-luna
base_url: https://openrouter.ai/api/v1
api_key_env: OPENROUTER_API_KEY
