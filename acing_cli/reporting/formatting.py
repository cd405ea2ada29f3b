"""Plain-text formatting of numbers and labelled lines."""

from collections.abc import Iterable, Sequence

from acing_cli.core.text import clip_text, escape_control_characters

LABEL_WIDTH = 12


def format_table(rows: Iterable[tuple[str, str]]) -> str:
    """Return one line for each (label, text), with the texts aligned."""
    return "\n".join(f"{label:<{LABEL_WIDTH - 1}} {text}" for label, text in rows)


def format_usd(usd: float) -> str:
    """Return an amount of dollars, with four decimals below ten cents."""
    return f"${usd:,.2f}" if usd >= 0.1 or not usd else f"${usd:.4f}"


def format_interval(interval: Sequence[float], is_signed: bool = False) -> str:
    """Return "low to high", with two decimals."""
    sign = "+" if is_signed else ""
    return f"{interval[0]:{sign}.2f} to {interval[1]:{sign}.2f}"


def format_count(count: int, noun: str) -> str:
    """Return `count` and a regular `noun`, such as "1 run" or "1,200 runs"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_single_line(text: str, max_bytes: int | None = None) -> str:
    """Return `text` with whitespace collapsed, control characters escaped, and clipped."""
    line = escape_control_characters(" ".join(text.split()))
    return line if max_bytes is None else clip_text(line, max_bytes)
