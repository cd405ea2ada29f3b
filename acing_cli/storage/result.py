"""Reading and writing the `result.json` of a finished run."""

import json
import platform
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any, Literal, Self

from acing_cli.core.errors import AcingError
from acing_cli.core.files import write_atomically
from acing_cli.storage.result_fields import Recommendation, ResultFields, SuiteFields

FORMAT = 1
RESULT_NAME = "result.json"


@dataclass(frozen=True, repr=False)
class Result:
    """A finished run. `result[key]` reads a field of `result.json`; see docs/formats.md.

    A suite's result has only `members`, `usage` and `settings`.
    """

    folder: Path
    fields: ResultFields

    def __getitem__(self, key: str) -> Any:
        fields: Mapping[str, Any] = self.fields
        return fields[key]

    def __repr__(self) -> str:
        if self.is_suite:
            return f"Result(members={self['members']}, folder={str(self.folder)!r})"
        return (
            f"Result(verdict={self.verdict!r}, score={self['test']['score']:.2f}, "
            f"baseline={self['baseline']['score']:.2f}, recommended={self.recommended!r}, "
            f"folder={str(self.folder)!r})"
        )

    @property
    def is_suite(self) -> bool:
        """Whether this result only lists the results of several tasks."""
        return "members" in self.fields

    @property
    def members(self) -> "list[Result]":
        """A suite's results, one for each task; for a single task, this result."""
        if not self.is_suite:
            return [self]
        return [Result.read(self.folder / name) for name in self["members"]]

    @property
    def verdict(self) -> str:
        """The verdict on the winner against the baseline, under the run's objective."""
        return (self.fields.get("robust_difference") or self.fields["difference"])["verdict"]

    @property
    def recommended(self) -> Recommendation:
        """Which prompt was exported. Releases up to 0.5.0 always exported the winner."""
        return self.fields.get("recommended", "winner")

    @property
    def best_prompts(self) -> dict[str, str]:
        """The recommended prompt's texts by component name, with any demonstrations inline."""
        return self.fields.get("best_prompts", {"instruction": self.fields["instruction"]})

    def get_records(
        self, table: Literal["history", "leaders", "test_examples"]
    ) -> list[dict[str, Any]]:
        """Return a table's rows, for example for `pandas.DataFrame`."""
        return [dict(row) for row in self[table]]

    @classmethod
    def read(cls, directory: Path | str) -> Self:
        """Read the result that any release wrote into `directory`."""
        path = Path(directory, RESULT_NAME)
        try:
            fields = json.loads(path.read_bytes())
            stored_format = fields["format"]
        except (ValueError, KeyError, TypeError):
            raise AcingError(f"{path} is damaged; delete it and run again to rebuild it.") from None
        if stored_format > FORMAT:
            raise AcingError(f"{path} was written by a later release of acing; upgrade to open it.")
        return cls(path.parent, fields)

    @classmethod
    def write(cls, directory: Path, fields: ResultFields | SuiteFields) -> Self:
        """Write `result.json`. It marks the run as finished, so write all other files first."""
        write_json(
            directory / RESULT_NAME, {"format": FORMAT, **fields, "versions": _get_versions()}
        )
        return cls.read(directory)

    @classmethod
    def write_suite(cls, directory: Path, members: "Sequence[Result]") -> Self:
        """Write the result of a suite, which sums its members' usage."""
        usages = [member.fields["usage"] for member in members]
        amounts = {key: [usage[key] for usage in usages] for key in usages[0]}
        totals = {key: None if None in each else sum(each) for key, each in amounts.items()}
        fields = SuiteFields(
            members=[member.folder.name for member in members],
            usage=totals | {"seconds": usages[-1]["seconds"]},
            settings=members[0].fields["settings"],
        )
        return cls.write(directory, fields)


def write_json(path: Path, value: Any) -> None:
    """Write `value` atomically as indented UTF-8 JSON."""
    text = json.dumps(value, indent=1, ensure_ascii=False)
    write_atomically(path, text.encode(errors="backslashreplace"))  # a lone surrogate is escaped


@cache
def _get_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in ("acing", "numpy", "openai", "torch", "transformers"):
        with suppress(PackageNotFoundError):
            versions[package] = version(package)
    return versions
