"""The document that `acing-report` produces."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from acing_cli.core.errors import AcingError, suggest_name
from acing_cli.reporting.comparison import plots, tables
from acing_cli.reporting.comparison.black_boxes import compare_black_boxes
from acing_cli.reporting.comparison.grid import Grid
from acing_cli.reporting.comparison.loader import StoredRun, load_runs
from acing_cli.reporting.comparison.naming import REPAIRED_MARK, MethodNames
from acing_cli.reporting.comparison.sections import build_black_box_sections, build_sections
from acing_cli.reporting.document import Block, Document, Heading, Paragraph
from acing_cli.reporting.formatting import format_count
from acing_cli.scoring import significance

DEFAULT_REFERENCE = "random"
MAX_PLOTTED_SECTIONS = 8
MAX_WARNINGS = 20


def build_comparison_report(
    directories: Sequence[Path], names: MethodNames, reference: str | None
) -> Document:
    """Compare the runs below `directories`. Gains are relative to the method named `reference`."""
    runs, warnings = load_runs(directories)
    sections, section_warnings = build_sections(runs, names)
    warnings += section_warnings
    grids = {title: Grid(records) for title, records in sections.items()}
    finished_count = sum(len(grid.results) for grid in grids.values())
    if not finished_count:
        searched = ", ".join(map(str, directories))
        raise AcingError(" ".join([f"There is no finished run in {searched}.", *warnings[:1]]))
    methods = {_strip_mark(method) for grid in grids.values() for method in grid.methods}
    if reference and _strip_mark(reference) not in methods:
        suggestion = suggest_name(reference, methods)
        raise AcingError(f"--reference: no run used '{reference}'. {suggestion}")

    blocks: list[Block] = []
    sheets: dict[str, list[dict[str, Any]]] = {"report": [], "runs": []}
    if len(grids) > 1:
        blocks.append(Paragraph("Protocols, budgets or models differ, so each has a section."))
        blocks += _build_black_box_blocks(runs, names)
    for index, (title, grid) in enumerate(grids.items()):
        blocks += [Heading(title), *_build_tables(grid, reference or DEFAULT_REFERENCE)]
        if index < MAX_PLOTTED_SECTIONS:
            blocks += _build_plots(grid, _format_suffix(index))
        sheets["report"] += [{"section": title} | row for row in tables.build_summary_sheet(grid)]
        sheets["runs"] += [{"section": title} | row for row in tables.build_run_sheet(grid)]
    if len(grids) > MAX_PLOTTED_SECTIONS:
        warnings.insert(0, f"Only the {MAX_PLOTTED_SECTIONS} largest sections have plots.")
    if len(warnings) > MAX_WARNINGS:
        warnings[MAX_WARNINGS:] = [f"And {len(warnings) - MAX_WARNINGS:,} more were left out."]
    title = f"Report on {format_count(finished_count, 'run')}"
    return Document(title, [*blocks, *map(Paragraph, warnings)], sheets)


def _build_black_box_blocks(runs: Sequence[StoredRun], names: MethodNames) -> list[Block]:
    blocks: list[Block] = []
    for index, (title, records) in enumerate(build_black_box_sections(runs, names).items()):
        if comparison := compare_black_boxes(records, f"black-boxes{_format_suffix(index)}"):
            blocks += [Heading(f"Black boxes. {title}"), *comparison]
    return blocks


def _build_tables(grid: Grid, reference: str) -> list[Block]:
    blocks: list[Block] = [tables.build_score_table(grid)]
    if any(REPAIRED_MARK in method for method in grid.methods):
        note = "marks acing's repaired default; the method as published is the _paper preset."
        blocks.append(Paragraph(f"{REPAIRED_MARK} {note}"))
    indices = {_strip_mark(method): index for index, method in enumerate(grid.methods)}
    blocks.append(tables.build_gain_and_usage_table(grid, indices.get(_strip_mark(reference), 0)))
    blocks.append(tables.build_instruction_table(grid, for_each_method=len(grid.rows) == 1))
    return blocks


def _build_plots(grid: Grid, suffix: str) -> list[Block]:
    means = significance.compute_task_means(grid.scores)
    if not len(means):
        return []
    blocks: list[Block] = [plots.build_search_cost_plot(f"cost{suffix}", grid)]
    if min(means.shape) > 1:
        blocks.append(plots.build_rank_plot(f"ranks{suffix}", means, grid.methods))
    return blocks


def _format_suffix(section_index: int) -> str:
    return f"-{section_index + 1}" if section_index else ""


def _strip_mark(method: str) -> str:
    return method.replace(REPAIRED_MARK, "")
