"""Match requested column names to those in a file, ignoring case and spacing."""

import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path

from acing_cli.datasets.readers.errors import FileError


def normalize_name(name: str) -> str:
    """Return the form in which column and sheet names are compared."""
    return unicodedata.normalize("NFC", " ".join(name.split()).casefold())


def find_missing_names(names: Sequence[str], present_names: Iterable[str]) -> list[str]:
    """Return those of `names` that match none of `present_names`."""
    normalized_names = set(map(normalize_name, present_names))
    return [name for name in names if normalize_name(name) not in normalized_names]


def find_column_index(
    path: Path | str, name: str, present_names: Sequence[str], row: int | None = None
) -> int | None:
    """Return the index of `name`, or None. Case matters only if it tells two columns apart."""
    normalized = normalize_name(name)
    matches = [i for i, other in enumerate(present_names) if normalize_name(other) == normalized]
    matches = [i for i in matches if present_names[i].strip() == name.strip()] or matches
    if len(matches) > 1:
        numbers = " and ".join(str(i + 1) for i in matches)
        raise FileError(path, f"the name is at positions {numbers}; rename all but one.", row, name)
    return matches[0] if matches else None
