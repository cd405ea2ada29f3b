# Scores and tests task.instruction alone.
_target_: acing_cli.Fixed
