_target_: acing_cli.LocalDecoder
model: HuggingFaceTB/SmolLM2-1.7B-Instruct
device: auto
dtype: auto # the fastest type that fits
batch_size: 48
soft_tokens: 5
max_new_tokens: 64
temperature: 0 # for soft prompts
sample_temperature: 0.9 # for text methods
