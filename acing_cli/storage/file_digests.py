"""Digests of the data files that stored replies depend on."""

import hashlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path


def hash_files(paths: Iterable[Path]) -> dict[str, str]:
    """Return the SHA-256 of each readable regular file, by path."""
    return {str(path): digest for path in paths if (digest := _hash_file(path))}


def find_changed_file(digests: Mapping[str, str]) -> str | None:
    """Return the first path that has another digest now.

    A missing file is not a change, since it may be temporary or on another machine.
    """
    changed_paths = (
        path for path, digest in digests.items() if _hash_file(Path(path)) not in (digest, None)
    )
    return next(changed_paths, None)


def _hash_file(path: Path) -> str | None:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
    return None
