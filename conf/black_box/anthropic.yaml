# Anthropic's OpenAI-compatible API. It has the keys of openai.yaml.
defaults: [openai, _self_]

provider: anthropic
model: claude-haiku-5-5
base_url: https://api.anthropic.com/v1
api_key_env: ANTHROPIC_API_KEY
