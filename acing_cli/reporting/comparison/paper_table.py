"""Runs in the layout of a table of the papers, beside its published figures."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, PositiveInt

from acing_cli.core.errors import AcingError, suggest_name
from acing_cli.core.settings import Settings
from acing_cli.reporting.comparison import plots, tables
from acing_cli.reporting.comparison.grid import Grid, RunRecord, get_validation_score
from acing_cli.reporting.document import Block, Document, Paragraph, Table
from acing_cli.scoring import significance

_PUBLISHED_DIRECTORY = Path(__file__).with_name("published")


@dataclass(frozen=True)
class PublishedTable:
    """The figures of a published table, as "mean (deviation)" by row and method."""

    cells: dict[str, dict[str, str]]

    @classmethod
    def from_name(cls, name: str) -> Self:
        """Read one of the tables in `published/`."""
        names = [path.stem for path in _PUBLISHED_DIRECTORY.glob("*.csv")]
        if name not in names:
            suggestion = suggest_name(name, names)
            raise AcingError(f"There are no published figures '{name}'. {suggestion}")
        with (_PUBLISHED_DIRECTORY / f"{name}.csv").open(newline="") as file:
            return cls({row.pop("task"): row for row in csv.DictReader(file)})

    def format_cell(self, row: str, method: str) -> str:
        """Return "mean ± deviation", or "" if the paper has no such figure."""
        return self.cells.get(row, {}).get(method, "").replace("(", "± ").rstrip(")")

    def get_scores(self, rows: Sequence[str], methods: Sequence[str]) -> np.ndarray:
        """Return the means in shape (rows, methods, 1), with NaN where the paper has none."""
        means = [[self.format_cell(row, m).partition(" ")[0] for m in methods] for row in rows]
        return np.array([[[float(mean or "nan")] for mean in row] for row in means])


class PaperTable(Settings):
    """The layout of a table or figure. conf/hydra/sweeper/acing.yaml describes the fields."""

    title: str
    remark: str = ""
    reference: str | None = None
    published: str | None = None
    published_models: str = ""
    tasks_of: str | None = None
    measures: list[str] = Field(default_factory=lambda: ["test"])
    best_seed: bool = False
    test_repetitions: PositiveInt = 1
    averaged: bool = False
    figure: Literal["ranks", "rewards", "bars"] | None = None

    def get_published_tasks(self) -> list[str]:
        """Return the names of the tasks in the paper's table."""
        rows = PublishedTable.from_name(self.tasks_of or self.published or "").cells
        return list(dict.fromkeys(row.split()[0] for row in rows))

    def build_document(self, records: Sequence[RunRecord]) -> Document:
        """Lay out `records`. Published figures have their own columns and are never pooled."""
        run_grid = Grid(records)
        shown_records = _select_best_seeds(records) if self.best_seed else records
        grid = Grid([self._with_measure(r, name) for r in shown_records for name in self.measures])
        score_grid = grid
        if self.test_repetitions > 1:  # gains use `grid`: repetitions are not independent runs
            score_grid = Grid([each for r in grid.records for each in r.split_repetitions()])
        paper = PublishedTable.from_name(self.published) if self.published else PublishedTable({})
        blocks: list[Block] = [
            Paragraph(self._describe_provenance(run_grid)),
            self._build_score_table(score_grid, paper),
        ]
        if self.remark:
            blocks.append(Paragraph(self.remark))
        if len(run_grid.methods) > 1:
            blocks += self._build_gain_tables(grid, paper)
        if self.best_seed:
            blocks.append(tables.build_instruction_table(run_grid, for_each_method=True))
        if self.figure and len(significance.compute_task_means(grid.scores)):
            blocks += self._build_plots(grid, paper)
        measured_rows = [{"source": "ours"} | row for row in tables.build_summary_sheet(score_grid)]
        sheets = {
            "report": measured_rows + _build_published_sheet(grid, paper),
            "runs": tables.build_run_sheet(run_grid),
        }
        return Document(self.title, blocks, sheets)

    def _with_measure(self, record: RunRecord, measure: str) -> RunRecord:
        row = f"{record.row} {measure}" if len(self.measures) > 1 else record.row
        return replace(record, row=row, measure=measure)

    def _describe_provenance(self, grid: Grid) -> str:
        results = [result.fields for result in grid.results.values()]
        settings = [fields["settings"] for fields in results]

        def format_values(group: str, key: str) -> str:
            return " or ".join(dict.fromkeys(str(each[group].get(key)) for each in settings))

        search_models = {
            each["optimizer"]["found_with"]["black_box"]["model"]
            for each in settings
            if "found_with" in each["optimizer"]
        }
        missing_count = len(grid.records) - len(results)
        draw_limited_count = sum(r["stop_reason"].startswith("budget.draws") for r in results)
        sentences = []
        if results:
            sentences.append(
                f"Ours: decoder {format_values('decoder', 'model')}, "
                f"black box {format_values('black_box', 'model')}, "
                f"protocol {format_values('protocol', 'name')}, "
                f"seeds {', '.join(map(str, grid.seeds))}, "
                f"up to {format_values('budget', 'queries')} queries."
            )
        if search_models:
            sentences.append(
                f"The instructions were found on {' or '.join(sorted(search_models))}."
            )
        if missing_count:
            sentences.append(f"Missing runs: {missing_count} of {len(grid.records)}.")
        if draw_limited_count:
            sentences.append(f"Runs that used up their draws first: {draw_limited_count}.")
        sentences.append(f"The paper used {self.published_models}, so compare with care.")
        return " ".join(sentences)

    def _build_score_table(self, grid: Grid, paper: PublishedTable) -> Table:
        scores = grid.scores
        rows = grid.rows
        measure_count = len(self.measures)
        scores_by_measure = [grid.scores[index::measure_count] for index in range(measure_count)]
        if self.averaged:
            complete = map(significance.select_complete_cells, scores_by_measure)
            task_axis_last = [np.moveaxis(each, 0, -1) for each in complete]
            scores = np.array(list(map(significance.average_over_seeds, task_axis_last)))
            rows = [f"{measure}, mean over tasks" for measure in self.measures]
        paper_methods = [m for m in grid.methods if any(paper.format_cell(row, m) for row in rows)]
        body = [
            [row, *cells, *(paper.format_cell(row, method) for method in paper_methods)]
            for row, cells in zip(rows, tables.format_score_cells(scores), strict=True)
        ]
        caption = "Mean ± deviation over seeds."
        if self.best_seed:
            caption = "The seed with the best validation score."
        if self.test_repetitions > 1:
            caption += f" Mean ± deviation over {self.test_repetitions} tests of its instruction."
        footer = tables.format_summary_rows(scores) if measure_count == 1 else []
        if footer and paper_methods:
            paper_scores = _mask_unshared_tasks(paper.get_scores(rows, paper_methods), scores)
            for row, paper_row in zip(
                footer, tables.format_summary_rows(paper_scores), strict=True
            ):
                row += paper_row[1:]
            caption += " The paper's summaries are recomputed for these tasks."
        if measure_count > 1 and self.best_seed:
            for measure, measure_scores in zip(self.measures, scores_by_measure, strict=True):
                _, median_row, _ = tables.format_summary_rows(measure_scores)
                footer.append([f"Median {measure}", *median_row[1:]])
        header = ["Task", *grid.methods, *(f"{method} (paper)" for method in paper_methods)]
        return Table(caption, header, body, footer)

    def _build_gain_tables(self, grid: Grid, paper: PublishedTable) -> list[Block]:
        """Compare on the last measure only, because a task's measures are not independent."""
        measure = self.measures[-1]
        grid = Grid([record for record in grid.records if record.measure == measure])
        reference = self.reference if self.reference in grid.methods else grid.methods[-1]
        reference_index = grid.methods.index(reference)
        table = tables.build_gain_and_usage_table(grid, reference_index)
        blocks: list[Block] = [replace(table, caption=f"Ours, by {measure} score. {table.caption}")]
        paper_scores = _mask_unshared_tasks(paper.get_scores(grid.rows, grid.methods), grid.scores)
        if not np.isnan(paper_scores).all():
            table = tables.build_gain_table(paper_scores, grid.methods, reference_index)
            caption = "The same, from the paper's figures for the tasks that all ours share."
            blocks.append(replace(table, caption=caption))
        return blocks

    def _build_plots(self, grid: Grid, paper: PublishedTable) -> list[Block]:
        if self.figure == "rewards":
            return [plots.build_reward_plot("rewards", grid)]
        paper_scores = _mask_unshared_tasks(paper.get_scores(grid.rows, grid.methods), grid.scores)
        blocks: list[Block] = []
        for name, source, scores in (
            (f"{self.figure}", " (ours)", grid.scores),
            (f"{self.figure}-paper", " (the paper's figures)", paper_scores),
        ):
            means = significance.compute_task_means(scores)
            if not len(means):
                continue
            if self.figure == "ranks":
                blocks.append(plots.build_rank_plot(name, means, grid.methods, source))
            else:
                blocks.append(plots.build_bar_plot(name, scores, grid.rows, grid.methods, source))
        return blocks


def _mask_unshared_tasks(paper_scores: np.ndarray, measured_scores: np.ndarray) -> np.ndarray:
    """Set to NaN the tasks that the summaries of `measured_scores` omit."""
    is_omitted = np.isnan(significance.select_complete_cells(measured_scores))
    return np.where(is_omitted.all(axis=(1, 2), keepdims=True), np.nan, paper_scores)


def _select_best_seeds(records: Sequence[RunRecord]) -> list[RunRecord]:
    def get_rank_key(record: RunRecord) -> float:
        return get_validation_score(record.result) if record.result else -1

    best_records: dict[tuple[str, str], RunRecord] = {}
    for record in records:
        key = record.row, record.method
        best_records[key] = max(best_records.get(key, record), record, key=get_rank_key)
    return [replace(record, seed=0) for record in best_records.values()]


def _build_published_sheet(grid: Grid, paper: PublishedTable) -> list[dict[str, Any]]:
    return [
        {"source": "paper", "task": row, "method": method}
        | dict(zip(("mean", "std"), map(float, text.split(" ± ")), strict=False))
        for row in grid.rows
        for method in grid.methods
        if (text := paper.format_cell(row, method))
    ]
