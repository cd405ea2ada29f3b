"""A run's append-only record, one JSON object a line. docs/formats.md describes the format."""

import json
import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, get_args

from filelock import FileLock, Timeout

from acing_cli.core.errors import AcingError
from acing_cli.core.files import create_private_directory, get_private_file_mode
from acing_cli.storage.file_digests import find_changed_file
from acing_cli.storage.records import DecodeRecord, FilesRecord, Record, ReplyRecord, RunRecord

FORMAT = 1
JOURNAL_NAME = "journal.jsonl"

_REQUIRED_KEYS = {
    get_args(record_type.__annotations__["kind"])[0]: record_type.__required_keys__
    for record_type in get_args(Record)
}


@dataclass
class _Contents:
    records: list[Record] = field(default_factory=list)
    size: int = 0  # bytes to keep: all but a torn last line
    trailing_damage: int = 0  # unreadable bytes after the last readable `reserve` record
    is_terminated: bool = True  # whether the kept bytes end with a newline


class Journal:
    """An open journal. `append_record` may be called from any thread.

    Attributes:
        directory: The run's output directory.
        records: The readable records that the file held when it was opened.
        trailing_damage: The number of unreadable bytes after the last `reserve` record.
    """

    def __init__(self, path: Path, identity: dict[str, Any]) -> None:
        """Create the journal at `path`, or open one that a run with this `identity` began."""
        contents = _read_contents(path)
        if contents.records and not _is_same_run(contents.records, identity, path.parent):
            contents = _Contents()
        self.directory = path.parent
        self.records = contents.records
        self.trailing_damage = contents.trailing_damage
        self._lock = threading.Lock()
        self._write_error: OSError | None = None
        mode = get_private_file_mode(path.parent)
        self._file = os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, mode), "ab", 0)
        with suppress(OSError):  # an existing file may belong to another member of the group
            path.chmod(mode)
        self._file.truncate(contents.size)
        if not contents.is_terminated:
            self._write_line(b"\n")
        if not self.records:
            self.append_record(RunRecord(kind="run", format=FORMAT, identity=identity))

    @property
    def has_progress(self) -> bool:
        """Whether the journal held any reply, decode or batch when it was opened."""
        return _has_progress(self.records)

    def get_decodes(self, task_index: int) -> dict[int, DecodeRecord]:
        """Return the recorded decodes of one task, by step."""
        return {
            record["step"]: record
            for record in self.records
            if record["kind"] == "decode" and record["task"] == task_index
        }

    def get_replies(self) -> list[ReplyRecord]:
        """Return the recorded replies, but for those that were discarded."""
        return _select_replies(self.records)

    def get_records(self, kind: str) -> list[Any]:
        """Return the records of one `kind` that the journal held when it was opened."""
        return [record for record in self.records if record["kind"] == kind]

    def append_record(self, record: Record) -> None:
        """Write one record. It survives the process at once, and a power cut after `sync`."""
        self._write_line(json.dumps(record).encode() + b"\n")

    def record_input_files(self, digests: dict[str, str]) -> None:
        """Journal the `digests` of data files by path, so that a later change is detected."""
        if digests.items() - self._get_file_digests().items() and not self._write_error:
            self.append_record(FilesRecord(kind="files", digests=digests))

    def check_input_files(self) -> None:
        """Raise `AcingError` if a recorded data file has changed."""
        if path := find_changed_file(self._get_file_digests()):
            raise AcingError(
                f"The result in {self.directory} is stale: a Python function read {path}, which "
                "has changed. To run on the new data, give the function a new label: "
                'black_box.model=v2, or PythonProgram(function=..., model="v2") in Python.'
            )

    def sync(self) -> None:
        """Flush the written records to the disk."""
        os.fsync(self._file.fileno())

    def close(self) -> None:
        """Close the file once no record is being written."""
        with self._lock:
            self._file.close()

    def _get_file_digests(self) -> dict[str, str]:
        records: list[FilesRecord] = self.get_records("files")
        return {path: digest for record in records for path, digest in record["digests"].items()}

    def _write_line(self, line: bytes) -> None:
        with self._lock:
            if self._write_error:  # a record that followed a torn one would share its line
                raise self._write_error
            try:
                while line:
                    line = line[self._file.write(line) :]
            except OSError as error:
                self._write_error = error
                raise


@contextmanager
def open_journal(output_directory: Path, identity: dict[str, Any]) -> Iterator[Journal]:
    """Open the journal of `output_directory`, and lock every other process out of it."""
    create_private_directory(output_directory)
    lock = FileLock(output_directory / ".lock", mode=get_private_file_mode(output_directory))
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise AcingError(f"Another process is running in {output_directory}.") from None
    except (OSError, NotImplementedError) as error:
        raise AcingError(
            f"Cannot lock {lock.lock_file} ({getattr(error, 'strerror', None) or error}); "
            "set output_dir to a writable directory on a file system that supports locks."
        ) from None
    try:
        path = output_directory / JOURNAL_NAME
        outputs = (output_directory / name for name in ("result.json", "best_prompt.txt"))
        if not path.exists() and any(output.exists() for output in outputs):
            raise AcingError(
                f"{output_directory} holds a result but no journal; choose another output_dir."
            )
        journal = Journal(path, identity)
        try:
            if (output_directory / "result.json").exists():
                journal.check_input_files()
            yield journal
        finally:
            journal.close()
    finally:
        lock.release()


def read_identity(output_directory: Path) -> dict[str, Any] | None:
    """Return the identity in the journal of `output_directory`, or None if it has none."""
    try:
        with (output_directory / JOURNAL_NAME).open("rb") as file:
            header = _parse_record(file.readline().partition(b"\0")[0])
    except (FileNotFoundError, NotADirectoryError):
        return None
    return header["identity"] if header and header["kind"] == "run" else None


def read_replies(output_directory: Path) -> dict[str, dict[str, Any]]:
    """Return the reply records in the journal of `output_directory`, by request key."""
    records = _select_replies(_read_contents(output_directory / JOURNAL_NAME).records)
    return {record["key"]: record["reply"] for record in records}


def _select_replies(records: list[Record]) -> list[ReplyRecord]:
    replies: dict[str, ReplyRecord] = {}
    for record in records:
        if record["kind"] == "reply":
            replies.setdefault(record["key"], record)
        elif record["kind"] == "discard":
            for key in record["keys"]:
                replies.pop(key, None)
    return list(replies.values())


def _read_contents(path: Path) -> _Contents:
    """Read every intact record.

    After a crash, a file system can fill the blocks that it never wrote with NUL bytes. These
    also overwrite newlines, so a run of them separates records as a newline does.
    """
    contents = _Contents()
    if not path.exists():
        return contents
    with path.open("rb") as file:
        for line in file:
            is_terminated = line.endswith(b"\n")
            if not is_terminated and not (contents.records and b"\0" in line):
                break
            for fragment in re.split(rb"(\0+)", line) if b"\0" in line else [line]:
                _add_fragment(contents, fragment, path)
            contents.size += len(line)
            contents.is_terminated = is_terminated
    return contents


def _add_fragment(contents: _Contents, fragment: bytes, path: Path) -> None:
    record = _parse_record(fragment)
    if record and (record["kind"] == "run") == (not contents.records):
        contents.records.append(record)
        if record["kind"] == "reserve":
            contents.trailing_damage = 0
    elif contents.records:
        contents.trailing_damage += len(fragment)
    else:
        raise AcingError(
            f"{path} is damaged at line 1, which identifies the run; choose another output_dir. "
            "Replies that are in the cache will not be paid for again."
        )


def _parse_record(line: bytes) -> Record | None:
    try:
        record = json.loads(line)
        is_complete = record.keys() >= _REQUIRED_KEYS.get(record["kind"], frozenset())
    except (ValueError, KeyError, TypeError, AttributeError):
        return None
    return record if is_complete else None


def _is_same_run(records: list[Record], identity: dict[str, Any], directory: Path) -> bool:
    """Return False if `records` are only another run's failed start, which may be replaced."""
    header = records[0]
    assert header["kind"] == "run"
    if header["format"] > FORMAT:
        raise AcingError(
            f"{directory} was written by a later release of acing; upgrade to open it."
        )
    changed_keys = _find_changed_keys(header["identity"], json.loads(json.dumps(identity)))
    if changed_keys and _has_progress(records):
        raise AcingError(
            f"{directory} holds a run with other settings or data ({', '.join(changed_keys[:6])}). "
            "Choose another output_dir, or leave it unset; the cache reuses what was paid for."
        )
    return not changed_keys


def _has_progress(records: list[Record]) -> bool:
    return any(record["kind"] in ("reply", "decode", "batch") for record in records)


def _find_changed_keys(stored: Any, current: Any, prefix: str = "") -> list[str]:
    if not (isinstance(stored, dict) and isinstance(current, dict)):
        return [] if stored == current else [prefix.lstrip(".")]
    return [
        key
        for name in sorted(stored.keys() | current.keys())
        for key in _find_changed_keys(stored.get(name), current.get(name), f"{prefix}.{name}")
    ]
