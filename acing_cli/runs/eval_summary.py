"""The fields of `eval.json`, and their summary for the terminal and for a pull request."""

from typing import Any, TypedDict

from acing_cli.reporting.document import Block, Document, Paragraph, Table
from acing_cli.reporting.formatting import (
    format_count,
    format_interval,
    format_single_line,
    format_usd,
)
from acing_cli.reporting.verdict import format_difference
from acing_cli.scoring.comparison import PairedComparison
from acing_cli.storage.result_fields import ProductionUsage, ScoreSummary

MAX_LISTED_ROWS = 10
MAX_CELL_BYTES = 200


class SideFields(TypedDict):
    """The baseline's or the candidate's part of `eval.json`."""

    source: str
    model: str
    prompt: dict[str, Any]
    test: ScoreSummary
    per_thousand_calls: ProductionUsage


class EvalFields(TypedDict):
    """The content of `eval.json`; docs/eval.md describes the keys."""

    format: int
    task: str
    is_regression: bool
    max_regression: float | None
    candidate: SideFields
    baseline: SideFields | None
    difference: PairedComparison | None
    usage: dict[str, Any]
    models: dict[str, dict[str, Any]]
    notes: list[str]
    rows: list[dict[str, Any]]


def build_summary(fields: EvalFields) -> Document:
    """Return the verdict, the scores, and the first rows that the candidate broke and fixed."""
    rows = fields["rows"]
    blocks: list[Block] = [_build_score_table(fields)]
    if difference := fields["difference"]:
        title = _format_gate_result(fields, difference)
        verdict = f"Verdict: {difference['verdict']} ({format_difference(difference)})."
        counts = f"Rows fixed: {difference['fixed']:,}. Rows broken: {difference['broke']:,}."
        blocks.insert(0, Paragraph(f"{verdict} {counts}"))
        broken_rows = [row for row in rows if row["score"] < row["baseline_score"]]
        fixed_rows = [row for row in rows if row["score"] > row["baseline_score"]]
        blocks += _build_row_tables("Broken", broken_rows) + _build_row_tables("Fixed", fixed_rows)
    else:
        title = f"The candidate scores {fields['candidate']['test']['score']:.2f}"
        blocks += _build_row_tables("Failed", [row for row in rows if row["score"] < 1])
    blocks += [Paragraph(f"Note: {note}") for note in fields["notes"]]
    usage = fields["usage"]
    cost = f", for {format_usd(usage['paid_usd'])}" if usage["paid_usd"] else ""
    blocks.append(Paragraph(f"Sent {format_count(usage['paid_requests'], 'request')}{cost}."))
    return Document(title, blocks)


def _format_gate_result(fields: EvalFields, difference: PairedComparison) -> str:
    if difference["verdict"] == "worse":
        return "Regression: the candidate is detectably worse"
    if fields["is_regression"]:
        return (
            f"Regression: the candidate is lower by {-difference['mean']:.3f}, "
            f"above max_regression={fields['max_regression']:g}"
        )
    if difference["verdict"] == "better":
        return "Passed: the candidate is better"
    return "Passed: no regression was detected"


def _build_score_table(fields: EvalFields) -> Table:
    has_labels = "macro_f1" in fields["candidate"]["test"]
    header = ["", "Prompt", "Model", "Score", "95% interval", *["Macro-F1"] * has_labels]
    table_rows = []
    for name, side in (("Baseline", fields["baseline"]), ("Candidate", fields["candidate"])):
        if not side:
            continue
        test = side["test"]
        cells = [name, side["source"], side["model"], f"{test['score']:.2f}"]
        cells.append(format_interval(test["ci95"]))
        if has_labels:
            cells.append(f"{test['macro_f1']:.2f}")
        table_rows.append([*cells, _format_production_usage(side["per_thousand_calls"])])
    caption = f"Scores on {format_count(len(fields['rows']), 'row')}"
    return Table(caption, [*header, "1,000 calls"], table_rows)


def _format_production_usage(usage: ProductionUsage) -> str:
    if usage["usd"]:
        return format_usd(usage["usd"])
    return format_count(usage["tokens"], "token") if usage["tokens"] else "not reported"


def _build_row_tables(label: str, rows: list[dict[str, Any]]) -> list[Block]:
    """Return a table of the first `rows`, or none if there are no rows."""
    listed_rows = [row | {"target": row["targets"][0]} for row in rows[:MAX_LISTED_ROWS]]
    if not listed_rows:
        return []
    titles = {"origin": "Row", "input": "Input", "target": "Target"}
    titles |= {"baseline_reply": "Baseline", "reply": "Candidate", "feedback": "Feedback"}
    keys = [key for key in titles if key == "reply" or any(row.get(key) for row in listed_rows)]
    cells = [
        [format_single_line(row.get(key, ""), MAX_CELL_BYTES) for key in keys]
        for row in listed_rows
    ]
    caption = f"{label} rows"
    if len(rows) > MAX_LISTED_ROWS:
        caption += f": the first {MAX_LISTED_ROWS} of {len(rows):,}; eval.json has them all"
    return [Table(caption, [titles[key] for key in keys], cells)]
