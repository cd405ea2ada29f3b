"""One of the papers' tables or figures: the cells that it needs, and its report."""

from collections import defaultdict
from collections.abc import Sequence
from math import inf
from pathlib import Path
from typing import Literal, Self

from omegaconf import DictConfig
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator

from acing_cli.compose.overrides import format_value
from acing_cli.core.errors import AcingError
from acing_cli.models.prices import Price
from acing_cli.reporting.comparison.grid import get_validation_score
from acing_cli.reporting.comparison.paper_table import PaperTable
from acing_cli.reporting.document import Document, Paragraph, join_sections
from acing_cli.reporting.renderers import render_terminal, save_document
from acing_cli.runs.run import DEFAULT_OUTPUT_DIRECTORY
from acing_cli.storage.result import Result
from acing_cli.sweeps.cells import Cell, Overrides
from acing_cli.sweeps.records import build_tuning_sheet, read_records, select_tuned_records

AXES = ("task", "optimizer", "seed")
TEMPERATURE_KEY = "decoder.temperature"
SOFT_TOKENS_KEY = "++decoder.soft_tokens"  # a user's decoder config may lack the key
STRONGER_MODELS = {
    "gpt-6-luna": "gpt-6.2-sol",
    "gpt-5.4-mini": "gpt-5.4",
    "google/flan-t5-base": "google/flan-t5-large",
}
# Before a search has a winner to retest, a search of one query bounds the retest's cost.
_RETEST_UPPER_BOUND = {"optimizer": "ape", "budget.queries": "1"}


class Experiment(PaperTable):
    """The keys under `hydra.sweeper.table`, which conf/hydra/sweeper/acing.yaml describes.

    In each method, `black_box` is the sweep's `black_box` config.
    """

    optimizers: list[str]
    tasks: list[str] | None = None
    seeds: list[NonNegativeInt] = Field(default_factory=lambda: [0, 1, 2])
    most_tasks: PositiveInt | None = None
    preferred_tasks: list[str] = Field(default_factory=list)
    joint: list[str] = Field(default_factory=list)
    tuned: list[str] = Field(default_factory=list)
    soft_tokens: list[PositiveInt] = Field(default_factory=lambda: [3, 5, 10], min_length=1)
    temperatures: list[NonNegativeFloat] = Field(default_factory=list)
    stronger: Literal["search", "retest"] | None = None
    stronger_model: str | None = None
    stronger_price: Price = Price()

    @model_validator(mode="after")
    def _check_repetitions(self) -> Self:
        if self.test_repetitions > 1 and (self.joint or not self.best_seed):
            raise ValueError("test_repetitions above 1 needs best_seed=true and an empty joint")
        return self

    def format_axes(self) -> list[str]:
        """Return the sweep overrides for `AXES` and `temperatures`."""
        tasks = self.tasks or self.get_published_tasks()
        by_preference = [*(task for task in self.preferred_tasks if task in tasks), *tasks]
        selected = list(dict.fromkeys(by_preference))[: self.most_tasks]
        axes: list[list] = [
            [task for task in tasks if task in selected],
            self.optimizers,
            self.seeds,
        ]
        values_by_key = dict(zip(AXES, axes, strict=True))
        if self.temperatures:
            values_by_key[TEMPERATURE_KEY] = self.temperatures
        return [f"{key}={','.join(map(str, values))}" for key, values in values_by_key.items()]

    def list_searches(
        self, combinations: Sequence[Overrides], black_box: DictConfig
    ) -> list[Overrides]:
        """Return each search's overrides. An optimiser in `joint` gets one suite of all tasks."""
        axes = (*AXES, TEMPERATURE_KEY) if self.temperatures else AXES
        coordinates = {tuple(overrides[key] for key in axes) for overrides in combinations}
        if len(coordinates) < len(combinations):
            raise AcingError(f"A table sweeps only {', '.join(axes)}; give other keys one value.")
        tasks = list(dict.fromkeys(overrides["task"] for overrides in combinations))
        suite = {"task": "suite", "task.members": f"[{','.join(tasks)}]"}
        model = self._build_stronger_overrides(black_box) if self.stronger == "search" else {}
        searches = []
        for overrides in combinations:
            if overrides["optimizer"] not in self.joint or len(tasks) == 1:
                searches.append(overrides | model)
            elif overrides["task"] == tasks[0]:
                searches.append(overrides | model | suite)
        return [trial for search in searches for trial in self._list_tuning_trials(search)]

    def list_retests(
        self, cells: Sequence[Cell], black_box: DictConfig, is_estimate: bool = False
    ) -> list[Overrides]:
        """Return the overrides of the further tests of finished cells' winners.

        With `stronger=retest` every winner is tested on the stronger model. Only the best seed's
        test is repeated. With `is_estimate`, an unfinished cell gets overrides that cost at least
        as much.
        """
        is_transfer = self.stronger == "retest"
        model = self._build_stronger_overrides(black_box) if is_transfer else {}
        repeated = _select_repeated_cells(cells, is_estimate) if self.test_repetitions > 1 else ()
        retests = []
        for cell in cells:
            overrides = _drop_optimizer_settings(cell.overrides) | model
            test_count = self.test_repetitions if cell.output_directory in repeated else 1
            for repetition in range(0 if is_transfer else 1, test_count):
                if cell.is_finished:
                    retests.append(overrides | _build_retest_overrides(cell, repetition))
                elif is_estimate:
                    retests.append(overrides | _RETEST_UPPER_BOUND)
        return retests

    def write_report(
        self, cells: Sequence[Cell], retests: Sequence[Cell], name: str, black_box: DictConfig
    ) -> str:
        """Write the table in every format under `tables/NAME`, and return its terminal text."""
        if self.temperatures:
            sections = defaultdict(list)
            for cell in cells:
                sections[f"{TEMPERATURE_KEY}={cell.overrides.get(TEMPERATURE_KEY)}"].append(cell)
            documents = {key: self._build_section(each, retests) for key, each in sections.items()}
            document = join_sections(self.title, documents)
        else:
            document = self._build_section(cells, retests)
        if self.stronger and not self._build_stronger_overrides(black_box):
            key = "hydra.sweeper.table.stronger_model"
            remark = f"The black box stayed {black_box.model}; {key} can name a stronger one."
            document.blocks.insert(0, Paragraph(remark))
        parents = (cell.output_directory.parent for cell in cells if cell.output_directory)
        output_directory = Path(next(parents, DEFAULT_OUTPUT_DIRECTORY), "tables", name)
        save_document(document, output_directory)
        return f"{render_terminal(document)}\n\nSaved in {output_directory}"

    def _list_tuning_trials(self, search: Overrides) -> list[Overrides]:
        """Return `search` once for each of `soft_tokens`, unless it sets the count itself."""
        has_token_count = any(key.endswith(".soft_tokens") for key in search)
        if has_token_count or search["optimizer"] not in self.tuned:
            return [search]
        return [search | {SOFT_TOKENS_KEY: str(count)} for count in self.soft_tokens]

    def _build_section(self, cells: Sequence[Cell], retests: Sequence[Cell]) -> Document:
        retest_by_key = {_get_retest_key(retest.overrides): retest for retest in retests}
        trials = []
        for cell in cells:
            keys = (_build_retest_overrides(cell, index) for index in range(self.test_repetitions))
            tests = [retest_by_key.get(_get_retest_key(overrides)) for overrides in keys]
            if self.stronger != "retest":
                tests[0] = cell
            token_count = cell.overrides.get(SOFT_TOKENS_KEY)
            trials += [(token_count, record) for record in read_records(cell, tests)]
        records = select_tuned_records([record for _, record in trials])
        document = self.build_document(records)
        if len(records) < len(trials):
            document.sheets["tuning"] = build_tuning_sheet(trials, records)
            remark = (
                f"Searches with {', '.join(map(str, self.soft_tokens))} soft tokens each had that "
                "budget. For each task and seed, the best on validation is shown, with the usage "
                "of all; see tuning.csv."
            )
            document.blocks.insert(1, Paragraph(remark))
        return document

    def _build_stronger_overrides(self, black_box: DictConfig) -> Overrides:
        """A price that the user set is the weaker model's, so it never applies to the stronger."""
        has_user_price = "price" in black_box and black_box.price.input is not None
        model = self.stronger_model or (not has_user_price and STRONGER_MODELS.get(black_box.model))
        if not model:
            return {}
        overrides = {"black_box.model": format_value(model)}
        for key in black_box.get("price", ()):
            overrides[f"black_box.price.{key}"] = format_value(getattr(self.stronger_price, key))
        return overrides


def require_distinct_runs(cells: Sequence[Cell]) -> None:
    """Raise if an override undid what distinguishes two cells, such as two presets."""
    cell_by_directory: dict[Path, Cell] = {}
    for cell in cells:
        if not cell.output_directory:
            continue
        other = cell_by_directory.setdefault(cell.output_directory, cell)
        if other is cell:
            continue
        names = other.overrides["optimizer"], cell.overrides["optimizer"]
        if names[0] != names[1]:
            raise AcingError(
                f"With these settings {' and '.join(names)} are the same run. Leave unset what "
                "one of them changes, or set it under hydra.sweeper.per_optimizer."
            )
        raise AcingError(
            f"Two cells of {names[0]} are the same run. Remove a repeated value, or the entry of "
            "hydra.sweeper.per_optimizer that replaces what the table sweeps."
        )


def _select_repeated_cells(cells: Sequence[Cell], is_estimate: bool) -> set[Path | None]:
    """Return the directory of each task's and optimiser's cell with the best validation score.

    With `is_estimate`, a pending cell is selected in its place, since it may become the best.
    """

    def get_rank_key(cell: Cell) -> float:
        if cell.output_directory and cell.is_finished:
            return get_validation_score(Result.read(cell.output_directory))
        return inf if is_estimate and not cell.failure else -inf

    groups = defaultdict(list)
    for cell in cells:
        groups[tuple(map(cell.overrides.get, ("task", "optimizer", TEMPERATURE_KEY)))].append(cell)
    return {max(group, key=get_rank_key).output_directory for group in groups.values()}


def _build_retest_overrides(cell: Cell, repetition: int) -> Overrides:
    return {
        "optimizer": "retest",
        "optimizer.run": format_value(cell.output_directory),
        "optimizer.repetition": format_value(repetition or None),
    }


def _get_retest_key(overrides: Overrides) -> tuple[str, str]:
    return overrides["optimizer.run"], overrides["optimizer.repetition"]


def _drop_optimizer_settings(overrides: Overrides) -> Overrides:
    return {
        key: value
        for key, value in overrides.items()
        if not key.lstrip("+").startswith("optimizer.")
    }
