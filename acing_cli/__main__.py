from acing_cli.cli import run_optimize_command

run_optimize_command()
