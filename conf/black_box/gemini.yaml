# The Gemini API's OpenAI-compatible endpoint. It has the keys of openai.yaml.
defaults: [openai, _self_]

provider: gemini
model: gemini-3.5-flash-lite
base_url: https://generativelanguage.googleapis.com/v1beta/openai
api_key_env: GEMINI_API_KEY
max_tokens: 2048 # includes reasoning, which Gemini 3 cannot disable
