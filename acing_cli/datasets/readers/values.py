"""Convert the typed values of JSON, Parquet and Python to cells."""

import json
from decimal import Decimal

from acing_cli.datasets.readers.table import Cell


class JsonLiteral(str):
    """The text of a number, Boolean or null, which `format_json` writes without quotes."""

    __slots__ = ()


# JSON objects are parsed as tuples of pairs, because a dict would hide a repeated key.
_OBJECT_TYPES = (tuple, dict)
_NESTED_TYPES = (tuple, dict, list)


def convert_to_cell(value: object) -> Cell:
    """Return a scalar as text, a list of scalars as a tuple, and anything else as JSON text."""
    if type(value) is str:
        return value.replace("\r\n", "\n").strip()
    if isinstance(value, list) and not any(isinstance(item, _NESTED_TYPES) for item in value):
        texts = ((item, format_scalar(item)) for item in value)
        return tuple(text if type(item) is str else JsonLiteral(text) for item, text in texts)
    return format_json(value) if isinstance(value, _NESTED_TYPES) else format_scalar(value)


def format_scalar(value: object) -> str:
    """Return the text of a scalar, or "" for a missing value."""
    if value is None or value != value:  # pandas writes a missing value as NaN
        return ""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, bytes):
        value = value.decode(errors="surrogateescape")
    text = f"{value:f}" if isinstance(value, Decimal) else str(value)
    return text.replace("\r\n", "\n").strip()


def format_json(value: object) -> str:
    """Like `json.dumps`, but keep the spelling of numbers."""
    if isinstance(value, _OBJECT_TYPES):
        pairs = value.items() if isinstance(value, dict) else value
        members = (f"{format_json(str(key))}: {format_json(item)}" for key, item in pairs)
        return "{" + ", ".join(members) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(format_json, value)) + "]"
    if isinstance(value, JsonLiteral | Decimal):
        return format_scalar(value) or "null"
    return json.dumps(value, ensure_ascii=False, default=format_scalar)
