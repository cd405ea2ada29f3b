# Any server with OpenAI's chat-completion API. docs/configuration.md describes each key.
_target_: acing_cli.OpenAIChat
model: gpt-6-luna
base_url: ${oc.env:OPENAI_BASE_URL,https://api.openai.com/v1}
provider: null # whose API rules and prices apply; null: detected from base_url
api_key_env: null # null: OPENAI_API_KEY for OpenAI's hosts, and no key for any other server
headers_env: {} # header name -> environment variable: +black_box.headers_env.x-tenant=TENANT_ID
query: {} # URL query parameters: +black_box.query.api-version=2024-10-21
concurrency: 32
requests_per_minute: null
timeout: 120 # seconds
retry_wait: 0.25 # seconds before the first retry; it doubles each time
max_tokens: 256
length_parameter: auto # the name under which max_tokens is sent
hidden_tokens: 64 # the most tokens that the server adds to the input
temperature: 0 # null sends none
parameters: {} # sent unchanged: +black_box.parameters.reasoning_effort=low
tier: default # flex or batch: half price, higher latency
price: # dollars per million tokens; null: the price that genai-prices lists
  input: null
  output: null
  cached_input: null
  cache_write: null
  date: null
