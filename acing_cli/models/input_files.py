"""Tracking the data files that user code reads, through Python's audit events."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any

from acing_cli.core.source_files import is_library_path

MAX_INPUT_FILES = 10_000
_CODE_SUFFIXES = (".py", ".pyc")
_SYSTEM_DIRECTORIES = ("/dev", "/etc", "/proc", "/run", "/sys", "/usr", "/var/run")
_WRITE_FLAGS = os.O_WRONLY | os.O_RDWR

_active_tracker: ContextVar["InputFileTracker | None"] = ContextVar("tracker", default=None)


class InputFileTracker:
    """The files that were opened for reading, and never for writing, within `track_files`."""

    def __init__(self) -> None:
        self._read_paths: set[str] = set()
        self._written_paths: set[str] = set()

    @contextmanager
    def track_files(self) -> Iterator[None]:
        """Track the current thread, and the asyncio tasks that it starts."""
        _install_audit_hook()
        token = _active_tracker.set(self)
        try:
            yield
        finally:
            _active_tracker.reset(token)

    def record_open(self, path: str, flags: int) -> None:
        """Note that `path` is opened with the `flags` of `os.open`."""
        paths = self._written_paths if flags & _WRITE_FLAGS else self._read_paths
        if len(paths) < MAX_INPUT_FILES and not path.endswith(_CODE_SUFFIXES):
            paths.add(str(Path(path).absolute()))

    def merge(self, other: "InputFileTracker") -> None:
        """Add the paths that `other` has tracked."""
        self._read_paths |= other._read_paths
        self._written_paths |= other._written_paths

    def list_files(self) -> list[Path]:
        """Return the paths that may hold the user's data."""
        return list(
            filter(_is_data_path, map(Path, sorted(self._read_paths - self._written_paths)))
        )


def _is_data_path(path: Path) -> bool:
    """Hidden files and directories are excluded, since they hold credentials and caches."""
    if is_library_path(path):
        return False
    if path.is_relative_to(Path.cwd()):
        path = path.relative_to(Path.cwd())
    elif any(map(path.is_relative_to, _SYSTEM_DIRECTORIES)):
        return False
    return not any(part.startswith(".") and part != ".." for part in path.parts)


@cache
def _install_audit_hook() -> None:
    sys.addaudithook(_handle_audit_event)


def _handle_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and (tracker := _active_tracker.get()):
        path, _, flags = arguments
        with suppress(TypeError, OSError):  # a descriptor, or a deleted working directory
            tracker.record_open(os.fsdecode(path), flags)
