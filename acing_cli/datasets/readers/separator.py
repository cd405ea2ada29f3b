"""Find the separator of a delimited file: the one under which its header appears."""

import csv
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from acing_cli.core.errors import AcingError
from acing_cli.datasets.readers.errors import FileError, build_encoding_error
from acing_cli.datasets.readers.header import (
    Header,
    NumberedFields,
    build_header_error,
    find_header,
)
from acing_cli.datasets.readers.text_file import has_undecoded_bytes

_COMMON_SEPARATORS = ",;\t|"
_TAB_SPELLINGS = ("\\t", "tab")  # a real tab is hard to type in a shell
_EXCEL_DIRECTIVE = re.compile(r'"?sep=([^"\n])', re.IGNORECASE)


def create_csv_reader(lines: Iterable[str], separator: str, *, strict: bool) -> Any:
    """Return a csv reader, whose type the standard library does not export."""
    return csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ", strict=strict)


def find_separator(
    path: Path, names: Sequence[str], lines: Sequence[str], configured: str | None
) -> tuple[str, Header, int]:
    """Return the separator, the header, and the number of lines up to the header's end."""
    top_rows = {
        separator: _parse_top_rows(lines, separator)
        for separator in _get_candidate_separators(path, lines, configured)
    }
    headers = {
        separator: header
        for separator, rows in top_rows.items()
        if (header := find_header(path, names, rows))
    }
    if not headers:
        for line_number, line in enumerate(lines[:5], 1):
            if has_undecoded_bytes(line):
                raise build_encoding_error(path, line_number)
        all_rows = sorted((row for rows in top_rows.values() for row in rows), key=lambda r: r[0])
        advice = "If the columns are not split, set task.separator."
        raise build_header_error(path, names, all_rows, advice)
    separator, header = min(headers.items(), key=lambda item: (item[1].row_number, -item[1].width))
    if sum(h.row_number == header.row_number and h.width > 1 for h in headers.values()) > 1:
        problem = "the header fits more than one separator; set task.separator."
        raise FileError(path, problem, header.row_number)
    return separator, header, header.row_number + "".join(header.fields).count("\n")


def _get_candidate_separators(path: Path, lines: Sequence[str], configured: str | None) -> str:
    if configured is not None:
        if configured.lower() in _TAB_SPELLINGS:
            return "\t"
        if len(configured) != 1 or configured in '"\r\n':
            raise AcingError(
                f"task.separator is {configured!r}; use one character such as ';', or the word tab."
            )
        return configured
    if lines and (directive := _EXCEL_DIRECTIVE.match(lines[0])):
        return directive[1]
    # The order matters only for a file of one column, where every separator fits.
    return _COMMON_SEPARATORS if path.suffix.lower() == ".csv" else "\t" + _COMMON_SEPARATORS


def _parse_top_rows(lines: Sequence[str], separator: str) -> list[NumberedFields]:
    reader = create_csv_reader(lines, separator, strict=False)
    rows = []
    row_number = 1
    with suppress(csv.Error):  # the full read reports it, if this is the separator
        for fields in reader:
            rows.append((row_number, fields))
            row_number = reader.line_num + 1
    return rows
