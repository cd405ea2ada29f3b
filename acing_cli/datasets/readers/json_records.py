"""Read JSON and JSON Lines, where every object names its own columns."""

import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from acing_cli.datasets.readers import errors
from acing_cli.datasets.readers.errors import FileError
from acing_cli.datasets.readers.json_items import iterate_document_items, iterate_line_items
from acing_cli.datasets.readers.names import find_column_index
from acing_cli.datasets.readers.table import Row, Table, collect_rows
from acing_cli.datasets.readers.text_file import has_undecoded_bytes, open_text
from acing_cli.datasets.readers.values import convert_to_cell

_MAX_CACHED_LAYOUTS = 1000


def read_json(path: Path, names: Sequence[str], encoding: str, *, is_lines: bool) -> Table:
    """Read the columns `names`. A key that an object lacks is an empty cell."""
    with open_text(path, encoding) as file:
        if is_lines:
            items = iterate_line_items(path, file)
        else:
            items = iterate_document_items(path, file, names)
        try:
            return collect_rows(path, names, select_cells(path, names, items), json.loads)
        except RecursionError:
            raise FileError(path, "a value is nested too deeply; flatten it.") from None


def select_cells(
    path: Path | str, names: Sequence[str], items: Iterable[tuple[int, object, object]]
) -> Iterator[Row]:
    """Yield the cells `names` of each non-empty object, which is a tuple of (key, value) pairs."""
    indices_by_keys: dict[tuple[str, ...], list[int | None]] = {}  # matching names is slow
    found_names: set[str] = set()
    for number, item, encoded_record in items:
        if not isinstance(item, tuple):
            if item is None:
                continue
            problem = 'this is not an object; write each example as {"column": "value", ...}.'
            raise FileError(path, problem, number)
        if not item:
            continue
        keys, values = zip(*item, strict=False)
        indices = indices_by_keys.get(keys)
        if indices is None:
            if has_undecoded_bytes("".join(keys)):
                raise errors.build_encoding_error(path, number)
            indices = [find_column_index(path, name, keys, number) for name in names]
            found_names.update(n for n, i in zip(names, indices, strict=True) if i is not None)
            if len(indices_by_keys) < _MAX_CACHED_LAYOUTS:
                indices_by_keys[keys] = indices
        cells = ["" if i is None else convert_to_cell(values[i]) for i in indices]
        if any(cells) or any(map(convert_to_cell, values)):
            yield number, cells, encoded_record
    for name in names:
        if indices_by_keys and name not in found_names:
            present_names = dict.fromkeys(key for keys in indices_by_keys for key in keys)
            raise errors.build_missing_column_error(path, name, present_names)
