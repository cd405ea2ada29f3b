# vLLM in this process; it needs the vllm extra.
_target_: acing_cli.VllmDecoder
model: HuggingFaceTB/SmolLM2-1.7B-Instruct
dtype: auto # the checkpoint's
gpu_memory_utilization: null # null: 0.9, shared equally among the run's local models
max_model_len: null # tokens of context; null: the model's own
engine_arguments: {} # for vllm.LLM, such as +decoder.engine_arguments.tensor_parallel_size=2
soft_tokens: 5
max_new_tokens: 64
temperature: 0 # for soft prompts
sample_temperature: 0.9 # for text methods
