"""Grouping of runs into sections, within which they can be compared."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from acing_cli.core.budget import Budget
from acing_cli.core.hashing import compute_digest
from acing_cli.reporting.comparison.grid import RunRecord
from acing_cli.reporting.comparison.loader import StoredRun
from acing_cli.reporting.comparison.naming import (
    FlatSettings,
    MethodNames,
    disambiguate_names,
    flatten_settings,
)

_CONDITION_GROUPS = ("protocol", "budget", "decoder", "black_box", "judge", "baseline_model")


def build_sections(
    runs: Sequence[StoredRun], names: MethodNames
) -> tuple[dict[str, list[RunRecord]], list[str]]:
    """Return the records of each set of conditions, largest first, by title; and any warnings."""
    sections = {}
    warnings = []
    for title, section_runs in _group_by_conditions(runs, includes_black_box=True).items():
        records: dict[tuple[str, str, int], RunRecord] = {}
        for _, record in _build_records(section_runs, names):
            first = records.setdefault((record.row, record.method, record.seed), record)
            if first is not record and first.result and record.result:
                warnings.append(f"Left out: {record.result.folder} repeats {first.result.folder}.")
        sections[title] = sorted(records.values(), key=lambda record: (record.method, record.row))
        results = [run.result for run in section_runs if run.result]
        dtypes = sorted({name for each in results for name in each.fields.get("decoded_in", [])})
        if len(dtypes) > 1:
            warnings.append(
                f"The decoder ran in several types, which changes its text: {', '.join(dtypes)}."
            )
    return sections, warnings


def build_black_box_sections(
    runs: Sequence[StoredRun], names: MethodNames
) -> dict[str, dict[str, list[RunRecord]]]:
    """Return finished runs that differ only in their black box, by title and black box."""
    sections = {}
    finished_runs = [run for run in runs if run.result]
    for title, group in _group_by_conditions(finished_runs, includes_black_box=False).items():
        black_boxes = {compute_digest(run.settings["black_box"]): run for run in group}
        settings = [flatten_settings(run.settings["black_box"]) for run in black_boxes.values()]
        model_names = [each["model"] for each in settings]
        labels = dict(zip(black_boxes, disambiguate_names(model_names, settings), strict=True))
        if len(labels) < 2:
            continue
        records = defaultdict(list)
        for run, record in _build_records(group, names):
            records[labels[compute_digest(run.settings["black_box"])]].append(record)
        sections[title] = dict(sorted(records.items()))
    return sections


def _group_by_conditions(
    runs: Sequence[StoredRun], includes_black_box: bool
) -> dict[str, list[StoredRun]]:
    groups = defaultdict(list)
    for run in runs:
        groups[compute_digest(_get_conditions(run.settings, includes_black_box))].append(run)
    conditions = [_get_conditions(g[0].settings, includes_black_box) for g in groups.values()]
    titles = disambiguate_names(list(map(_format_title, conditions)), conditions)
    return dict(sorted(zip(titles, groups.values(), strict=True), key=lambda item: -len(item[1])))


def _get_conditions(settings: dict[str, Any], includes_black_box: bool) -> FlatSettings:
    if found_with := settings["optimizer"].get("found_with"):  # a retest belongs with its search
        settings = found_with | {"black_box": settings["black_box"]}
    conditions = {group: settings[group] for group in _CONDITION_GROUPS if group in settings}
    if not includes_black_box:
        del conditions["black_box"]
    conditions["suite"] = [member.get("name", "") for member in settings["task"].get("members", ())]
    return flatten_settings(conditions)


def _format_title(conditions: FlatSettings) -> str:
    limits = {key: conditions.get(f"budget.{key}") for key in Budget.model_fields}
    budget = " and ".join(f"{limit} {key}" for key, limit in limits.items() if limit) or "quick"
    black_box = conditions.get("black_box.model")
    parts = [
        f"Decoder {conditions['decoder.model']}",
        black_box and f"black box {black_box}",
        f"protocol {conditions['protocol.name']}",
        f"budget {budget}",
        conditions["suite"] and "as a suite",
    ]
    return ", ".join(filter(None, parts))


def _build_records(
    runs: Sequence[StoredRun], names: MethodNames
) -> list[tuple[StoredRun, RunRecord]]:
    """Label each run's row and method, finished runs first.

    Runs share a row only if their task settings, data and prompts are the same and, for equal
    seeds, their test rows too. An unfinished run joins the first row with its task settings.
    """
    optimizers = {compute_digest(r.settings["optimizer"]): r.settings["optimizer"] for r in runs}
    methods = {key: names.get_name(each, optimizers.values()) for key, each in optimizers.items()}
    # The test's size depends on the seed, and a cap can shrink it for some methods only. So the
    # largest test of each seed goes in one row, the second largest in another, and so on.
    test_splits = defaultdict(set)
    for run in runs:
        test_splits[_get_content_key(run), run.settings["seed"]].add(run.test_split)

    first_run_by_row: dict[str, StoredRun] = {}
    first_row_by_task: dict[str, str] = {}
    pairs = []
    for run in sorted(runs, key=lambda run: not run.result):
        seed = run.settings["seed"]
        content_key = _get_content_key(run)
        test_rank = sorted(test_splits[content_key, seed], reverse=True).index(run.test_split)
        row = f"{content_key}-{test_rank}"
        task_key = compute_digest([run.task_name, run.task_settings])
        first_row = first_row_by_task.setdefault(task_key, row)
        row = row if run.result else first_row
        first_run_by_row.setdefault(row, run)
        method = methods[compute_digest(run.settings["optimizer"])]
        pairs.append((run, RunRecord(row, method, seed, run.result)))
    first_runs = first_run_by_row.values()
    labels = disambiguate_names(
        [run.task_name for run in first_runs],
        [run.task_settings | run.content | {"tested_on": run.test_split[0]} for run in first_runs],
    )
    label_by_row = dict(zip(first_run_by_row, labels, strict=True))
    return [(run, replace(record, row=label_by_row[record.row])) for run, record in pairs]


def _get_content_key(run: StoredRun) -> str:
    return compute_digest([run.task_name, run.task_settings, run.content])
