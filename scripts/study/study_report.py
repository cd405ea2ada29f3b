"""The study's plot, means and paired comparisons, from the rows of cells.csv."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from design import BASELINES, METHODS

from acing_cli.reporting.document import Document, Paragraph, Plot, Table
from acing_cli.reporting.renderers import render_terminal, save_document
from acing_cli.scoring.significance import Comparison

NAMES = {
    "race": "race",
    "gepa": "GEPA",
    "capo": "CAPO",
    "miprov2": "MIPROv2",
    "user_prompt": "The user's prompt",
    "random_demonstrations": "Random demonstrations",
}


class Results:
    """The rows of the pairs of task and seed that every method has finished."""

    def __init__(self, rows: list[dict[str, Any]]) -> None:
        self._rows = {
            (row["task"], int(row["seed"]), row["method"], int(row["checkpoint"])): row
            for row in rows
        }
        methods_by_pair = defaultdict(set)
        for task, seed, method, _ in self._rows:
            methods_by_pair[task, seed].add(method)
        self.methods = [m for m in METHODS if any(m in each for each in methods_by_pair.values())]
        self.pairs = sorted(
            pair for pair, methods in methods_by_pair.items() if len(methods) == len(self.methods)
        )
        self.tasks = sorted({task for task, _ in self.pairs})
        self.checkpoints = sorted({checkpoint for *_, checkpoint in self._rows})

    def get_values(
        self, method: str, column: str = "test_score", checkpoint: int = 0, task: str = ""
    ) -> np.ndarray:
        """Return one value for each pair; by default at the last checkpoint, and for all tasks."""
        return np.array(
            [
                float(self._rows[*pair, method, checkpoint or self.checkpoints[-1]][column])
                for pair in self.pairs
                if task in ("", pair[0])
            ]
        )


def write_report(rows: list[dict[str, Any]], output_directory: Path) -> str:
    """Save the report in every format, and return its terminal text."""
    results = Results(rows)
    if not results.pairs:
        return "No pair of task and seed has every method yet."
    blocks = [
        Paragraph(f"Means over {len(results.pairs)} pairs of task and seed."),
        Plot(
            "plot",
            "The test accuracy of the prompt that each method held after that many requests.",
            lambda figure: _draw_curves(figure, results),
        ),
        _build_score_table(results),
        _build_usage_table(results),
    ]
    if "race" in results.methods:
        blocks += [_build_difference_table(results), _build_task_difference_table(results)]
    document = Document("Test accuracy against requests", blocks)
    save_document(document, output_directory)
    return render_terminal(document)


def _draw_curves(figure: Any, results: Results) -> None:
    axes = figure.subplots()
    start = [results.get_values("user_prompt").mean()] if "user_prompt" in results.methods else []
    for method in results.methods:
        means = [results.get_values(method, checkpoint=c).mean() for c in results.checkpoints]
        if method in BASELINES:
            style = ":" if method == "user_prompt" else "--"
            axes.axhline(means[-1], color="grey", linestyle=style, label=NAMES[method])
        else:
            counts = [0] * len(start) + results.checkpoints
            axes.plot(counts, start + means, "o-", label=NAMES[method])
    axes.set(xlabel="Requests, the proposer's included", ylabel="Mean test accuracy")
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))


def _build_score_table(results: Results) -> Table:
    rows = [
        [
            NAMES[method],
            *(
                f"{results.get_values(method, checkpoint=c).mean():.3f}"
                for c in results.checkpoints
            ),
            *(f"{results.get_values(method, task=task).mean():.3f}" for task in results.tasks),
        ]
        for method in results.methods
    ]
    header = ["Method", *(f"{count} requests" for count in results.checkpoints), *results.tasks]
    return Table("Test accuracy at each checkpoint, and at the end on each task.", header, rows)


def _build_usage_table(results: Results) -> Table:
    columns = {
        "total_requests": "Requests",
        "total_proposals": "Proposals",
        "total_input_tokens": "Input tokens",
        "request_tokens": "Tokens in a request with the final prompt",
        "demonstrations": "Its demonstrations",
    }
    rows = [
        [
            NAMES[method],
            *(f"{results.get_values(method, column).mean():,.0f}" for column in columns),
        ]
        for method in results.methods
    ]
    return Table("Mean usage of a search, and prompt length.", ["Method", *columns.values()], rows)


def _build_difference_table(results: Results) -> Table:
    rows = [
        [
            NAMES[method],
            *(
                _format_difference(
                    results.get_values("race", checkpoint=count) - results.get_values(method)
                )
                for count in results.checkpoints
            ),
        ]
        for method in results.methods[1:]
    ]
    header = ["Minus the final", *(f"race at {count}" for count in results.checkpoints)]
    return Table("Differences, paired by task and seed, with 95% t intervals.", header, rows)


def _build_task_difference_table(results: Results) -> Table:
    rows = [
        [
            NAMES[method],
            *(
                _format_difference(
                    results.get_values("race", task=task) - results.get_values(method, task=task)
                )
                for task in results.tasks
            ),
        ]
        for method in results.methods[1:]
    ]
    return Table("The final differences on each task.", ["race minus", *results.tasks], rows)


def _format_difference(differences: np.ndarray) -> str:
    interval = Comparison(differences).interval
    suffix = " ({:+.3f} to {:+.3f})".format(*interval) if interval else ""
    return f"{differences.mean():+.3f}{suffix}"
