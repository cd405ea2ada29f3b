"""Find the header of a delimited file or a sheet, and check the rows below it."""

from collections.abc import Sequence
from pathlib import Path

from acing_cli.datasets.readers.errors import FileError, build_missing_column_error
from acing_cli.datasets.readers.names import find_column_index, find_missing_names, normalize_name
from acing_cli.datasets.readers.table import Record

NumberedFields = tuple[int, list[str]]


class Header:
    """A header row, with the index of each requested column in `indices`."""

    def __init__(
        self, path: Path, names: Sequence[str], row_number: int, fields: list[str]
    ) -> None:
        self.path = path
        self.names = names
        self.row_number = row_number
        self.fields = fields
        self.width = max(i for i, field in enumerate(fields, 1) if field.strip())
        found_indices = [find_column_index(path, name, fields, row_number) for name in names]
        self.indices = [index for index in found_indices if index is not None]
        self._spellings = {text.strip().casefold() for text in [*fields, *names]} - {""}

    def is_data_row(self, row_number: int, fields: list[str]) -> bool:
        """Return False for an empty row or a repeated header; raise if the row does not fit."""
        if len(fields) != self.width:
            if not any(map(str.strip, fields)):
                return False
            self._check_width(row_number, fields)
        first_field = fields[self.indices[0]].strip()
        if not first_field:
            return any(map(str.strip, fields))
        if first_field.casefold() not in self._spellings:
            return True
        return not self._is_repeated_header(row_number, fields)

    def build_record(self, fields: Sequence[str]) -> Record:
        """Return a row's named columns. A requested column is spelled as it was requested."""
        requested_names = dict(zip(self.indices, self.names, strict=True))
        names = (requested_names.get(i, name.strip()) for i, name in enumerate(self.fields))
        return {name: field.strip() for name, field in zip(names, fields, strict=False) if name}

    def _check_width(self, row_number: int, fields: list[str]) -> None:
        if len(fields) < self.width:
            problem = (
                f"the row stops after {len(fields)} of the header's {self.width} fields; add "
                "the rest, quote any cell with a line break, or delete the row."
            )
            raise FileError(self.path, problem, row_number, self.fields[len(fields)].strip())
        for index in range(self.width, len(fields)):
            if value := fields[index].strip():
                problem = (
                    f"column {index + 1} holds {value[:40]!r} but has no header; name that "
                    "column or empty it. In a text file, quote a cell that holds a separator."
                )
                raise FileError(self.path, problem, row_number)

    def _is_repeated_header(self, row_number: int, fields: list[str]) -> bool:
        pairs = zip(fields, self.fields, strict=False)
        if all(normalize_name(field) == normalize_name(name) for field, name in pairs):
            return True
        if len(self.names) == 1 or find_missing_names(self.names, fields):
            return False  # a data row whose value equals a column name
        problem = (
            f"this second header differs from the one in row {self.row_number}; give all rows "
            "the same columns in the same order."
        )
        raise FileError(self.path, problem, row_number)


def find_header(
    path: Path, names: Sequence[str], top_rows: Sequence[NumberedFields]
) -> Header | None:
    """Return the first row that holds every name. Rows above it are titles."""
    for row_number, fields in top_rows:
        if not find_missing_names(names, fields):
            return Header(path, names, row_number, fields)
    return None


def build_header_error(
    path: Path, names: Sequence[str], top_rows: Sequence[NumberedFields], advice: str = ""
) -> FileError:
    """Return the error for a missing header, with suggestions from the likeliest row."""
    rows = [[text for text in fields if text.strip()] for _, fields in top_rows]
    if not any(rows):
        return FileError(path, "it is empty; add a header and one row for each example.")
    likeliest_row = min(
        filter(None, rows), key=lambda row: (len(find_missing_names(names, row)), len(row) < 2)
    )
    missing_names = find_missing_names(names, likeliest_row)
    is_unsplit = len(likeliest_row) == 1 and len(missing_names) == len(names)
    error = build_missing_column_error(
        path, missing_names[0], likeliest_row, advice if is_unsplit else ""
    )
    error.present_names = [text for row in rows for text in row]
    return error
