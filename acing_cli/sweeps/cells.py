"""A sweep's cells. Each is planned before the launch, so that only unfinished ones are launched."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice, product
from math import prod
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from omegaconf import DictConfig, open_dict

from acing_cli.compose.builder import Action, build_run
from acing_cli.compose.overrides import format_value
from acing_cli.core.errors import AcingError
from acing_cli.core.text import clip_text
from acing_cli.runs.cost_estimate import CostEstimate
from acing_cli.runs.run import Run

MAX_CELLS = 20_000

Overrides = dict[str, str]  # key -> value, both in Hydra's grammar


@dataclass
class Cell:
    """One combination of a sweep's overrides. `make_plan` sets the fields after `label`."""

    overrides: Overrides
    label: str = ""
    run: Run | None = None
    action: Action = "execute"
    output_directory: Path | None = None
    cost: CostEstimate = field(default_factory=CostEstimate)
    has_user_metric: bool = False
    failure: AcingError | None = None

    @property
    def arguments(self) -> list[str]:
        """The overrides as command-line arguments."""
        return [f"{key}={value}" for key, value in self.overrides.items()]

    @property
    def is_finished(self) -> bool:
        """Whether the run's result is on disk now."""
        return bool(self.output_directory and (self.output_directory / "result.json").exists())

    def apply_overrides(self, values: dict[str, Any]) -> None:
        """Add `values`. Replacing a group's option drops that group's overrides but `model`."""
        for key in list(self.overrides):
            group, _, subkey = key.lstrip("+").partition(".")
            if group in values and subkey not in ("", "model"):
                del self.overrides[key]
        self.overrides |= {key: format_value(value) for key, value in values.items()}

    def make_plan(self, hydra_context: Any, sweep_config: DictConfig) -> None:
        """Build and plan the run. Hydra's errors propagate; an `AcingError` becomes `failure`."""
        config = hydra_context.config_loader.load_sweep_config(sweep_config, self.arguments)
        with open_dict(config):
            del config["hydra"]
        try:
            run, self.action = build_run(config)
            self.run = run.model_copy(update={"sweep": "unnamed"})
            plans = self.run.make_plans()
            self.output_directory = self.run.get_output_directory(plans)
            self.cost = CostEstimate.from_plans(plans)
            self.has_user_metric = any(plan.problem.has_user_metric for plan in plans)
        except AcingError as error:
            self.failure = error

    def regrade_result(self) -> None:
        """Grade a finished run's replies again with the user's metric. Nothing is sent."""
        if self.run and self.is_finished and self.has_user_metric:
            try:
                self.run.execute()
            except AcingError as error:
                self.failure = error


def expand_overrides(arguments: Sequence[str], hydra_context: Any) -> list[Overrides]:
    """Return every combination of values. Of two arguments for one key, the later is used."""
    parsed = OverridesParser.create(hydra_context.config_loader).parse_overrides(list(arguments))
    values_by_key = {override.get_key_element(): _list_values(override) for override in parsed}
    if prod(map(len, values_by_key.values())) > MAX_CELLS:
        raise AcingError(f"This sweep has over {MAX_CELLS:,} cells; split it into several.")
    return [
        dict(zip(values_by_key, values, strict=True)) for values in product(*values_by_key.values())
    ]


def build_cells(combinations: Sequence[Overrides]) -> list[Cell]:
    """Return a cell for each combination, labelled with the overrides that differ between them."""
    first = combinations[0] if combinations else {}
    constant_keys = {
        key for key in first if all(other.get(key) == first[key] for other in combinations)
    }
    cells = []
    for overrides in combinations:
        parts = [_format_label(*item) for item in overrides.items() if item[0] not in constant_keys]
        cells.append(Cell(overrides, " ".join(parts) or "the cell"))
    return cells


def select_pending_cells(cells: Sequence[Cell]) -> list[Cell]:
    """Return one cell for each unfinished run, ordered by model so that each model loads once."""
    pending = {
        cell.output_directory: cell
        for cell in cells
        if cell.run and not (cell.failure or cell.is_finished)
    }
    return sorted(pending.values(), key=lambda cell: str(cell.run and cell.run.files))


def _list_values(override: Override) -> list[str]:
    """Return the values of one override; at most `MAX_CELLS + 1`, as a range can be huge."""
    if not override.is_sweep_override():
        return [override.get_value_element_as_str()]
    if not override.is_discrete_sweep():
        raise AcingError(
            f"{override.get_key_element()}: interval() is continuous; list values or use range()."
        )
    return list(islice(override.sweep_string_iterator(), MAX_CELLS + 1))


def _format_label(key: str, value: str) -> str:
    if re.search("key|token$|secret|password", key) or re.search("://.*[@?]", value):
        return f"{key}=..."  # the value may contain a credential
    unescaped_value = value.replace("\\:", ":")
    return f"{key}={clip_text(unescaped_value, 60)}"
