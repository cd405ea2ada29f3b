"""The records of a table, read from an experiment's searches and retests."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from acing_cli.reporting.comparison.grid import RunRecord, get_validation_score
from acing_cli.storage.result import Result
from acing_cli.sweeps.cells import Cell

_SEARCH_FIELDS = ("usage", "stop_reason", "validation")
_SUMMED_UNITS = ("queries", "requests", "draws", "seconds", "usd")  # those that tables show


def read_records(search: Cell, tests: Sequence[Cell | None]) -> list[RunRecord]:
    """Return a record for each task of `search`, with the test scores of `tests`.

    Each of `tests` is `search` itself or a retest of it, or None if that is missing.
    """
    overrides = search.overrides
    optimizer, seed = overrides["optimizer"], int(overrides["seed"])
    first_results, *repeated_results = (_read_test(search, test) for test in tests)
    repetitions = tuple(results[0] if results else None for results in repeated_results)
    if not first_results:
        tasks = overrides.get("task.members", overrides["task"]).strip("[]").split(",")
        return [RunRecord(task, optimizer, seed, None, repetitions=repetitions) for task in tasks]
    return [
        RunRecord(result["task"], optimizer, seed, result, repetitions=repetitions)
        for result in first_results
    ]


def select_tuned_records(trials: Sequence[RunRecord]) -> list[RunRecord]:
    """Return the trial with the best validation score for each task, method and seed.

    The first wins a tie. It has the total usage of the trials, and is missing if any trial is.
    """
    groups = defaultdict(list)
    for trial in trials:
        groups[trial.row, trial.method, trial.seed].append(trial)
    return list(map(_select_best_trial, groups.values()))


def build_tuning_sheet(
    trials: Sequence[tuple[str | None, RunRecord]], selected_records: Sequence[RunRecord]
) -> list[dict[str, Any]]:
    """Return a row for each finished trial that is paired with a soft-token count."""
    selected_directories = {record.result.folder for record in selected_records if record.result}
    return [
        {
            "task": trial.row,
            "method": trial.method,
            "seed": trial.seed,
            "soft_tokens": int(token_count),
            "validation": get_validation_score(trial.result),
            "selected": trial.result.folder in selected_directories,
            "folder": str(trial.result.folder),
        }
        for token_count, trial in trials
        if token_count and trial.result
    ]


def _read_test(search: Cell, test: Cell | None) -> list[Result]:
    """Return the results of `test`, if it has finished. A retest gets the search's fields."""
    if not (test and test.output_directory and test.is_finished):
        return []
    results = Result.read(test.output_directory).members
    if test is search or not search.output_directory:
        return results
    search_result = Result.read(search.output_directory)
    search_fields: Any = {key: search_result[key] for key in _SEARCH_FIELDS}
    return [Result(test.output_directory, results[0].fields | search_fields)]


def _select_best_trial(trials: Sequence[RunRecord]) -> RunRecord:
    results = [trial.result for trial in trials if trial.result]
    if len(results) < len(trials):
        return replace(trials[0], result=None)
    best_index = max(range(len(results)), key=lambda index: get_validation_score(results[index]))
    best = results[best_index]
    usage = dict(best["usage"])
    for unit in _SUMMED_UNITS:
        amounts = [result["usage"][unit] for result in results]
        usage[unit] = None if None in amounts else sum(amounts)
    return replace(trials[best_index], result=Result(best.folder, {**best.fields, "usage": usage}))
