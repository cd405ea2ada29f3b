"""Errors that several formats share. Each names the file and, if known, the row and column."""

from collections.abc import Iterable
from pathlib import Path

from acing_cli.core.errors import AcingError, suggest_name
from acing_cli.datasets.readers import limits

MAX_SUGGESTED_NAMES = 200
MAX_SUGGESTED_NAME_CHARACTERS = 60


class FileError(AcingError):
    """A file of examples cannot be used. `path` may also be the name of a list in memory."""

    def __init__(
        self, path: Path | str, problem: str = "", row: int | None = None, column: str = ""
    ) -> None:
        location = str(path)
        if row is not None:
            location += f", row {row}"
        if column:
            location += f", column '{column}'"
        # Without `problem`, `path` is a whole message, as when the error is unpickled.
        message = f"{location}: {problem}" if problem else location
        # A quoted name can hold undecodable bytes, which a terminal would fail to print.
        super().__init__(message.encode(errors="backslashreplace").decode())


class MissingColumnError(FileError):
    """A requested column is absent; `present_names` has every name that could be a column."""

    present_names: list[str]


def build_missing_column_error(
    path: Path | str, name: str, present_names: Iterable[str], advice: str = ""
) -> MissingColumnError:
    """Return the error for the absent column `name`, with the nearest present name."""
    names = [other.strip() for other in present_names if other.strip()]
    # Bounded, because a file without a header offers its data as names.
    offered = [other[:MAX_SUGGESTED_NAME_CHARACTERS] for other in names[:MAX_SUGGESTED_NAMES]]
    hint = suggest_name(name, offered) if names else "It has no named columns."
    error = MissingColumnError(path, f"there is no column '{name}'. {hint} {advice}".rstrip())
    error.present_names = names
    return error


def build_encoding_error(path: Path | str, row: int | None = None, column: str = "") -> FileError:
    """Return the error for bytes that are invalid in `task.encoding`."""
    problem = (
        "the text is not in the expected encoding; save the file as UTF-8 or set task.encoding "
        "(such as cp1252 or utf-16)."
    )
    return FileError(path, problem, row, column)


def build_corrupt_file_error(path: Path, format_name: str, error: Exception) -> FileError:
    """Return the error for a file that its format's library cannot parse."""
    reason = " ".join(str(error).split())[:200]
    problem = f"it cannot be read as {format_name} ({reason}); export it again, without a password."
    return FileError(path, problem)


def build_error_cell_error(path: Path, value: str, row: int, column: str) -> FileError:
    """Return the error for a spreadsheet error value, such as #N/A."""
    return FileError(path, f"the cell holds the error {value}; correct or clear it.", row, column)


def build_row_length_error(path: Path | str, row: int) -> FileError:
    """Return the error for a row over `MAX_ROW_CHARACTERS`."""
    problem = f"the row is over the limit of {limits.MAX_ROW_CHARACTERS:,} characters; shorten it."
    return FileError(path, problem, row)


def build_size_error(path: Path | str, limit: str) -> FileError:
    """Return the error for a file over `limit`, which includes its unit."""
    return FileError(path, f"it is over the limit of {limit}; use a sample of its rows.")


def build_row_count_error(path: Path | str) -> FileError:
    """Return the error for a file over `MAX_ROWS`."""
    return build_size_error(path, f"{limits.MAX_ROWS:,} rows")


def build_expanded_size_error(path: Path) -> FileError:
    """Return the error for a file over `MAX_EXPANDED_BYTES`."""
    return build_size_error(path, f"{limits.MAX_EXPANDED_BYTES:,} bytes once decompressed")
