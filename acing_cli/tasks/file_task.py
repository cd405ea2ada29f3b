"""The user's own examples, from a file."""

import hashlib
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from acing_cli.core.errors import AcingError
from acing_cli.core.settings import UserPath
from acing_cli.datasets.columns import TableRows
from acing_cli.datasets.download import DataSource
from acing_cli.datasets.readers import read_table
from acing_cli.tasks.base import Data, Protocol
from acing_cli.tasks.problem import Problem
from acing_cli.tasks.table_task import TableTask

_EXAMPLE_DIRECTORY = Path(__file__).parent / "example"


class FileTask(TableTask):
    """Examples from a CSV, JSON, Parquet or xlsx file, with an optional file of test rows."""

    # The examples themselves decide the result, not how they were stored.
    identity_excluded_fields = TableTask.identity_excluded_fields | {
        *("name", "path", "test_path", "sheet", "separator", "encoding")
    }

    name: str = "file"
    path: UserPath
    test_path: UserPath | None = None
    sheet: str | None = None
    separator: str | None = None
    encoding: str = "utf-8-sig"

    def read(self, seed: int, protocol: Protocol, source: DataSource) -> Data:
        """Read the files and split their rows."""
        if protocol.is_published:
            raise AcingError("protocol=published is for the papers' tasks; use protocol=sound.")
        return super().read(seed, protocol, source)

    def read_tables(self, is_test_only: bool) -> list[TableRows]:
        """Read `path` and `test_path`."""
        paths = [self.path, *filter(None, [self.test_path])]
        return [self._read_file(path) for path in (paths[-1:] if is_test_only else paths)]

    def hash_files(self) -> dict[str, str]:
        """Return the SHA-256 of each file by name."""
        hashes = {self.path.name: _hash_file(self.path)}
        if self.test_path:
            name = self.test_path.name
            hashes[f"{name} (test)" if name in hashes else name] = _hash_file(self.test_path)
        return hashes

    def _read_file(self, path: Path) -> TableRows:
        read_columns = partial(
            read_table, path, sheet=self.sheet, separator=self.separator, encoding=self.encoding
        )
        return TableRows(str(path), path.name, read_columns, self.get_column_options())


class ExampleTask(FileTask):
    """Where does the traveller want to go? The messages are model-written and model-labelled."""

    name: str = "example"
    path: UserPath = _EXAMPLE_DIRECTORY / "train.csv"
    test_path: UserPath | None = _EXAMPLE_DIRECTORY / "test.csv"
    input: str | list[str] | None = "message"
    target: str | list[str] | None = "destination"
    instruction: str | None = "Which city is mentioned?"

    def load(self, seed: int, protocol: Protocol, source: DataSource, **options: Any) -> Problem:
        """Load the task. Its bundled rows are not private."""
        problem = super().load(seed, protocol, source, **options)
        return replace(problem, is_private=self.path.parent != _EXAMPLE_DIRECTORY)


def _hash_file(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise AcingError(f"{path}: it cannot be opened ({error.strerror}).") from None
