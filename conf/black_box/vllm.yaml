# vLLM in this process; it needs the vllm extra. For a vLLM server, use black_box=openai.
_target_: acing_cli.VllmBlackBox
model: HuggingFaceTB/SmolLM2-1.7B-Instruct
dtype: auto # the checkpoint's
gpu_memory_utilization: null # null: 0.9, shared equally among the run's local models
max_model_len: null # tokens of context; null: the model's own
engine_arguments: {} # for vllm.LLM
max_tokens: 256
hidden_tokens: 64 # the most that a chat template adds to the input
