"""The comparison of black boxes: their scores and production costs on the same tasks."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from acing_cli.reporting.comparison import plots, tables
from acing_cli.reporting.comparison.grid import Grid, RunRecord
from acing_cli.reporting.document import Block, Table
from acing_cli.reporting.run_summary import get_production_usage
from acing_cli.scoring.significance import average_over_seeds
from acing_cli.storage.result import Result


def compare_black_boxes(
    records_by_black_box: Mapping[str, Sequence[RunRecord]], plot_name: str
) -> list[Block]:
    """Return one table for all black boxes, and a plot of score against cost.

    There are no blocks unless some task was run on more than one black box.
    """
    cells = sorted(
        {(r.row, r.method) for records in records_by_black_box.values() for r in records}
    )
    labels = {cell: str(index) for index, cell in enumerate(cells)}
    # The grid's "methods" are the black boxes, and each of its rows is a task and an optimiser.
    grid = Grid(
        [
            replace(record, row=labels[record.row, record.method], method=black_box)
            for black_box, records in records_by_black_box.items()
            for record in records
        ]
    )
    indices = sorted({index[:2] for index in grid.results}, key=lambda i: (int(grid.rows[i[0]]), i))
    task_black_box_pairs = {(cells[int(grid.rows[row])][0], column) for row, column in indices}
    if len(task_black_box_pairs) == len({task for task, _ in task_black_box_pairs}):
        return []

    score_cells = tables.format_score_cells(grid.scores)
    baseline_scores = average_over_seeds(grid.build_array(lambda r: r.fields["baseline"]["score"]))
    tokens = average_over_seeds(grid.build_array(lambda r: _get_winner_usage(r, "tokens")))
    usd = average_over_seeds(grid.build_array(lambda r: _get_winner_usage(r, "usd")))
    rows = [
        [
            *cells[int(grid.rows[row])],
            grid.methods[column],
            f"{baseline_scores[row, column]:.2f}",
            score_cells[row][column],
            "unknown" if np.isnan(tokens[row, column]) else f"{tokens[row, column]:,.0f}",
            tables.format_known_usd(usd[row, column]),
        ]
        for row, column in indices
    ]
    table = Table(
        "Test scores, as mean ± standard deviation over seeds, and the winner's usage in 1,000 "
        "production calls. Bold marks the best black box for a task and method.",
        ["Task", "Method", "Black box", "Baseline", "Winner", "Tokens", "Cost"],
        rows,
    )
    is_priced = all(usd[index] > 0 for index in indices)
    plot = plots.build_score_cost_plot(
        plot_name,
        average_over_seeds(grid.scores),
        usd if is_priced else tokens,
        grid.methods,
        "Dollars" if is_priced else "Tokens",
    )
    return [table, plot]


def _get_winner_usage(result: Result, unit: Any) -> Any:
    production = get_production_usage(result.fields)
    return production["winner"].get(unit) if production else None
