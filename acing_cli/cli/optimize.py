"""The `acing` command. With -m, Hydra calls `acing_cli.sweeps` instead of `_execute_config`."""

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from acing_cli.cli.hydra_app import run_hydra_app
from acing_cli.compose.builder import build_run
from acing_cli.core.errors import AcingError
from acing_cli.reporting.console import print_text
from acing_cli.reporting.terminal import describe_result
from acing_cli.runs.preview import describe_fetch


def main() -> None:
    """Run the command that `sys.argv` describes."""
    run_hydra_app(_execute_config, "config")


def _execute_config(config: DictConfig) -> None:
    hydra_config = HydraConfig.get()
    if hydra_config.mode == RunMode.MULTIRUN:
        raise AcingError(
            "Only acing's sweeper gives each cell its own directory; leave hydra/sweeper unset."
        )
    if (launcher := hydra_config.runtime.choices["hydra/launcher"]) != "basic":
        raise AcingError(
            f"hydra/launcher={launcher} needs -m; without it the run would start on this machine."
        )
    run, action = build_run(config)
    if action == "dry_run":
        print_text(run.preview())
    elif action == "fetch":
        print_text(describe_fetch(run.fetch()))
    else:
        print_text(describe_result(run.execute(show=print_text)))
