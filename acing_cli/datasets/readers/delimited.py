"""Read CSV and other delimited text."""

import csv
import marshal
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

from acing_cli.datasets.readers import limits
from acing_cli.datasets.readers.errors import FileError, build_error_cell_error
from acing_cli.datasets.readers.header import Header
from acing_cli.datasets.readers.quoting import QuotingValidator
from acing_cli.datasets.readers.separator import create_csv_reader, find_separator
from acing_cli.datasets.readers.table import Record, Row, Table, collect_rows
from acing_cli.datasets.readers.text_file import open_text, read_lines

# What Excel, Google Sheets and LibreOffice export for a formula that failed.
_SPREADSHEET_ERRORS = frozenset(
    [
        *("#N/A", "#REF!", "#VALUE!", "#DIV/0!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!"),
        *("#FIELD!", "#BLOCKED!", "#CONNECT!", "#BUSY!", "#UNKNOWN!", "#GETTING_DATA", "#ERROR!"),
        *("#NV", "#BEZUG!", "#WERT!", "#ZAHL!"),  # German
        *("#VALEUR!", "#NOM?", "#NOMBRE!"),  # French
        *("#N/D", "#¡REF!", "#¡VALOR!", "#¡DIV/0!", "#¿NOMBRE?", "#¡NUM!"),  # Spanish
        *("#VALOR!", "#NOME?", "#NÚM!", "#RIF!", "#VALORE!"),  # Portuguese and Italian
        *("#N/B", "#VERW!", "#WAARDE!", "#NAAM?", "#DEEL/0!"),  # Dutch
        *("#Н/Д", "#ССЫЛКА!", "#ЗНАЧ!", "#ИМЯ?", "#ДЕЛ/0!"),  # Russian
        *(f"Err:{code}" for code in range(501, 541)),
    ]
)


def read_delimited(path: Path, names: Sequence[str], separator: str | None, encoding: str) -> Table:
    """Read the columns `names`. Without `separator`, it is found from the header."""
    previous_limit = csv.field_size_limit(limits.MAX_ROW_CHARACTERS)  # shared by the process
    try:
        with open_text(path, encoding) as file:
            lines = read_lines(path, file)
            top_lines = list(islice(lines, limits.HEADER_SEARCH_ROWS))
            separator, header, line_offset = find_separator(path, names, top_lines, separator)
            validator = QuotingValidator(header, separator)
            data_lines = chain(top_lines[line_offset:], lines)
            rows = _parse_rows(header, data_lines, line_offset, separator, validator)

            def decode_record(encoded_fields: bytes) -> Record:
                return header.build_record(marshal.loads(encoded_fields))

            table = collect_rows(path, names, rows, decode_record)
    finally:
        csv.field_size_limit(previous_limit)
    validator.validate_table(table)
    _reject_error_cells(path, table)
    return table


def _parse_rows(
    header: Header,
    lines: Iterable[str],
    line_offset: int,
    separator: str,
    validator: QuotingValidator,
) -> Iterator[Row]:
    reader = create_csv_reader(lines, separator, strict=True)
    indices = header.indices
    row_number = line_offset + 1
    try:
        for fields in reader:
            last_line_number = line_offset + reader.line_num
            if header.is_data_row(row_number, fields):
                if last_line_number > row_number:
                    validator.record_multiline_row(row_number, fields)
                if len(fields) > len(header.fields):
                    validator.record_overlong_row(row_number, fields)
                # One bytes object takes far less memory than a string for each field.
                yield row_number, [fields[i].strip() for i in indices], marshal.dumps(fields)
            row_number = last_line_number + 1
    except csv.Error as error:
        if "field limit" in str(error):
            problem = (
                f"a cell runs past the limit of {limits.MAX_ROW_CHARACTERS:,} characters; close "
                "its quote or shorten it."
            )
        else:
            problem = (
                "a cell opens with a quote that does not close at the cell's end; wrap the whole "
                'cell in quotes and double each quote inside it ("").'
            )
        raise FileError(header.path, problem, row_number) from None


def _reject_error_cells(path: Path, table: Table) -> None:
    for name, cells in table.columns.items():
        if error_values := _SPREADSHEET_ERRORS.intersection(cells):
            index = min(map(cells.index, error_values))
            raise build_error_cell_error(path, str(cells[index]), table.row_numbers[index], name)
