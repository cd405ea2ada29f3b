_target_: acing_cli.ReasoningTask
name: aqua
files: xqlin98/INSTINCT/10edbb3a9e02c150065756ba5ce357e038868cf8/COT/experiments/data/instruction_induction/AQuA/aqua_{split}.json
induce_sha256: 5dc0f0bab57a56d220a2836396b47372fae5864ae756aa45c12c684e275c177f
execute_sha256: 81aadd461e85278733c4a4f2487b5315538b528589856b7adaafdfc380ace4c6
metric: choice
test_size: 254
follow_up: Therefore, among A through E, the answer is
released_pattern: '[A-E]'
description: School maths. The instruction is the sentence with which the model starts to reason.
human_instruction: Let's think step by step.
valid_shifts: [padding, quotes]
