"""Format a spreadsheet cell as a spreadsheet program displays it."""

import re
from datetime import date, datetime, time, timedelta
from decimal import ROUND_HALF_UP, Decimal, localcontext

GENERAL_FORMAT = "General"

_LITERAL = r'(?:"[^"]*"|\\.|[$£€¥() +-])*'
_NUMBER_FORMAT = re.compile(
    rf"(?P<prefix>{_LITERAL})(?P<grouped>#,##)?#*(?P<whole>0+)"
    rf"(?:\.(?P<fixed>0+)(?P<optional>#*))?(?P<percent>%?)(?P<suffix>{_LITERAL})"
)
_CURRENCY = re.compile(r"\[\$([^\]-]*)[^\]]*\]")  # [$€-407] is displayed as €
_SPACING_OR_COLOUR = re.compile(r'("[^"]*"|\\.)|[_*].|\[[A-Za-z]+\]')
_NOT_DATE_CODES = re.compile(r'"[^"]*"|\\.|\[[^\]]*\]')


class AmbiguousCellError(Exception):
    """The displayed text of a cell is ambiguous; the message gives the cause and the remedy."""


def is_general_format(number_format: str) -> bool:
    """Return whether `number_format` displays a number without rounding or decoration."""
    return number_format.lower() in ("general", "@")


def format_cell(value: str | float | date | time | timedelta, number_format: str) -> str:
    """Return the displayed text, with dates in ISO form, or raise `AmbiguousCellError`."""
    if isinstance(value, str):
        return value.replace("\r\n", "\n").strip()
    if isinstance(value, bool):
        return "TRUE" if value else "FALSE"
    if isinstance(value, date | time | timedelta):
        return _format_time(value, number_format)
    return _format_number(value, number_format)


def _format_number(value: float, number_format: str) -> str:
    # Spreadsheets show 15 digits, which hides the rounding error of a sum such as 0.1 + 0.2.
    number = Decimal(value if isinstance(value, int) else f"{value:z.15g}")
    if is_general_format(number_format):
        return f"{number:f}"
    sections = number_format.split(";")  # for positive numbers, negative numbers and zero
    index = 1 if number < 0 else 2 if number == 0 else 0
    index = index if index < len(sections) else 0
    section = _SPACING_OR_COLOUR.sub(r"\1", _CURRENCY.sub(r'"\1"', sections[index]))
    parts = _NUMBER_FORMAT.fullmatch(section)
    if parts is None or not number.is_finite():
        raise _build_format_error(value, number_format)
    sign = "-" if number < 0 and index == 0 else ""
    digits = _format_digits(abs(number) * (100 if parts["percent"] else 1), parts)
    prefix = _unquote_literal(parts["prefix"])
    suffix = _unquote_literal(parts["suffix"])
    return f"{sign}{prefix}{digits}{parts['percent']}{suffix}".strip()


def _format_digits(number: Decimal, parts: re.Match[str]) -> str:
    min_decimals = len(parts["fixed"] or "")
    max_decimals = min_decimals + len(parts["optional"] or "")
    with localcontext(rounding=ROUND_HALF_UP):
        text = f"{number:{',' if parts['grouped'] else ''}.{max_decimals}f}"
    whole, point, fraction = text.partition(".")
    return whole.zfill(len(parts["whole"])) + point + fraction.rstrip("0").ljust(min_decimals, "0")


def _unquote_literal(code: str) -> str:
    return re.sub(r'"([^"]*)"|\\(.)', r"\1\2", code)


def _format_time(value: date | time | timedelta, number_format: str) -> str:
    codes = _NOT_DATE_CODES.sub("", number_format).lower()
    precision = "seconds" if "s" in codes else "minutes"
    if isinstance(value, timedelta):
        minutes, seconds = divmod(abs(round(value.total_seconds())), 60)
        if not number_format.lower().startswith("[h") or value < timedelta(0):
            raise _build_format_error(value, number_format)
        return f"{minutes // 60}:{minutes % 60:02}" + (f":{seconds:02}" if "s" in codes else "")
    if isinstance(value, time):
        return value.isoformat(precision)
    # A date that is displayed only in part is often a fraction or a code that Excel converted.
    if codes != "general" and not ("y" in codes and "d" in codes):
        raise _build_format_error(value, number_format)
    moment = value if isinstance(value, datetime) else datetime.combine(value, time())
    return moment.isoformat(" ", precision) if "h" in codes else moment.date().isoformat()


def _build_format_error(value: object, number_format: str) -> AmbiguousCellError:
    return AmbiguousCellError(
        f"it is unclear what text {value} stands for under the format '{number_format}'; "
        "retype the cell as text, or save the sheet as CSV."
    )
