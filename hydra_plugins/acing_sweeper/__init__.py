"""Hydra discovers sweepers only in this namespace. The implementation is `acing_cli.sweeps`."""

from typing import Any

from hydra.plugins.sweeper import Sweeper


class AcingSweeper(Sweeper):
    """The sweeper of `acing -m`."""

    def __init__(self, **settings: Any) -> None:
        """Ignore `settings`: `Sweep` validates them, so that errors name their full keys."""

    def setup(self, *, hydra_context: Any, task_function: Any, config: Any) -> None:
        """Keep what `sweep` needs. Jobs run `acing_cli.sweeps.job`, not `task_function`."""
        self._hydra_context = hydra_context
        self._config = config

    def sweep(self, arguments: list[str]) -> None:
        """Run every combination of the overrides in `arguments`."""
        from acing_cli.sweeps.sweep import Sweep  # deferred: every Hydra program imports plugins

        Sweep(self._hydra_context, self._config).execute(arguments)
