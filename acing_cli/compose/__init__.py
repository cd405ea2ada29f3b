"""Building a `Run` from the overrides that the command takes, for scripts and notebooks."""

import hydra

from acing_cli.compose.builder import build_run, initialize_hydra
from acing_cli.compose.hydra_errors import translate_hydra_errors
from acing_cli.compose.overrides import quote_override
from acing_cli.core.errors import AcingError
from acing_cli.runs.run import Run


def compose_run(*overrides: str) -> Run:
    """Return the run that `acing OVERRIDES` would execute. Invalid overrides raise `AcingError`."""
    arguments = [quote_override(override) for override in overrides]
    with initialize_hydra(), translate_hydra_errors(arguments):
        run, action = build_run(hydra.compose("config", arguments))
    if action != "execute":  # the caller's `execute` would spend money despite `dry_run=true`
        raise AcingError(f"{action} is for the command; call the run's preview() or fetch().")
    return run
