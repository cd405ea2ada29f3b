"""Check a file of examples and pass it to the reader for its format."""

from collections.abc import Sequence
from pathlib import Path

from acing_cli.core.errors import AcingError, suggest_name
from acing_cli.datasets.readers import errors, limits
from acing_cli.datasets.readers.delimited import read_delimited
from acing_cli.datasets.readers.errors import FileError
from acing_cli.datasets.readers.json_records import read_json
from acing_cli.datasets.readers.table import Table

DELIMITED_EXTENSIONS = (".csv", ".tsv", ".tab", ".txt")
EXTENSIONS = (*DELIMITED_EXTENSIONS, ".json", ".jsonl", ".ndjson", ".parquet", ".xlsx")


def read_table(
    path: Path,
    columns: Sequence[str],
    *,
    sheet: str | None = None,
    separator: str | None = None,
    encoding: str = "utf-8-sig",
) -> Table:
    """Return the named columns as text, or raise `AcingError` with the file, row and column.

    The extension selects the format. An option that does not apply to the format is ignored.
    """
    names = list(dict.fromkeys(columns))
    if not names or not all(name.strip() for name in names):
        raise AcingError(f"Name each column to read from {path}; a name cannot be empty.")
    try:
        _check_file(path)
        extension = path.suffix.lower()
        # These readers' libraries are slow to import, so they are imported on demand.
        if extension == ".parquet":
            from acing_cli.datasets.readers.parquet import read_parquet

            return read_parquet(path, names)
        if extension == ".xlsx":
            from acing_cli.datasets.readers.xlsx import read_xlsx

            return read_xlsx(path, names, sheet)
        if extension in DELIMITED_EXTENSIONS:
            return read_delimited(path, names, separator, encoding)
        return read_json(path, names, encoding, is_lines=extension != ".json")
    except UnicodeError:  # from encodings such as UTF-16, whose invalid bytes cannot be escaped
        raise errors.build_encoding_error(path) from None
    except OSError as error:
        raise FileError(path, f"it cannot be opened ({error.strerror}).") from None


def _check_file(path: Path) -> None:
    if not path.exists():
        names = [p.name for p in path.parent.glob("*") if p.suffix.lower() in EXTENSIONS]
        hint = suggest_name(path.name, names) if names else f"Check the path {path.absolute()}."
        raise FileError(path, f"there is no such file. {hint}")
    if not path.is_file():
        kind = "a directory" if path.is_dir() else "not a regular file"
        raise FileError(path, f"this is {kind}; name one file of examples.")
    if path.suffix.lower() not in EXTENSIONS:
        problem = f"its extension is not known; save it as one of {', '.join(EXTENSIONS)}."
        raise FileError(path, problem)
    size = path.stat().st_size
    if size == 0:
        raise FileError(path, "it is empty; add one row for each example.")
    if size > limits.MAX_FILE_BYTES:
        raise errors.build_size_error(path, f"{limits.MAX_FILE_BYTES:,} bytes")
