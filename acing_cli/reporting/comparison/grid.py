"""Runs arranged by task, method and seed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np

from acing_cli.reporting.comparison.loader import get_task_settings
from acing_cli.reporting.run_summary import DERIVED_SHIFTS
from acing_cli.scoring.metrics import METRICS
from acing_cli.scoring.reasoning import strip_reasoning
from acing_cli.storage.result import Result


@dataclass(frozen=True)
class RunRecord:
    """One cell of a grid. `result` is None if the run is missing or unfinished.

    `measure` is "test", "shifted", the name of a metric, or the name of a readability score.
    `repetitions` are further tests of the same winner, with None for each that is missing.
    """

    row: str
    method: str
    seed: int
    result: Result | None
    measure: str = "test"
    repetitions: tuple[Result | None, ...] = ()

    @property
    def score(self) -> float:
        """The mean of `measure` over the finished tests, or NaN if there is none."""
        if not self.result:
            return np.nan
        return fmean(map(self._compute_measure, filter(None, [self.result, *self.repetitions])))

    def split_repetitions(self) -> "list[RunRecord]":
        """Return a record for each test, with the test's index as its `seed`."""
        return [
            replace(self, seed=index, result=result, repetitions=())
            for index, result in enumerate([self.result, *self.repetitions])
        ]

    def _compute_measure(self, result: Result) -> float:
        fields = result.fields
        if self.measure == "test":
            return fields["test"]["score"]
        if self.measure == "shifted":
            shifts = fields["shifts"]
            scores = [shifts[name]["score"] for name in shifts if name not in DERIVED_SHIFTS]
            return fmean(scores) if scores else np.nan
        if metric := METRICS.get(self.measure):
            return fmean(
                max(metric.compare(strip_reasoning(row["reply"]), t) for t in row["targets"])
                for row in fields["test_examples"]
            )
        return (fields["readability"] or {}).get(self.measure, np.nan)


class Grid:
    """Records on three axes. Arrays have shape (rows, methods, seeds), and NaN for missing runs."""

    def __init__(self, records: Sequence[RunRecord]) -> None:
        self.records = records
        self.rows = list(dict.fromkeys(record.row for record in records))
        self.methods = list(dict.fromkeys(record.method for record in records))
        self.seeds = sorted({record.seed for record in records})
        self._shape = (len(self.rows), len(self.methods), len(self.seeds))
        row_indices, method_indices, seed_indices = (
            {name: index for index, name in enumerate(axis)}
            for axis in (self.rows, self.methods, self.seeds)
        )
        self.results: dict[tuple[int, int, int], Result] = {}
        self.scores = np.full(self._shape, np.nan)
        for record in records:
            index = (
                row_indices[record.row],
                method_indices[record.method],
                seed_indices[record.seed],
            )
            if record.result:
                self.results[index] = record.result
                self.scores[index] = record.score

    def build_array(self, get_value: Callable[[Result], float | None]) -> np.ndarray:
        """Return `get_value` of each result. None becomes NaN."""
        array = np.full(self._shape, np.nan)
        for index, result in self.results.items():
            array[index] = get_value(result)
        return array

    def build_usage_array(self, unit: str) -> np.ndarray:
        """Return each run's usage in `unit`, a key of its `usage`."""
        return self.build_array(lambda result: get_usage(result, unit))

    def get_results(self, row_index: int, method_index: int) -> list[Result]:
        """Return the finished runs of one task and method, in the order of their seeds."""
        indices = ((row_index, method_index, seed_index) for seed_index in range(len(self.seeds)))
        return [self.results[index] for index in indices if index in self.results]


def get_usage(result: Result, unit: str) -> float | None:
    """Return one task's usage. A suite's tasks record their total time, which is divided here."""
    amount = result.fields["usage"][unit]
    task_count = len(get_task_settings(result.fields["settings"]))
    return amount / task_count if unit == "seconds" else amount


def get_validation_score(result: Result) -> float:
    """Return the score by which a best run is selected. The test score must never select."""
    return result.fields["validation"]["score"] or 0.0
