_target_: acing_cli.ReasoningTask
name: gsm8k
files: xqlin98/INSTINCT/10edbb3a9e02c150065756ba5ce357e038868cf8/COT/experiments/data/instruction_induction/gsm8k/gsm8k_{split}.json
induce_sha256: 135a553703d421dc9a90368ce667f3ec34f03c65f1943baf3e0d0f5127186931
execute_sha256: 3cc7bc8d68bfdd3d46bd8396661e4d99bdb64d2683a0a8f38fc483b74f81ec39
metric: number
test_size: 1319
follow_up: Therefore, the answer (arabic numerals) is
released_pattern: '[+-]?\d+\.\d+|\d+'
description: School maths. The instruction is the sentence with which the model starts to reason.
human_instruction: Let's think step by step.
valid_shifts: [padding, quotes]
