"""The plots of a grid of runs. A method has the same colour in all of them."""

from collections.abc import Sequence
from math import ceil
from typing import Any

import numpy as np

from acing_cli.reporting.comparison.grid import Grid
from acing_cli.reporting.document import Plot
from acing_cli.reporting.formatting import format_single_line
from acing_cli.scoring import significance
from acing_cli.storage.result import Result

MAX_PANELS = 40
MAX_PANEL_COLUMNS = 5
MAX_LABEL_BYTES = 44
CURVE_POINT_COUNT = 200


def build_rank_plot(name: str, means: np.ndarray, methods: Sequence[str], source: str = "") -> Plot:
    """Plot each method's ranks. `means` has shape (tasks, methods); `source` ends the title."""

    def draw_plot(figure: Any) -> None:
        axes = figure.subplots()
        ranks = significance.compute_ranks(means)
        ranked_methods = np.flatnonzero(~np.isnan(ranks).all(axis=0)).tolist()
        order = sorted(ranked_methods, key=lambda m: (np.median(ranks[:, m]), ranks[:, m].mean()))
        axes.boxplot(ranks[:, order], showfliers=False, medianprops={"color": "black", "lw": 2})
        jitter = np.linspace(-0.12, 0.12, len(ranks))
        for x, method_index in enumerate(order, 1):
            axes.plot(x + jitter, ranks[:, method_index], f"C{method_index}o", alpha=0.6, ms=4)
        labels = [_format_label(methods[index]).replace(" (", "\n(") for index in order]
        axes.set_xticks(range(1, len(order) + 1), labels)
        axes.tick_params(axis="x", labelrotation=45 if len(order) > 5 else 0)
        axes.set(ylabel="Rank on a task", yticks=range(1, len(order) + 1))
        axes.invert_yaxis()

    return Plot(name, f"Ranks on {len(means)} tasks{source}, best median first.", draw_plot)


def build_bar_plot(
    name: str, scores: np.ndarray, tasks: Sequence[str], methods: Sequence[str], source: str = ""
) -> Plot:
    """Plot the mean scores by task. `scores` has shape (tasks, methods, seeds)."""

    def draw_plot(figure: Any) -> None:
        axes = figure.subplots()
        means = significance.average_over_seeds(scores)
        bar_width = 0.8 / len(methods)
        figure.set_size_inches(min(max(7.5, 0.16 * means.size), 16), 4)
        for method_index, method in enumerate(methods):
            centers = np.arange(len(tasks)) + (method_index + 0.5) * bar_width - 0.4
            axes.bar(centers, means[:, method_index], bar_width, color=f"C{method_index}")
            for x in centers[np.isnan(means[:, method_index])]:
                axes.text(x, 0.01, "missing", rotation=90, ha="center", fontsize=6)
            axes.plot([], [], f"C{method_index}s", label=_format_label(method))
        axes.set_xticks(range(len(tasks)), map(_format_label, tasks), rotation=45, ha="right")
        axes.set(ylabel="Test score", ylim=(0, 1), xlim=(-0.6, len(tasks) - 0.4))
        _add_legend(figure, axes)

    return Plot(name, f"Mean test score on each task{source}.", draw_plot)


def build_reward_plot(name: str, grid: Grid) -> Plot:
    """Plot the best validation score against queries, with a panel for each task."""

    def draw_plot(figure: Any) -> None:
        tasks = grid.rows[:MAX_PANELS]
        column_count = min(len(tasks), MAX_PANEL_COLUMNS)
        row_count = ceil(len(tasks) / column_count)
        figure.set_size_inches(max(2 * column_count, 6), 1.7 * row_count + 0.8)
        for task_index, task in enumerate(tasks):
            axes = figure.add_subplot(row_count, column_count, task_index + 1)
            axes.set(title=_format_label(task), ylim=(0, 1.03))
            for method_index, method in enumerate(grid.methods):
                color = f"C{method_index}"
                axes.plot([], [], color, label=_format_label(method))
                for result in grid.get_results(task_index, method_index):
                    axes.step(*_get_curve(result, "query"), color, where="post", alpha=0.8)
        figure.supxlabel("Queries", fontsize=9)
        figure.supylabel("Best validation score", fontsize=9)
        _add_legend(figure, axes)

    return Plot(name, "The best validation score so far; each line is a seed.", draw_plot)


def build_search_cost_plot(name: str, grid: Grid) -> Plot:
    """Plot scores against the requests and, if all runs are priced, the dollars of the search."""
    is_shared = ~np.isnan(significance.select_complete_cells(grid.scores))
    titles = {"requests": "Requests"}
    if grid.build_usage_array("usd")[is_shared].min() > 0:  # false for NaN, an unknown price
        titles["usd"] = "Dollars"

    def draw_plot(figure: Any) -> None:
        panels = figure.subplots(1, len(titles), squeeze=False)[0]
        for axes, unit in zip(panels, titles, strict=True):
            for method_index, method in enumerate(grid.methods):
                results = [
                    result
                    for index, result in grid.results.items()
                    if index[1] == method_index and is_shared[index]
                ]
                if not results:
                    continue
                color = f"C{method_index}"
                curve = _compute_mean_curve(results, unit)
                axes.step(*curve, color, where="post", label=_format_label(method))
                ends = [(r.fields["usage"][unit], r.fields["test"]["score"]) for r in results]
                axes.plot(*np.mean(ends, axis=0), f"{color}D")
            axes.set(xlabel=titles[unit], ylabel="Score", xlim=(0, None))
        _add_legend(figure, axes)

    caption = (
        "Lines: the best validation score so far, which is optimistic. Diamonds: the winner's test "
        "score, at the whole run's cost. Both are means over the runs that all methods share."
    )
    return Plot(name, caption, draw_plot)


def build_score_cost_plot(
    name: str, scores: np.ndarray, costs: np.ndarray, black_boxes: Sequence[str], unit: str
) -> Plot:
    """Plot `scores` against production `costs`. Both have shape (rows, black boxes)."""

    def draw_plot(figure: Any) -> None:
        axes = figure.subplots()
        axes.plot(costs.T, scores.T, color="0.8", linewidth=1)
        for index, black_box in enumerate(black_boxes):
            axes.plot(
                costs[:, index], scores[:, index], f"C{index}o", label=_format_label(black_box)
            )
        axes.set(xlabel=f"{unit} for 1,000 calls", ylabel="Test score")
        axes.set(xlim=(0, None), ylim=(0, 1.03))
        _add_legend(figure, axes)

    caption = "The winners' test scores against their cost. A line joins one task and method."
    return Plot(name, caption, draw_plot)


def _get_curve(result: Result, unit: str) -> tuple[list[float], list[float]]:
    history = result.fields["history"]
    return [row[unit] for row in history], [row["best_reward"] for row in history]


def _compute_mean_curve(results: Sequence[Result], unit: str) -> tuple[np.ndarray, np.ndarray]:
    """Average from the cost at which every run has a score. An ended run keeps its last score."""
    curves = [_get_curve(result, unit) for result in results if result.fields["history"]]
    if not curves:
        return np.empty(0), np.empty(0)
    first_cost = max(x[0] for x, _ in curves)
    last_cost = max(x[-1] for x, _ in curves)
    costs = np.linspace(first_cost, last_cost, CURVE_POINT_COUNT)
    scores = [np.array(y)[np.searchsorted(x, costs, side="right") - 1] for x, y in curves]
    return costs, np.mean(scores, axis=0)


def _add_legend(figure: Any, axes: Any) -> None:
    handles, labels = axes.get_legend_handles_labels()
    width_in_characters = int(14 * figure.get_figwidth())
    column_count = max(width_in_characters // (max(map(len, labels), default=0) + 8), 1)
    figure.legend(handles, labels, loc="outside upper center", ncols=column_count)


def _format_label(text: str) -> str:
    return format_single_line(text, MAX_LABEL_BYTES)
