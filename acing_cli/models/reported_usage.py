"""The usage that a Python callable reports in `Prediction.usage`."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import isfinite
from numbers import Real
from typing import Any

from acing_cli.core.errors import AcingError
from acing_cli.models.prices import convert_to_nanodollars


@dataclass(frozen=True)
class ReportedUsage:
    """The totals of one call. An amount is None unless every entry reported it."""

    input_tokens: int | None = None  # includes both cache counts
    output_tokens: int | None = None
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    nanodollars: int | None = None


def parse_reported_usage(usage: Any, role: str) -> ReportedUsage:
    """Sum one entry or a list of them: dicts, or the usage objects of OpenAI and Anthropic.

    An empty list means that the call used nothing. Raises `AcingError` for any other value.
    """
    if usage is None:
        return ReportedUsage()
    entries = [
        _parse_entry(entry, role)
        for entry in (usage if isinstance(usage, list | tuple) else [usage])
    ]
    return ReportedUsage(
        input_tokens=_sum_if_complete([entry.input_tokens for entry in entries]),
        output_tokens=_sum_if_complete([entry.output_tokens for entry in entries]),
        cached_tokens=sum(entry.cached_tokens for entry in entries),
        cache_write_tokens=sum(entry.cache_write_tokens for entry in entries),
        nanodollars=_sum_if_complete([entry.nanodollars for entry in entries]),
    )


def _parse_entry(entry: Any, role: str) -> ReportedUsage:
    input_tokens = _get_amount(entry, role, "input_tokens", "prompt_tokens")
    output_tokens = _get_amount(entry, role, "output_tokens", "completion_tokens")
    usd = _get_amount(entry, role, "usd", "cost")
    nanodollars = None if usd is None else convert_to_nanodollars(usd)
    if input_tokens is None and output_tokens is None and usd is not None:
        return ReportedUsage(nanodollars=nanodollars)
    if input_tokens is None or output_tokens is None:
        raise AcingError(
            f"{role}: Prediction.usage must have both input_tokens and output_tokens, or usd; "
            f"got {repr(entry)[:120]}."
        )
    # OpenAI includes cache counts in the input count, and Anthropic reports them beside it.
    details = _get_value(entry, "prompt_tokens_details") or _get_value(
        entry, "input_tokens_details"
    )
    included_reads = _get_amount(details, role, "cached_tokens") or 0
    included_writes = _get_amount(details, role, "cache_write_tokens") or 0
    extra_reads = 0.0
    extra_writes = 0.0
    if details is None:
        extra_reads = _get_amount(entry, role, "cache_read_input_tokens") or 0
        extra_writes = _get_amount(entry, role, "cache_creation_input_tokens") or 0
    return ReportedUsage(
        input_tokens=int(max(input_tokens, included_reads + included_writes))
        + int(extra_reads + extra_writes),
        output_tokens=int(output_tokens),
        cached_tokens=int(included_reads + extra_reads),
        cache_write_tokens=int(included_writes + extra_writes),
        nanodollars=nanodollars,
    )


def _get_value(entry: Any, name: str) -> Any:
    return entry.get(name) if isinstance(entry, Mapping) else getattr(entry, name, None)


def _get_amount(entry: Any, role: str, *names: str) -> float | None:
    """Return the first of `names` that `entry` has."""
    for name in names:
        value = _get_value(entry, name)
        if value is None:
            continue
        if not (isinstance(value, Real) and isfinite(value) and float(value) >= 0):
            raise AcingError(
                f"{role}: Prediction.usage has {name}={value!r}; it must be a non-negative number."
            )
        return float(value)
    return None


def _sum_if_complete(amounts: list[int | None]) -> int | None:
    return None if None in amounts else sum(filter(None, amounts))
