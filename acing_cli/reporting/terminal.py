"""The terminal report of one run."""

from collections import Counter
from collections.abc import Iterator, Mapping
from textwrap import indent

from acing_cli.reporting import run_summary
from acing_cli.reporting.formatting import (
    format_count,
    format_interval,
    format_single_line,
    format_table,
)
from acing_cli.reporting.prompt_diff import (
    ComponentChange,
    diff_lines,
    get_component_changes,
    get_demonstrations,
)
from acing_cli.reporting.verdict import format_recommendation, format_verdict
from acing_cli.scoring.comparison import Estimate
from acing_cli.storage.result import Result
from acing_cli.storage.result_fields import ResultFields

MAX_LABELS = 20
MAX_LINES_WITHOUT_DIFF = 12
MAX_CONFUSIONS = 5
MAX_QUOTES = 3
MAX_LABEL_BYTES = 60
MAX_QUOTE_BYTES = 160

type Rows = Iterator[tuple[str, str]]


def describe_result(result: Result) -> str:
    """Return the winner and its evidence, for each task of `result`."""
    return "\n\n".join(map(_describe_task, result.members))


def _describe_task(result: Result) -> str:
    fields = result.fields
    changes = get_component_changes(fields)
    title = f"Best instruction for {fields['task']}"
    if fields.get("recommended") == "baseline":
        title = f"The search's winner for {fields['task']}"
    prompts = [
        _describe_component(f"{title}, component {change.name}" if changes[1:] else title, change)
        for change in changes
    ]
    rows = [
        *_describe_scores(fields),
        *_describe_labels(fields),
        *_describe_failures(fields),
        *_describe_usage(fields),
        *(("Note", note) for note in fields["notes"]),
        *_describe_export(fields),
        ("Saved in", str(result.folder)),
    ]
    return "\n\n".join([*prompts, format_table(rows)])


def _describe_component(title: str, change: ComponentChange) -> str:
    text = change.after or "(no instruction)"
    if change.before and len(text.splitlines()) > MAX_LINES_WITHOUT_DIFF:
        title += ", as changes to yours"
        text = "\n".join(diff_lines(change.before, change.after)) or "(unchanged)"
    return f"{title}:\n\n{indent(text, '    ')}"


def _describe_scores(fields: ResultFields) -> Rows:
    test = fields["test"]
    baseline = fields["baseline"]
    validation = fields["validation"]
    if demonstrations := get_demonstrations(fields):
        layout = "as chat turns" if fields["prompt"]["demo_layout"] == "turns" else "inline"
        yield "With", f"{format_count(len(demonstrations), 'demonstration')}, {layout}"
    yield "Verdict", format_verdict(fields)
    interval = format_interval(test["ci95"])
    size = format_count(test["size"], "example")
    yield "Test score", f"{test['score']:.2f}, 95% interval {interval}, on {size}"
    yield "Baseline", f"{baseline['score']:.2f} ({run_summary.format_baseline_source(fields)})"
    if validation["score"] is not None:
        size = format_count(validation["size"], "example")
        yield "Validation", f"{validation['score']:.2f} on {size}, which selected the winner"
    if trivial := fields["trivial"]:
        constant = trivial["constant"]["score"]
        echo = trivial["echo"]["score"]
        yield "Trivial", f"a constant answer scores {constant:.2f}, echoing the input {echo:.2f}"
    if repeatability := run_summary.format_repeatability(fields):
        yield "Repeats", repeatability
    has_own_shifts = set(fields["shifts"]) - set(run_summary.DERIVED_SHIFTS)
    if "group" in fields["settings"]["task"] or has_own_shifts:
        yield "Groups", _format_lowest_first(test["groups"])
        yield "Shifted", f"{run_summary.format_shifted_scores(fields)} (acing's own shifts)"


def _describe_labels(fields: ResultFields) -> Rows:
    test = fields["test"]
    baseline = fields["baseline"]
    if "macro_f1" in test:
        yield (
            "Macro-F1",
            f"{test['macro_f1']:.2f} (baseline {baseline['macro_f1']:.2f}); balanced accuracy "
            f"{test['balanced_accuracy']:.2f} (baseline {baseline['balanced_accuracy']:.2f})",
        )
    if recall := test.get("recall"):
        yield "Recall", _format_lowest_first(recall)
    if precision := test.get("precision"):
        yield "Precision", _format_lowest_first(precision)
    confusions = [
        f"{_format_label(confusion['expected'])} -> "
        f"{_format_label(confusion['predicted'] or run_summary.NO_LABEL)} ({confusion['count']})"
        for confusion in test.get("confusions", [])[:MAX_CONFUSIONS]
    ]
    if confusions:
        yield "Confusions", ", ".join(confusions)


def _describe_failures(fields: ResultFields) -> Rows:
    """Quote the most frequent errors and feedback, and the first suspected label errors."""
    failures = [row for row in fields["test_examples"] if row["score"] < 1]
    # The last line of a traceback names the exception.
    errors = Counter(
        row["error"].strip().rpartition("\n")[2] for row in failures if row.get("error")
    )
    feedback = Counter(
        row["feedback"] for row in failures if row.get("feedback") and not row.get("error")
    )
    for label, counts in (("Error", errors), ("Feedback", feedback)):
        for text, count in counts.most_common(MAX_QUOTES):
            yield (
                label,
                f"{format_count(count, 'row')}: {format_single_line(text, MAX_QUOTE_BYTES)}",
            )
    if suspects := fields.get("suspected_label_errors"):
        origins = [_format_label(row["origin"] or row["input"]) for row in suspects[:MAX_QUOTES]]
        listed = "; ".join(origins + ["..."] * (len(suspects) > MAX_QUOTES))
        count_text = format_count(len(suspects), "suspected label error")
        yield "Labels", f"{count_text}, listed in report.html: {listed}"


def _describe_usage(fields: ResultFields) -> Rows:
    if production := run_summary.get_production_usage(fields):
        winner = run_summary.format_production_usage(production["winner"])
        baseline = run_summary.format_production_usage(production["baseline"])
        yield "1,000 calls", f"{winner}, against the baseline's {baseline}"
    yield "Used", run_summary.format_usage(fields["usage"])
    yield "Stopped by", fields["stop_reason"]


def _describe_export(fields: ResultFields) -> Rows:
    yield "Exported", format_recommendation(fields)
    if fields.get("marked_instruction"):
        yield "To continue", "start from next_prompt.txt, which has your <keep> markers"


def _format_lowest_first(estimates: Mapping[str, Estimate]) -> str:
    ranked = sorted(estimates.items(), key=lambda item: item[1]["score"])
    parts = [
        f"{_format_label(name)} {estimate['score']:.2f} of {estimate['size']}"
        for name, estimate in ranked[:MAX_LABELS]
    ]
    return ", ".join(parts + ["..."] * (len(ranked) > MAX_LABELS))


def _format_label(text: str) -> str:
    return format_single_line(text, MAX_LABEL_BYTES)
