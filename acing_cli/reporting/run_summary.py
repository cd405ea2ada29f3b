"""Phrases about one run that its terminal report and its HTML page share."""

from collections.abc import Mapping
from typing import Any

from acing_cli.reporting.formatting import format_count, format_usd
from acing_cli.storage.result_fields import ProductionUsage, ResultFields

DERIVED_SHIFTS = ("worst_group", "reweighted")  # computed from the test, without further requests
NO_LABEL = "(no label)"


def format_usage(usage: Mapping[str, Any]) -> str:
    """Return what the whole run used and paid."""
    counts = (
        f"{usage['queries']} queries, {usage['draws']} draws, "
        f"{usage['requests']:,} requests ({usage['paid_requests']:,} sent)"
    )
    if usage["tokens"]:
        counts += f", {usage['tokens']:,} tokens"
    return f"{counts}, {format_paid_usd(usage)} paid" if usage["usd"] else counts


def format_paid_usd(usage: Mapping[str, Any]) -> str:
    """Return the money paid. It is an upper bound if some requests were never confirmed."""
    return "at most " * bool(usage.get("unconfirmed_requests")) + format_usd(usage["paid_usd"])


def get_production_usage(fields: ResultFields) -> dict[str, ProductionUsage] | None:
    """Return both sides' usage in 1,000 calls, unless the black box reported none."""
    production = fields.get("per_thousand_calls", {})
    is_metered = any(usage["tokens"] or usage["usd"] for usage in production.values())
    return production if is_metered else None


def format_production_usage(usage: ProductionUsage) -> str:
    """Return the tokens and, if they have a price, the cost of 1,000 calls."""
    tokens = f"{usage['tokens']:,} tokens"
    return f"{tokens} and {format_usd(usage['usd'])}" if usage["usd"] else tokens


def format_shifted_scores(fields: ResultFields) -> str:
    """Return each shift's score with its size, which a cap can make smaller than the test's."""
    return ", ".join(
        f"{name.replace('_', ' ')} {shift['score']:.2f}"
        + (f" of {shift['size']}" if "size" in shift else "")
        for name, shift in fields["shifts"].items()
    )


def format_baseline_source(fields: ResultFields) -> str:
    """Return where the baseline came from and, if it differs from the winner's, its model."""
    baseline = fields["baseline"]
    return baseline["source"] + (f", on {baseline['model']}" if "model" in baseline else "")


def format_repeatability(fields: ResultFields) -> str | None:
    """Return the measured disagreement between repeats of the same requests."""
    if not (repeatability := fields.get("repeatability")):
        return None
    requests = format_count(repeatability["compared"], "repeated request")
    return f"{repeatability['differing']} of {requests} got a different reply"
