"""Read from a sheet's XML what calamine does not report.

That is number formats, formulas without a result, integers beyond a float's precision, and hidden
rows. Regular expressions skip all other cells, which is many times faster than an XML parser.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from xml.etree import ElementTree
from zipfile import ZipFile

from openpyxl.styles.numbers import BUILTIN_FORMATS
from openpyxl.utils import column_index_from_string, get_column_letter

from acing_cli.datasets.readers.xlsx_display import GENERAL_FORMAT, is_general_format

_CHUNK_BYTES = 1 << 22
_NAMESPACE_PREFIX = re.compile(r"<(\w+:)worksheet\b")
_REFERENCE = r"""\br=["']([A-Z]+)(\d+)["']"""
_ROW_OR_CELL = re.compile(r"<(row|c)(?=[\s/>])([^>]*)")
_WITHOUT_REFERENCE = re.compile(r"<c(?! r=)(?=[\s/>])(?![^>]*\br=)")
_HIDDEN_ROW = re.compile(r"""<row\s(?=[^>]*\bhidden=["'](?:1|true))[^>]*?\br=["'](\d+)""")
_FORMULA_CELL = re.compile(rf"<c\s(?=[^>]*?{_REFERENCE})([^>]*)>\s*<f[\s/>](.*?)</c>", re.DOTALL)
_LONG_INTEGER = re.compile(r"<v>(-?\d{16,300})</v>")
_VALUE = re.compile(r"<v(?:\s[^>/]*)?>([^<]+)")
_CELL_REFERENCE = re.compile(_REFERENCE)
_FAR_COLUMN = re.compile(r""" r=["']([A-Z]{2,3})\d+["'][^>/]*>""")

CellIndex = tuple[int, int]  # the row number and the 0-based column index


@dataclass
class SheetMarkup:
    """The result of `scan_sheet`."""

    default_format: str = GENERAL_FORMAT
    # By column index, then by row number; only for cells that differ from the default.
    number_formats: dict[int, dict[int, str]] = field(default_factory=lambda: defaultdict(dict))
    long_integers: dict[CellIndex, int] = field(default_factory=dict)
    uncalculated_cells: set[CellIndex] = field(default_factory=set)
    hidden_rows: set[int] = field(default_factory=set)
    row_count: int = 0  # up to the last cell with a value
    column_count: int = 26  # likewise, but never fewer than those with one-letter names

    def get_number_format(self, row_number: int, column_index: int) -> str:
        """Return the format code of a cell, such as "0.00"."""
        return self.number_formats[column_index].get(row_number, self.default_format)


def scan_sheet(archive: ZipFile, title: str) -> SheetMarkup:
    """Scan the sheet `title` of the workbook in `archive`."""
    workbook_part = _find_related_part(archive, "", "officeDocument")
    workbook = ElementTree.fromstring(archive.read(workbook_part))
    sheet = next(node for node in workbook.iterfind(".//{*}sheet") if node.get("name") == title)
    sheet_id = next(value for key, value in sheet.attrib.items() if key.endswith("}id"))
    # XlsxWriter, and so pandas, stores 0 for every formula and asks Excel to recalculate.
    is_zero_placeholder = workbook.find("{*}calcPr[@fullCalcOnLoad='1']") is not None
    formats = _read_number_formats(archive, _find_related_part(archive, workbook_part, "styles"))
    markup = SheetMarkup(formats[0] if formats else GENERAL_FORMAT)
    styles = "|".join(str(i) for i, code in enumerate(formats) if code != markup.default_format)
    formatted_cell = re.compile(rf"""<c\s(?=[^>]*\bs=["']({styles})["'])[^>]*?{_REFERENCE}""")
    for chunk in _iterate_chunks(archive, _find_related_part(archive, workbook_part, sheet_id)):
        for style, letters, row in formatted_cell.findall(chunk) if styles else ():
            markup.number_formats[_get_column_index(letters)][int(row)] = formats[int(style)]
        if "<f" in chunk:
            markup.uncalculated_cells.update(_find_uncalculated_cells(chunk, is_zero_placeholder))
        if "hidden=" in chunk:
            markup.hidden_rows.update(map(int, _HIDDEN_ROW.findall(chunk)))
        for match in _LONG_INTEGER.finditer(chunk):
            markup.long_integers[_find_enclosing_cell(chunk, match.start())] = int(match[1])
        if (last_value := max(chunk.rfind("<v>"), chunk.rfind("<is>"))) >= 0:
            markup.row_count = max(markup.row_count, _find_enclosing_cell(chunk, last_value)[0])
        far_columns = map(column_index_from_string, set(_FAR_COLUMN.findall(chunk)))
        markup.column_count = max([markup.column_count, *far_columns])
    return markup


def _find_related_part(archive: ZipFile, part: str, id_or_type: str) -> str:
    """Return the name of the part to which a relationship of `part` points, or ""."""
    directory, name = posixpath.split(part)
    relationships = archive.read(posixpath.join(directory, "_rels", f"{name}.rels"))
    for node in ElementTree.fromstring(relationships):
        if id_or_type in (node.get("Id"), node.get("Type", "").rpartition("/")[2]):
            return posixpath.normpath(posixpath.join(directory, node.attrib["Target"])).lstrip("/")
    return ""


def _read_number_formats(archive: ZipFile, styles_part: str) -> list[str]:
    """Return the format code of each cell style."""
    if not styles_part:
        return []
    styles = ElementTree.fromstring(archive.read(styles_part))
    codes = BUILTIN_FORMATS | {
        int(node.attrib["numFmtId"]): node.attrib["formatCode"]
        for node in styles.iterfind("{*}numFmts/{*}numFmt")
    }
    format_ids = [int(node.get("numFmtId", 0)) for node in styles.iterfind("{*}cellXfs/{*}xf")]
    formats = [codes.get(format_id, GENERAL_FORMAT) for format_id in format_ids]
    return [GENERAL_FORMAT if is_general_format(code) else code for code in formats]


def _iterate_chunks(archive: ZipFile, part: str) -> Iterator[str]:
    """Yield the XML in whole rows, without a namespace prefix, and with every cell's reference."""
    row_number = 0
    column_number = 0

    def add_reference(tag: re.Match[str]) -> str:
        """A writer may omit the reference of a row or cell that follows the previous one."""
        nonlocal row_number, column_number
        given = re.search(r"""\br=["']([A-Z]*)(\d+)""", tag[2])
        if tag[1] == "row":
            row_number = int(given[2]) if given else row_number + 1
            column_number = 0
            reference = str(row_number)
        else:
            column_number = column_index_from_string(given[1]) if given else column_number + 1
            reference = f"{get_column_letter(column_number)}{row_number}"
        return tag[0] if given else f'<{tag[1]} r="{reference}"{tag[2]}'

    with archive.open(part) as source:
        pending = source.read(_CHUNK_BYTES).decode("latin-1")  # the markup itself is ASCII
        prefix = match[1] if (match := _NAMESPACE_PREFIX.search(pending)) else ""
        while pending:
            following = source.read(max(_CHUNK_BYTES, len(pending))).decode("latin-1")
            head, row_end, tail = pending.rpartition(f"</{prefix}row>")
            chunk = head + row_end
            pending = tail + following if following else ""
            if prefix:
                chunk = chunk.replace(f"<{prefix}", "<").replace(f"</{prefix}", "</")
            if row_number or _WITHOUT_REFERENCE.search(chunk):
                chunk = _ROW_OR_CELL.sub(add_reference, chunk)
            yield chunk


def _find_uncalculated_cells(chunk: str, is_zero_placeholder: bool) -> Iterator[CellIndex]:
    for letters, row, attributes, content in _FORMULA_CELL.findall(chunk):
        if value := _VALUE.search(content):
            is_calculated = not (is_zero_placeholder and value[1] == "0")
        else:  # the type "str" without a value is a result that is the empty text
            is_calculated = bool(re.search(r"""\bt=["'](?:str|inlineStr)""", attributes))
        if not is_calculated:
            yield int(row), _get_column_index(letters)


def _find_enclosing_cell(chunk: str, offset: int) -> CellIndex:
    reference = _CELL_REFERENCE.search(chunk, chunk.rfind("<c", 0, offset))
    assert reference, "_iterate_chunks gives every cell a reference"
    return int(reference[2]), _get_column_index(reference[1])


def _get_column_index(letters: str) -> int:
    return column_index_from_string(letters) - 1
