"""Replies and decodes shared between runs: one small file each, so no locks are needed."""

import io
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from acing_cli.core.files import get_private_file_mode, write_atomically


class Cache:
    """A key-value store in `directory`. If that is None, it stores nothing and always misses."""

    def __init__(self, directory: Path | None) -> None:
        self._directory = directory / "v1" if directory else None

    def check_writable(self) -> None:
        """Raise `OSError` now if nothing can be stored, and make existing entries private."""
        if not self._directory:
            return
        write_atomically(self._directory / "writable", b"")
        if not get_private_file_mode(self._directory) & 0o070:
            with suppress(OSError):  # it may belong to another user
                self._directory.chmod(0o700)

    def get_value(self, key: str) -> Any:
        """Return the JSON value stored under `key`, or None."""
        if not self._directory:
            return None
        try:
            return json.loads(_get_path(self._directory, key, "json").read_bytes())
        except (FileNotFoundError, PermissionError, ValueError):  # a power cut can empty a file
            return None

    def put_value(self, key: str, value: Any) -> None:
        """Store a JSON value under `key`, replacing any other."""
        if self._directory:
            write_atomically(_get_path(self._directory, key, "json"), json.dumps(value).encode())

    def get_array(self, key: str) -> np.ndarray | None:
        """Return the array stored under `key`, or None."""
        try:
            return np.load(_get_path(self._directory, key, "npy")) if self._directory else None
        except (FileNotFoundError, PermissionError, EOFError, ValueError):
            return None

    def put_array(self, key: str, array: np.ndarray) -> None:
        """Store an array under `key`, replacing any other."""
        if self._directory:
            content = io.BytesIO()
            np.save(content, array)
            write_atomically(_get_path(self._directory, key, "npy"), content.getvalue())

    def with_fallback(self, directory: Path) -> "Cache":
        """Return this cache or, if it is turned off, one in `directory`."""
        return self if self._directory else Cache(directory)


def _get_path(directory: Path, key: str, suffix: str) -> Path:
    return directory / f"{key[:2]}/{key[2:]}.{suffix}"
