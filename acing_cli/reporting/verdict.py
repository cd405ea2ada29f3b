"""The verdict of a run, and its consequence for the exported prompt, as sentences."""

from collections.abc import Mapping
from typing import Any

from acing_cli.reporting.formatting import format_interval
from acing_cli.storage.result_fields import ResultFields

METRIC_NAMES = {"macro_f1": "macro-F1", "balanced_accuracy": "balanced accuracy"}

_TRIVIAL_BASELINE_NAMES = {"constant": "a constant answer", "echo": "echoing the input"}
_VERDICT_PHRASES = {
    "better": "better than the baseline",
    "worse": "worse than the baseline",
}


def get_deciding_difference(fields: ResultFields) -> Mapping[str, Any]:
    """Return the paired difference on which the verdict rests."""
    return fields.get("robust_difference") or fields["difference"]


def is_baseline_kept(fields: ResultFields) -> bool:
    """Whether the winner is the baseline's own prompt, on the baseline's model."""
    baseline = fields["baseline"]
    return (
        fields["instruction"] == baseline["instruction"]
        and fields.get("components") == baseline.get("components")
        and not fields.get("prompt", {}).get("demonstrations")
        and "model" not in baseline
    )


def find_trivial_baseline(fields: ResultFields) -> str | None:
    """Return the name of an answer that needs no model and lies within or above the test interval.

    Trivial scores are means, so they say nothing about a verdict on another statistic.
    """
    if not fields["trivial"] or fields.get("robust_difference") or "metric" in fields["difference"]:
        return None
    kind, summary = max(fields["trivial"].items(), key=lambda item: item[1]["score"])
    return _TRIVIAL_BASELINE_NAMES[kind] if summary["score"] >= fields["test"]["ci95"][0] else None


def format_difference(difference: Mapping[str, Any]) -> str:
    """Return a paired difference with its interval and, unless it is the mean, its statistic."""
    interval = format_interval(difference["ci95"], is_signed=True)
    text = f"{difference['mean']:+.2f}, 95% interval {interval}"
    if "objective" in difference:
        scores = format_interval([difference["baseline"], difference["score"]])
        text += f", on {difference['objective']} ({scores})"
    if "metric" in difference:
        text += f", on {METRIC_NAMES[difference['metric']]}"
    if "tolerance" in difference:
        text += f", with a tolerance of {difference['tolerance']:g}"
    return text


def format_saving(saving: float) -> str:
    """Return a relative saving in cost, such as "56% cheaper" for 0.56."""
    if not round(saving, 2):
        return "at the same cost"
    if saving < 0:
        return f"{-saving:.0%} more expensive"
    return f"{saving if saving == 1 else min(saving, 0.99):.0%} cheaper"  # 100% means free


def format_verdict(fields: ResultFields) -> str:
    """Return the verdict with its figures, as one line without a final period."""
    if is_baseline_kept(fields):
        return "no detectable gain: the baseline itself was kept"
    difference = get_deciding_difference(fields)
    phrase = _VERDICT_PHRASES.get(difference["verdict"], difference["verdict"])
    if "saving" in fields:
        phrase += f", {format_saving(fields['saving'])}"
    figures = format_difference(difference)
    if fields.get("robust_difference"):
        figures += f"; the mean moved by {format_difference(fields['difference'])}"
    if difference["verdict"] == "better" and (trivial := find_trivial_baseline(fields)):
        return f"{phrase} ({figures}), but not detectably better than {trivial}"
    return f"{phrase}: {figures}"


def format_recommendation(fields: ResultFields) -> str:
    """Return which prompt the exported files hold, and which file to use."""
    file_name = fields.get("export_file", "best_prompt.txt")
    if is_baseline_kept(fields):
        return f"{file_name} holds the baseline, since the search found nothing better"
    if fields.get("recommended") == "baseline":
        return (
            f"{file_name} holds the baseline, since the test does not support the winner; "
            "the winner is in result.json"
        )
    if "recommended" not in fields and get_deciding_difference(fields)["mean"] <= 0:
        return f"{file_name} holds the winner, which the test does not support; keep the baseline"
    return f"{file_name} holds the winner"
