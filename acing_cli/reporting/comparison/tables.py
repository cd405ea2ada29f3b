"""The tables and CSV sheets of a grid of runs. Score arrays have shape (rows, methods, seeds)."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from acing_cli.core.text import clip_text
from acing_cli.reporting.comparison.grid import Grid, get_usage, get_validation_score
from acing_cli.reporting.document import Strong, Table
from acing_cli.reporting.formatting import format_usd
from acing_cli.scoring import significance

MISSING = "missing"
MAX_INSTRUCTION_BYTES = 400  # runs.csv has the whole text

_USAGE_UNITS = ("requests", "draws", "seconds", "usd")


def format_score_cells(scores: np.ndarray) -> list[list[str]]:
    """Return "mean ± deviation" over seeds for each row and method, with the best in bold.

    If seeds are missing, a cell is bold only if it is the best on the shared seeds and on its own.
    """
    shared_means = significance.average_over_seeds(significance.select_complete_cells(scores))
    means = significance.average_over_seeds(scores)
    is_best = significance.mark_best(shared_means) & significance.mark_best(means)
    is_best &= scores.shape[1] > 1
    return [list(map(_format_score_cell, *row)) for row in zip(scores, is_best, strict=True)]


def _format_score_cell(seed_scores: np.ndarray, is_best: bool) -> str:
    present = _drop_missing(seed_scores)
    if not len(present):
        return MISSING
    text = f"{present.mean():.2f}"
    if len(present) > 1:
        text += f" ± {present.std(ddof=1):.2f}"
    if len(present) < len(seed_scores):
        text += f" ({len(present)} of {len(seed_scores)})"
    return Strong(text) if is_best else text


def format_summary_rows(scores: np.ndarray) -> list[list[str]]:
    """Return the rows "Mean", "Median" and "Best on", over the tasks that all methods share."""
    means = significance.compute_task_means(scores)
    is_missing = np.isnan(means).all(axis=0)

    def format_row(title: str, summarize: Callable[[], Any], format_spec: str) -> list[str]:
        values = summarize() if len(means) else is_missing
        pairs = zip(values, is_missing, strict=True)
        return [title, *(MISSING if missing else f"{x:{format_spec}}" for x, missing in pairs)]

    return [
        format_row("Mean", lambda: means.mean(axis=0), ".3f"),
        format_row("Median", lambda: np.median(means, axis=0), ".3f"),
        format_row("Best on", lambda: significance.mark_best(means).sum(axis=0), "d"),
    ]


def build_score_table(grid: Grid) -> Table:
    """Return the test scores, with a row for each task and a column for each method."""
    cells = format_score_cells(grid.scores)
    shared_task_count = len(significance.compute_task_means(grid.scores))
    return Table(
        f"Test score: mean ± standard deviation over seeds {', '.join(map(str, grid.seeds))}. "
        f"The last rows use only the tasks ({shared_task_count} of {len(grid.rows)}) and seeds "
        "that all methods share, and a tie counts for each method in it.",
        ["Task", *grid.methods],
        [[name, *row] for name, row in zip(grid.rows, cells, strict=True)],
        format_summary_rows(grid.scores),
    )


def build_gain_table(scores: np.ndarray, methods: Sequence[str], reference_index: int) -> Table:
    """Return each method's paired gain over the reference, with its significance."""
    comparisons = significance.compare_methods(scores, reference_index)
    rows = []
    for method_index, name in enumerate(methods):
        comparison = comparisons.get(method_index)
        if not comparison or not len(comparison.differences):
            rows.append([name, MISSING if comparison else "reference", "", "", "", ""])
            continue
        mean_gain = f"{comparison.differences.mean():+.3f}"
        if comparison.interval:
            mean_gain += " ({:+.3f} to {:+.3f})".format(*comparison.interval)
        rows.append(
            [
                name,
                mean_gain,
                f"{np.median(comparison.differences):+.3f}",
                "/".join(map(str, comparison.wins_ties_losses)),
                f"{comparison.p_value:.4f}",
                f"{comparison.adjusted_p_value:.4f}",
            ]
        )
    return Table(
        f"Each method minus {methods[reference_index]}, paired by task and seed. The unit is the "
        "task or, with only one, the seed. p is Wilcoxon's, two-sided, then with Holm's "
        "correction.",
        ["Method", "Mean gain (95%)", "Median gain", "Win/tie/loss", "p", "Holm p"],
        rows,
    )


def build_gain_and_usage_table(grid: Grid, reference_index: int) -> Table:
    """Return the gain table, with each method's mean usage on the runs that are paired."""
    table = build_gain_table(grid.scores, grid.methods, reference_index)
    usages = [grid.build_usage_array(unit) for unit in _USAGE_UNITS]
    for method_index, row in enumerate(table.rows):
        is_paired = ~np.isnan(grid.scores[:, method_index] - grid.scores[:, reference_index])
        if not is_paired.any():
            row += [""] * len(_USAGE_UNITS)
            continue
        requests, draws, seconds, usd = (each[:, method_index][is_paired].mean() for each in usages)
        row += [f"{requests:,.0f}", f"{draws:,.0f}", f"{seconds:,.0f} s", format_known_usd(usd)]
    caption = f"{table.caption} Usage is for one run; its time counts from its last start."
    return Table(caption, [*table.header, "Requests", "Draws", "Time", "Cost"], table.rows)


def format_known_usd(usd: float) -> str:
    """Return an amount of dollars, or "unknown" for NaN."""
    return "unknown" if np.isnan(usd) else format_usd(usd)


def build_instruction_table(grid: Grid, for_each_method: bool) -> Table:
    """Return the winner with the best validation score on each task, or of each method on it."""
    test_scores = {result.folder: grid.scores[index] for index, result in grid.results.items()}
    rows = []
    for row_index, task in enumerate(grid.rows):
        leaders = [
            (max(results, key=get_validation_score), method)
            for method_index, method in enumerate(grid.methods)
            if (results := grid.get_results(row_index, method_index))
        ]
        leaders.sort(key=lambda leader: -get_validation_score(leader[0]))
        for result, method in leaders if for_each_method else leaders[:1]:
            scores = [get_validation_score(result), test_scores[result.folder]]
            instruction = clip_text(result.fields["instruction"], MAX_INSTRUCTION_BYTES)
            rows.append([task, method, *(f"{score:.2f}" for score in scores), instruction])
    return Table(
        "The winners with the best validation score.",
        ["Task", "Method", "Validation", "Test", "Instruction"],
        rows,
        prose_columns=frozenset({4}),
    )


def build_summary_sheet(grid: Grid) -> list[dict[str, Any]]:
    """Return a record for each task and method, with means over seeds."""
    usages = {
        unit: significance.average_over_seeds(grid.build_usage_array(unit)) for unit in _USAGE_UNITS
    }
    records = []
    for index in np.ndindex(len(grid.rows), len(grid.methods)):
        scores = _drop_missing(grid.scores[index])
        records.append(
            {
                "task": grid.rows[index[0]],
                "method": grid.methods[index[1]],
                "runs": len(scores),
                "missing": len(grid.seeds) - len(scores),
                "mean": scores.mean() if len(scores) else None,
                "std": scores.std(ddof=1) if len(scores) > 1 else None,
                **{unit: usage[index] for unit, usage in usages.items()},
            }
        )
    return records


def build_run_sheet(grid: Grid) -> list[dict[str, Any]]:
    """Return a record for each finished run."""
    return [
        {
            "task": grid.rows[index[0]],
            "method": grid.methods[index[1]],
            "seed": grid.seeds[index[2]],
            "score": grid.scores[index],
            "validation": result.fields["validation"]["score"],
            "baseline": result.fields["baseline"]["score"],
            **{unit: get_usage(result, unit) for unit in ("queries", *_USAGE_UNITS)},
            "instruction": result.fields["instruction"],
            "folder": str(result.folder),
        }
        for index, result in sorted(grid.results.items(), key=lambda item: item[0])
    ]


def _drop_missing(scores: np.ndarray) -> np.ndarray:
    return scores[~np.isnan(scores)]
