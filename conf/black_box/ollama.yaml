# An Ollama server. It has the keys of openai.yaml.
defaults: [openai, _self_]

provider: ollama
model: llama3.2
base_url: http://127.0.0.1:11434/v1
concurrency: 4 # Ollama queues requests beyond OLLAMA_NUM_PARALLEL
timeout: 600 # seconds; the first request loads the model
