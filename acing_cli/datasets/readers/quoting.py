"""Detect quoting mistakes that leave a file valid as CSV but change its rows."""

import re

from acing_cli.datasets.readers.errors import FileError
from acing_cli.datasets.readers.header import Header
from acing_cli.datasets.readers.table import Table

_DIGIT_GROUPS = re.compile(r"\d,\d")
_MAX_RECORDED_ROWS = 1000


class QuotingValidator:
    """Records suspicious rows during the read, and validates them against the whole table."""

    def __init__(self, header: Header, separator: str) -> None:
        self._header = header
        self._separator = separator
        self._merged_rows: dict[int, list[list[str]]] = {}
        self._overlong_row_count = 0
        self._first_shifted_row: int | None = None

    def record_multiline_row(self, row_number: int, fields: list[str]) -> None:
        """Record a row whose lines each look like a row, as happens between two stray quotes."""
        if len(self._merged_rows) >= _MAX_RECORDED_ROWS:
            return
        lines = self._separator.join(fields).split("\n")
        rows = [line.split(self._separator) for line in lines if line.strip()]
        are_whole_rows = len(rows) > 1 and all(len(row) == len(fields) > 1 for row in rows)
        # The comma of "1,200" would look like a separator before a numeric answer.
        if are_whole_rows and not any(map(_DIGIT_GROUPS.search, fields)):
            self._merged_rows[row_number] = rows

    def record_overlong_row(self, row_number: int, fields: list[str]) -> None:
        """Record a row in which an unquoted separator may have shifted an empty last cell."""
        self._overlong_row_count += 1
        last_index = self._header.width - 1
        if last_index not in self._header.indices and fields[last_index].strip():
            self._first_shifted_row = self._first_shifted_row or row_number

    def validate_table(self, table: Table) -> None:
        """Raise `FileError` if a recorded row is a quoting mistake."""
        header = self._header
        # If every row is overlong, the writer ends each row with a separator.
        if self._first_shifted_row and self._overlong_row_count < len(table.row_numbers):
            problem = (
                "the row has more fields than the header; quote any cell that contains "
                f"{self._separator!r}, or remove the one at the end."
            )
            raise FileError(header.path, problem, self._first_shifted_row)
        if not self._merged_rows:
            return
        for name, index in zip(header.names, header.indices, strict=True):
            known_values = set(table.columns[name]) - {""}
            for row_number, rows in self._merged_rows.items():
                if all(row[index].strip() in known_values for row in rows):
                    problem = (
                        f"a quote joins {len(rows)} lines that each look like a row; close the "
                        "quote, or use JSON Lines if they are meant as one cell."
                    )
                    raise FileError(header.path, problem, row_number)
