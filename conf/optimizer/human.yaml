# Scores and tests the task's published human instruction.
_target_: acing_cli.Human
