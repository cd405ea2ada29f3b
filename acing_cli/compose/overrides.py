"""Writing values in Hydra's override grammar."""

import os
import re

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

_BARE_WORD = re.compile(r"[\w./-]+", re.ASCII)
# A quoted string, a dictionary, a function call, or a list with quoted items: the author of such a
# value is using the grammar, so a syntax error in it is reported.
_GRAMMAR_CONSTRUCT = re.compile(
    r"""['"].*|\{.*\}|\[.*['"{].*\]|(choice|range|glob|interval|sort|shuffle)\(.*""", re.DOTALL
)


def format_value(value: object) -> str:
    """Return a scalar or list as an override's value. A word stays bare: it may name an option."""
    if isinstance(value, list):
        return f"[{','.join(map(format_value, value))}]"
    text = "null" if value is None else str(value)
    return text if _BARE_WORD.fullmatch(text) else QuotedString(text, Quote.double).with_quotes()


def quote_override(argument: str) -> str:
    """Quote the text in `key=value` that Hydra would reject, such as `données (1).csv`.

    Commas and an enclosing pair of brackets still separate items, unless the whole value is the
    path of an existing file. Flags and arguments without a value are returned unchanged.
    """
    key, _, value = argument.partition("=")
    if argument.startswith("-") or not value or _BARE_WORD.fullmatch(value):
        return argument
    if os.path.exists(value):  # noqa: PTH110 (before 3.14, Path.exists raises for long text)
        return f"{key}={format_value(value)}"
    if is_valid_override(argument) or _GRAMMAR_CONSTRUCT.fullmatch(value):
        return argument
    is_list = value.startswith("[") and value.endswith("]")
    parts = re.split(r"(\s*[,\[\]]\s*)" if is_list else r"(\s*,\s*)", value)
    parts[::2] = [item and format_value(item) for item in parts[::2]]
    return f"{key}={''.join(parts)}"


def is_valid_override(argument: str) -> bool:
    """Return whether Hydra's grammar accepts `argument`."""
    try:
        OverridesParser.create().parse_overrides([argument])
    except HydraException:
        return False
    return True
