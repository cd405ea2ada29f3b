"""Open a text file, and read it in lines of bounded length."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TextIO

from acing_cli.core.errors import AcingError
from acing_cli.datasets.readers import errors, limits

BYTE_ORDER_MARK = "\ufeff"
_UNDECODED = re.compile("[\0\udc80-\udcff]")


def open_text(path: Path, encoding: str) -> TextIO:
    """Open `path`. Invalid bytes become surrogates, so that an error can name their cell."""
    try:
        return path.open(encoding=encoding, errors="surrogateescape")
    except LookupError:
        raise AcingError(
            f"task.encoding '{encoding}' is not an encoding; use one such as utf-8 or cp1252."
        ) from None


def read_lines(path: Path, file: TextIO) -> Iterator[str]:
    """Yield the lines of `file`, and raise at one over `MAX_ROW_CHARACTERS`."""
    max_length = limits.MAX_ROW_CHARACTERS + 1  # with its line break
    for line_number, line in enumerate(iter(partial(file.readline, max_length + 1), ""), 1):
        if len(line) > max_length:
            raise errors.build_row_length_error(path, line_number)
        # Concatenated files have a byte-order mark at the start of each part.
        yield line.lstrip(BYTE_ORDER_MARK)


def has_undecoded_bytes(text: str) -> bool:
    """Return whether `text` has invalid bytes or NULs, which indicate a wrong encoding."""
    return _UNDECODED.search(text) is not None
