"""Read a sheet of an xlsx workbook."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from openpyxl.utils import get_column_letter
from python_calamine import (
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from acing_cli.core.errors import AcingError, suggest_name
from acing_cli.datasets.readers import errors, limits
from acing_cli.datasets.readers.errors import FileError
from acing_cli.datasets.readers.header import (
    Header,
    NumberedFields,
    build_header_error,
    find_header,
)
from acing_cli.datasets.readers.names import find_missing_names, normalize_name
from acing_cli.datasets.readers.table import Record, Row, Table, collect_rows
from acing_cli.datasets.readers.xlsx_display import AmbiguousCellError, format_cell
from acing_cli.datasets.readers.xlsx_markup import SheetMarkup, scan_sheet


@dataclass(frozen=True)
class _Sheet:
    cells: CalamineSheet
    markup: SheetMarkup

    def read_rows(self, max_rows: int | None = None) -> list[list[Any]]:
        return self.cells.to_python(skip_empty_area=False, nrows=max_rows, preserve_errors=True)

    def format_value(self, value: Any, row_number: int, column_index: int) -> str:
        if isinstance(value, float):
            value = self.markup.long_integers.get((row_number, column_index), value)
        return format_cell(value, self.markup.get_number_format(row_number, column_index))

    def format_row(self, values: Sequence[Any], row_number: int) -> list[str]:
        """Format every cell; an error or a cell with an ambiguous format keeps its raw value."""
        fields = [value.value if isinstance(value, CellError) else str(value) for value in values]
        for index, value in enumerate(values):
            if not isinstance(value, CellError):
                with suppress(AmbiguousCellError):
                    fields[index] = self.format_value(value, row_number, index)
        return fields


def read_xlsx(path: Path, names: Sequence[str], title: str | None) -> Table:
    """Read the columns `names` of the sheet `title`, or of the one visible sheet that has them."""
    try:
        with ZipFile(path) as archive:
            if sum(part.file_size for part in archive.infolist()) > limits.MAX_EXPANDED_BYTES:
                raise errors.build_expanded_size_error(path)
            with CalamineWorkbook.from_path(path) as workbook:
                sheet, header = _select_sheet(path, names, archive, workbook, title)
        rows = sheet.read_rows()
    except (AcingError, PermissionError):
        raise
    except Exception as error:  # the ZIP, XML and sheet parsers have no common error type
        raise errors.build_corrupt_file_error(path, "an xlsx workbook", error) from None

    def decode_record(row_number: int) -> Record:
        return header.build_record(sheet.format_row(rows[row_number - 1], row_number))

    _reject_uncalculated_cells(sheet, header)
    table = collect_rows(path, names, _iterate_rows(sheet, header, rows), decode_record)
    _reject_merged_cells(sheet, header, rows, set(table.row_numbers))
    if hidden_rows := sheet.markup.hidden_rows.intersection(table.row_numbers):
        note = (
            f"Hidden or filtered rows of {path.name}, which are included: {len(hidden_rows):,}. "
            f"The first is row {min(hidden_rows)}."
        )
        return replace(table, notes=[note])
    return table


def _select_sheet(
    path: Path,
    names: Sequence[str],
    archive: ZipFile,
    workbook: CalamineWorkbook,
    requested_title: str | None,
) -> tuple[_Sheet, Header]:
    worksheets = [s for s in workbook.sheets_metadata if s.typ == SheetTypeEnum.WorkSheet]
    if requested_title is None:
        titles = [s.name for s in worksheets if s.visible == SheetVisibleEnum.Visible]
    else:
        normalized_title = normalize_name(requested_title)
        titles = [s.name for s in worksheets if normalize_name(s.name) == normalized_title]
        if not titles:
            hint = suggest_name(requested_title, [s.name for s in worksheets])
            problem = f"task.sheet is '{requested_title}', but there is no such sheet. {hint}"
            raise FileError(path, problem)
    all_top_rows: list[NumberedFields] = []
    matches: list[tuple[_Sheet, list[NumberedFields]]] = []
    for title in titles:
        sheet = _load_sheet(path, archive, workbook, title)
        numbered_rows = enumerate(sheet.read_rows(limits.HEADER_SEARCH_ROWS), 1)
        top_rows = [(number, sheet.format_row(values, number)) for number, values in numbered_rows]
        all_top_rows += top_rows
        if any(not find_missing_names(names, fields) for _, fields in top_rows):
            matches.append((sheet, top_rows))
    if len(matches) > 1:
        listed = ", ".join(repr(sheet.cells.name) for sheet, _ in matches)
        raise FileError(path, f"sheets {listed} all have the columns; set task.sheet to one.")
    if matches and (header := find_header(path, names, matches[0][1])):
        return matches[0][0], header
    raise build_header_error(path, names, all_top_rows)


def _load_sheet(path: Path, archive: ZipFile, workbook: CalamineWorkbook, title: str) -> _Sheet:
    markup = scan_sheet(archive, title)
    if markup.row_count > limits.MAX_ROWS:
        raise errors.build_row_count_error(path)
    if markup.row_count * markup.column_count > limits.MAX_SHEET_CELLS:
        last_cell = f"{get_column_letter(markup.column_count)}{markup.row_count}"
        problem = (
            f"the sheet '{title}' extends to {last_cell}, over the limit of "
            f"{limits.MAX_SHEET_CELLS:,} cells; delete stray cells, or save it as CSV."
        )
        raise FileError(path, problem)
    return _Sheet(workbook.get_sheet_by_name(title, load_merged_cells=True), markup)


def _iterate_rows(sheet: _Sheet, header: Header, rows: list[list[Any]]) -> Iterator[Row]:
    columns = list(zip(header.names, header.indices, strict=True))
    for row_number, values in enumerate(rows[header.row_number :], header.row_number + 1):
        if not header.is_data_row(row_number, list(map(str, values))):
            continue
        cells = []
        for name, index in columns:
            if isinstance(value := values[index], CellError):
                raise errors.build_error_cell_error(header.path, value.value, row_number, name)
            try:
                cells.append(sheet.format_value(value, row_number, index))
            except AmbiguousCellError as error:
                raise FileError(header.path, str(error), row_number, name) from None
        yield row_number, cells, row_number


def _reject_uncalculated_cells(sheet: _Sheet, header: Header) -> None:
    names = dict(zip(header.indices, header.names, strict=True))
    for row_number, index in sorted(sheet.markup.uncalculated_cells):
        if row_number > header.row_number and index in names:
            problem = (
                "the formula has no saved result; open the workbook in a spreadsheet program, "
                "recalculate it and save it."
            )
            raise FileError(header.path, problem, row_number, names[index])


def _reject_merged_cells(
    sheet: _Sheet, header: Header, rows: list[list[Any]], data_row_numbers: set[int]
) -> None:
    """A merged range stores its value in one cell, but a spreadsheet shows it in all."""
    for (top, left), (bottom, right) in sheet.cells.merged_cell_ranges:
        for name, index in zip(header.names, header.indices, strict=True):
            row_numbers = range(top + 1, min(bottom + 1, len(rows)) + 1)
            for row_number in row_numbers if left <= index <= right else ():
                if row_number in data_row_numbers and rows[row_number - 1][index] == "":
                    first_cell = f"{get_column_letter(left + 1)}{top + 1}"
                    last_cell = f"{get_column_letter(right + 1)}{bottom + 1}"
                    problem = (
                        f"the cells {first_cell}:{last_cell} are merged; unmerge them and fill "
                        "in each."
                    )
                    raise FileError(header.path, problem, row_number, name)
