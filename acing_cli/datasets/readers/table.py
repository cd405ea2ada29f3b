"""The result of reading a file, and the checks that rows of every format pass."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from acing_cli.datasets.readers import errors, limits
from acing_cli.datasets.readers.errors import FileError

Cell = str | tuple[str, ...]  # a list of scalars is a tuple; other nested values are JSON text
Record = dict[str, Any]  # every column of one row
# The row number, the requested cells, and a compact form of the whole row.
Row = tuple[int, Sequence[Cell], Any]


@dataclass(frozen=True)
class Table:
    """The requested columns of every row, and access to all columns of selected rows."""

    # The line on which a row starts in a text file, its row in a sheet, or its 1-based index
    # in a JSON array, a Parquet file or a list.
    row_numbers: Sequence[int]
    columns: dict[str, list[Cell]]
    read_records: Callable[[Sequence[int]], list[Record]]  # by index into `row_numbers`
    notes: list[str] = field(default_factory=list)


def collect_rows(
    path: Path | str,
    names: Sequence[str],
    rows: Iterable[Row],
    decode_record: Callable[[Any], Record],
) -> Table:
    """Build a table within the limits. `decode_record` expands a row's compact form on demand."""
    row_numbers: list[int] = []
    encoded_records: list[Any] = []
    cells: list[Cell] = []  # one flat list, since a list for each row costs time and memory
    for row_number, row, encoded_record in rows:
        row_numbers.append(row_number)
        encoded_records.append(encoded_record)
        cells.extend(row)
        if len(row_numbers) > limits.MAX_ROWS:
            raise errors.build_row_count_error(path)
        character_count = 0
        for cell in row:
            text = cell if isinstance(cell, str) else "".join(cell)
            character_count += len(text)
            if not text.isascii():
                check_unicode(path, text, row_number, names[row.index(cell)])
        if character_count > limits.MAX_ROW_CHARACTERS:
            raise errors.build_row_length_error(path, row_number)
    if not row_numbers:
        raise FileError(path, "it has no rows of data; add one row for each example.")

    def read_records(indices: Sequence[int]) -> list[Record]:
        return [decode_record(encoded_records[index]) for index in indices]

    columns = {name: cells[i :: len(names)] for i, name in enumerate(names)}
    return Table(row_numbers, columns, read_records)


def check_unicode(path: Path | str, text: str, row: int, column: str) -> None:
    """Raise `FileError` if `text` has undecodable bytes or a lone surrogate."""
    try:
        text.encode()
    except UnicodeEncodeError as error:
        code = ord(text[error.start])
        if 0xDC80 <= code <= 0xDCFF:  # where "surrogateescape" puts undecodable bytes
            raise errors.build_encoding_error(path, row, column) from None
        problem = f"\\u{code:04x} is half of a character (a lone surrogate); remove it."
        raise FileError(path, problem, row, column) from None
