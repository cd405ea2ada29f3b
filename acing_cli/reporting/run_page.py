"""The HTML report of one run: `report.html`, and the same content for a notebook."""

from collections import Counter
from typing import Any

from acing_cli.core.files import write_atomically
from acing_cli.core.normalization import normalize_answer
from acing_cli.reporting import run_charts, run_summary, verdict
from acing_cli.reporting.formatting import format_count, format_usd
from acing_cli.reporting.pages import render_template
from acing_cli.reporting.prompt_diff import (
    diff_lines,
    diff_words,
    get_component_changes,
    get_demonstrations,
)
from acing_cli.storage.result import Result
from acing_cli.storage.result_fields import ExampleRow, Leader, ResultFields

MAX_ROWS_PER_STATUS = 200
MAX_NOTEBOOK_ROWS_PER_STATUS = 25  # a notebook stores its outputs
MAX_LEADER_CHARACTERS_WITHOUT_DIFF = 400

STATUS_NAMES = {
    "broken": "Broken",
    "fixed": "Fixed",
    "wrong": "Wrong under both",
    "correct": "Correct under both",
}


def add_missing_pages(result: Result) -> None:
    """Write each absent `report.html`. A suite has one for each task, and one for all of them."""
    members = result.members
    pages = {member.folder: [member] for member in members} | {result.folder: members}
    for directory, results in pages.items():
        if not (path := directory / "report.html").exists():
            views = [_build_view(each.fields, MAX_ROWS_PER_STATUS) for each in results]
            write_atomically(path, render_template("run_page.html", runs=views).encode())


def render_html_fragment(result: Result) -> str:
    """Return the report as one element, with styles that affect nothing outside it."""
    views = [_build_view(each.fields, MAX_NOTEBOOK_ROWS_PER_STATUS) for each in result.members]
    return render_template("run.html", runs=views)


def _build_view(fields: ResultFields, max_rows_per_status: int) -> dict[str, Any]:
    test = fields["test"]
    changes = get_component_changes(fields)
    recall = {normalize_answer(label): value for label, value in test.get("recall", {}).items()}
    return {
        "fields": fields,
        "verdict": verdict.format_verdict(fields),
        "verdict_style": _get_verdict_style(fields),
        "recommendation": verdict.format_recommendation(fields),
        "key_figures": _build_key_figures(fields),
        "components": [
            {
                "name": change.name if changes[1:] else "",
                "text": change.after,
                "diff": diff_words(change.before, change.after) if change.before else None,
            }
            for change in changes
        ],
        "demonstrations": get_demonstrations(fields),
        "baseline_source": run_summary.format_baseline_source(fields),
        "usage": run_summary.format_usage(fields["usage"]),
        "repeatability": run_summary.format_repeatability(fields),
        "shifted_scores": run_summary.format_shifted_scores(fields),
        "groups_are_labels": recall == test["groups"],
        "no_label": run_summary.NO_LABEL,
        "progress_chart": run_charts.build_progress_chart(fields),
        "cost_chart": run_charts.build_cost_chart(fields),
        "leaders": [
            _build_leader_view(fields, leader) for leader in run_charts.get_leaders(fields)
        ],
        "examples": _build_examples_view(fields["test_examples"], max_rows_per_status),
    }


def _get_verdict_style(fields: ResultFields) -> str:
    name = verdict.get_deciding_difference(fields)["verdict"]
    if name == "better" and not verdict.find_trivial_baseline(fields):
        return "better"
    if name == "not worse" and fields.get("saving", 0) > 0:
        return "better"
    return "worse" if name == "worse" else "neutral"


def _build_key_figures(fields: ResultFields) -> list[tuple[str, str, str]]:
    """Return (title, value, detail) for each figure of the first screen."""
    test = fields["test"]
    baseline = fields["baseline"]
    usage = fields["usage"]
    figures = [
        (
            f"Test score, {format_count(test['size'], 'row')}",
            f"{test['score']:.2f}",
            f"baseline {baseline['score']:.2f}",
        )
    ]
    if "macro_f1" in test:
        key: Any = fields["difference"].get("metric", "macro_f1")
        scores = [summary.get(key) for summary in (test, baseline)]
        figures.append((verdict.METRIC_NAMES[key], f"{scores[0]:.2f}", f"baseline {scores[1]:.2f}"))
    if production := run_summary.get_production_usage(fields):
        usages = [production["winner"], production["baseline"]]
        is_priced = all(each["usd"] for each in usages)
        costs = [
            format_usd(each["usd"] or 0) if is_priced else f"{each['tokens']:,}" for each in usages
        ]
        title = f"{'Cost' if is_priced else 'Tokens'} of 1,000 calls"
        figures.append((title, costs[0], f"baseline {costs[1]}"))
    if usage["usd"]:
        requests = format_count(usage["paid_requests"], "request")
        figures.append(("This run", run_summary.format_paid_usd(usage), f"{requests} sent"))
    else:
        tokens = f"{usage['tokens']:,} tokens" if usage["tokens"] else ""
        figures.append(("This run", format_count(usage["requests"], "request"), tokens))
    return figures


def _build_leader_view(fields: ResultFields, leader: Leader) -> dict[str, Any]:
    """Edits of a long prompt look alike, so only their changed lines are shown."""
    originals = {change.name: change.before for change in get_component_changes(fields)}
    texts = leader.get("components") or {next(iter(originals)): leader["instruction"]}
    parts = []
    for name, text in texts.items():
        original = originals.get(name, "")
        if min(len(original), len(text)) > MAX_LEADER_CHARACTERS_WITHOUT_DIFF:
            changed_lines = [line for line in diff_lines(original, text) if line[0] in "+-"]
            text = "\n".join(changed_lines) or "(unchanged)"
        parts.append(f"{name}: {text}" if len(texts) > 1 else text)
    return {"demonstration_count": 0, "is_baseline": False, **leader, "text": "\n".join(parts)}


def _get_status(row: ExampleRow) -> str:
    if row["score"] != row["baseline_score"]:
        return "fixed" if row["score"] > row["baseline_score"] else "broken"
    return "wrong" if row["score"] < 1 else "correct"


def _build_examples_view(rows: list[ExampleRow], max_rows_per_status: int) -> dict[str, Any]:
    """Order the rows by status, and within it by the size of their change."""
    ranked = sorted(rows, key=lambda row: -abs(row["score"] - row["baseline_score"]))
    shown_rows = [
        {**row, "status": status}
        for status in STATUS_NAMES
        for row in [row for row in ranked if _get_status(row) == status][:max_rows_per_status]
    ]
    return {
        "rows": shown_rows,
        "omitted_count": len(rows) - len(shown_rows),
        "status_names": STATUS_NAMES,
        "status_counts": Counter(map(_get_status, rows)),
        "error_count": sum(bool(row.get("error")) for row in rows),
        "groups": sorted({row["group"] for row in rows}),
    }
