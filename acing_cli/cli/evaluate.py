"""The `acing-eval` command."""

import sys

from omegaconf import DictConfig, open_dict

from acing_cli.cli.hydra_app import run_hydra_app
from acing_cli.compose.builder import build_run_of_type
from acing_cli.core.errors import AcingError
from acing_cli.reporting.console import print_text
from acing_cli.reporting.renderers import render_terminal
from acing_cli.runs.eval_run import RESULT_NAME, SUMMARY_NAME, EvalRun
from acing_cli.runs.eval_summary import build_summary
from acing_cli.runs.preview import describe_fetch

EXIT_REGRESSION = 3

# Accepted and ignored, so that one list of arguments serves both `acing` and `acing-eval`.
_SEARCH_KEYS = ("optimizer", "decoder", "tracker")


def main() -> None:
    """Run the command that `sys.argv` describes."""
    for argument in sys.argv[1:]:
        key = argument.partition("=")[0].lstrip("+")
        if key in ("-m", "--multirun", "experiment", "hydra.mode", "hydra/launcher"):
            raise AcingError(f"acing-eval runs one evaluation, on this machine; remove {key}.")
    run_hydra_app(
        _execute_config, "eval", [*_SEARCH_KEYS, "experiment", "profile", "continue_from"]
    )


def _execute_config(config: DictConfig) -> None:
    with open_dict(config):
        for key in _SEARCH_KEYS:
            del config[key]
    run, action = build_run_of_type(EvalRun, config)
    if action == "dry_run":
        print_text(run.preview())
    elif action == "fetch":
        print_text(describe_fetch(run.fetch()))
    else:
        result = run.execute(show=print_text)
        print_text(render_terminal(build_summary(result.fields)))
        print_text(f"Saved {RESULT_NAME} and {SUMMARY_NAME} in {result.output_directory}")
        if result.fields["is_regression"]:
            sys.exit(EXIT_REGRESSION)
