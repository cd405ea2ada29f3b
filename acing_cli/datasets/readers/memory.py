"""Read rows that are Python dicts, by the same rules as JSON objects."""

from collections.abc import Mapping, Sequence
from typing import Any

from acing_cli.datasets.readers.json_records import select_cells
from acing_cli.datasets.readers.table import Table, collect_rows


def build_table(source: str, records: Sequence[Mapping[Any, Any]], names: Sequence[str]) -> Table:
    """Return the columns `names` of `records`. `source` names the list in error messages."""
    items = (
        (number, tuple((str(key), _convert_to_json(v)) for key, v in record.items()), record)
        for number, record in enumerate(records, 1)
    )
    return collect_rows(source, names, select_cells(source, names, items), dict)


def _convert_to_json(value: Any) -> Any:
    """Return tuples, sets and NumPy values as the lists and scalars that JSON would hold."""
    if isinstance(value, Mapping):
        return {key: _convert_to_json(item) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        return sorted(map(_convert_to_json, value), key=str)
    if isinstance(value, list | tuple):
        return list(map(_convert_to_json, value))
    if hasattr(value, "tolist"):
        converted = value.tolist()
        return _convert_to_json(converted) if isinstance(converted, list) else converted
    # pandas.NA has no truth value, so it cannot be compared with itself as NaN is.
    return None if type(value).__name__ == "NAType" else value
