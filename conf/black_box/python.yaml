# Your program: function(prompts: dict[str, str], row: dict) -> str | Prediction, sync or async.
_target_: acing_cli.PythonProgram
function: ??? # app.py:run_pipeline, or package.module:name
model: python # a label for reports
concurrency: 8 # simultaneous calls; 1 if the program is not thread-safe
requests_per_minute: null
timeout: 600 # seconds for one call; null sets none
retry_wait: 0.25 # seconds before the first retry; it doubles each time
# Upper bounds on one call, which budget.tokens and budget.usd reserve.
hidden_tokens: 8192 # input tokens beyond the prompts and the row
max_tokens: 1024 # output tokens
max_usd: 0.01 # used without a price
price: # dollars per million reported tokens; null: the program reports its own cost
  input: null
  output: null
  cached_input: null
  cache_write: null
  date: null
