"""Read named columns of a CSV, TSV, JSON, JSON Lines, Parquet or xlsx file as text."""

from acing_cli.datasets.readers.errors import FileError, MissingColumnError
from acing_cli.datasets.readers.memory import build_table
from acing_cli.datasets.readers.read import read_table
from acing_cli.datasets.readers.table import Cell, Record, Table
from acing_cli.datasets.readers.values import format_json

__all__ = [
    "Cell",
    "FileError",
    "MissingColumnError",
    "Record",
    "Table",
    "build_table",
    "format_json",
    "read_table",
]
