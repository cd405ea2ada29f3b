"""`acing -m`: plan every cell, print the total cost, launch the pending cells, report failures."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from omegaconf import DictConfig, OmegaConf
from pydantic import Field, PositiveInt
from tqdm import tqdm

from acing_cli.compose.builder import add_user_code_paths, validate_setting
from acing_cli.compose.overrides import format_value
from acing_cli.core.hashing import compute_digest
from acing_cli.core.settings import Settings
from acing_cli.reporting.comparison.naming import flatten_settings
from acing_cli.reporting.console import confirm_spending, print_error, print_text
from acing_cli.runs.cost_estimate import CostEstimate
from acing_cli.runs.preview import describe_fetch
from acing_cli.runs.run import DEFAULT_OUTPUT_DIRECTORY
from acing_cli.sweeps.cells import (
    Cell,
    Overrides,
    build_cells,
    expand_overrides,
    select_pending_cells,
)
from acing_cli.sweeps.experiment import Experiment, require_distinct_runs
from acing_cli.sweeps.launcher import launch_cells
from acing_cli.sweeps.summary import combine_failures, describe_cells, describe_sweep

DEFAULT_LOG_PARENT = DEFAULT_OUTPUT_DIRECTORY / ".sweeps"


class SweepSettings(Settings):
    """The keys under `hydra.sweeper`, which conf/hydra/sweeper/acing.yaml describes."""

    params: dict[str, str] = Field(default_factory=dict)
    per_optimizer: dict[str, dict[str, Any]] = Field(default_factory=dict)
    max_batch_size: PositiveInt | None = None
    ask: Literal["auto", "always", "if_paid", "never"] = "auto"
    table: Experiment | None = None


class Sweep:
    """One `acing -m` command. `config` is Hydra's sweep config, with its `hydra` node."""

    def __init__(self, hydra_context: Any, config: DictConfig) -> None:
        self._hydra_context = hydra_context
        self._config = config
        values: Any = OmegaConf.to_container(config.hydra.sweeper, resolve=True)
        del values["_target_"]
        self._settings = validate_setting(SweepSettings.model_validate, "hydra.sweeper", values)
        self._experiment: Experiment | None = self._settings.table
        log_directory = Path(config.hydra.sweep.dir)
        if config.output_dir and log_directory.parent == DEFAULT_LOG_PARENT:
            log_parent = Path(config.output_dir).expanduser() / DEFAULT_LOG_PARENT.name
            config.hydra.sweep.dir = str(log_parent / log_directory.name)
            # Jobs compose their configs again, from the overrides.
            override = f"hydra.sweep.dir={format_value(config.hydra.sweep.dir)}"
            config.hydra.overrides.hydra.append(override)

    def execute(self, arguments: list[str]) -> None:
        """Run every combination of `arguments`, then raise one error for all the failed cells."""
        add_user_code_paths(self._config.hydra)
        cells = self._plan_cells(self._expand_arguments(arguments))
        retest_bounds = []
        if self._experiment:
            require_distinct_runs(cells)
            retests = self._experiment.list_retests(cells, self._config.black_box, is_estimate=True)
            retest_bounds = self._plan_cells(retests)
        pending_cells = select_pending_cells(cells)
        for bound in retest_bounds:  # distinct retests can have equal bounds, and each counts
            pending_cells += select_pending_cells([bound])
        total_cost = sum((cell.cost for cell in pending_cells), CostEstimate())
        actions = {cell.action for cell in cells}
        if "dry_run" in actions:
            summary = describe_sweep(cells, total_cost)
            print_text(f"{describe_cells(cells)}\n\n{summary}\nNothing was sent.")
        elif "fetch" in actions:
            _fetch_files([*cells, *retest_bounds])
        elif not all(cell.failure for cell in cells):
            cells = self._run_cells(cells, total_cost)
        if failure := combine_failures(cells):
            raise failure

    def _expand_arguments(self, arguments: list[str]) -> list[Overrides]:
        axes = self._experiment.format_axes() if self._experiment else []
        params = [f"{key}={value}" for key, value in self._settings.params.items()]
        combinations = expand_overrides([*axes, *params, *arguments], self._hydra_context)
        if self._experiment:
            return self._experiment.list_searches(combinations, self._config.black_box)
        return combinations

    def _plan_cells(self, combinations: Sequence[Overrides]) -> list[Cell]:
        cells = build_cells(combinations)
        for cell in tqdm(cells, "Planning", unit=" cells", delay=3, leave=False, disable=None):
            overrides = self._settings.per_optimizer.get(cell.overrides.get("optimizer", ""), {})
            cell.apply_overrides(flatten_settings(overrides))
            cell.make_plan(self._hydra_context, self._config)
        return cells

    def _run_cells(self, cells: list[Cell], total_cost: CostEstimate) -> list[Cell]:
        """Launch `cells` and an experiment's retests, and return them all."""
        print_text(describe_sweep(cells, total_cost))
        if planning_failure := combine_failures(cells):
            print_error(planning_failure)
        if self._needs_confirmation(total_cost):
            confirm_spending("add hydra.sweeper.ask=never (with make, YES=1)")
        name = self._build_name(cells)
        self._launch_pending_cells(cells, name)
        if self._experiment:
            black_box = self._config.black_box
            retests = self._plan_cells(self._experiment.list_retests(cells, black_box))
            self._launch_pending_cells(retests, name)
            print_text(self._experiment.write_report(cells, retests, name, black_box))
            return [*cells, *retests]
        directories = [cell.output_directory for cell in cells if cell.is_finished]
        if parents := sorted({str(directory.parent) for directory in directories if directory}):
            print_text(f"To compare the cells of {name}: acing-report {' '.join(parents)}")
        return cells

    def _build_name(self, cells: Sequence[Cell]) -> str:
        choices = self._config.hydra.runtime.choices
        experiment_name = "-".join(filter(None, map(choices.get, ("experiment", "profile"))))
        directories = sorted(str(cell.output_directory) for cell in cells)
        return experiment_name or f"sweep-{compute_digest(directories)[:8]}"

    def _launch_pending_cells(self, cells: Sequence[Cell], name: str) -> None:
        for cell in cells:
            cell.regrade_result()
        if pending_cells := select_pending_cells(cells):
            launch_cells(pending_cells, name, self._hydra_context, self._config)

    def _needs_confirmation(self, total_cost: CostEstimate) -> bool:
        may_cost_money = bool(total_cost.max_usage.usd or total_cost.unpriced_roles)
        return {
            "auto": may_cost_money and bool(sys.stdin) and sys.stdin.isatty(),
            "always": total_cost.max_usage.requests > 0,
            "if_paid": may_cost_money,
            "never": False,
        }[self._settings.ask]


def _fetch_files(cells: Sequence[Cell]) -> None:
    """Download each distinct set of models. Planning has already downloaded the data."""
    runs = {str(cell.run.files): cell.run for cell in cells if cell.run and not cell.failure}
    print_text(describe_fetch([files for run in runs.values() for files in run.fetch()]))
