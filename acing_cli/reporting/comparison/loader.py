"""Finding stored runs, and reading what a comparison needs of each."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from acing_cli.core.errors import AcingError
from acing_cli.core.hashing import compute_digest
from acing_cli.reporting.comparison.naming import DIGEST_LENGTH, FlatSettings, flatten_settings
from acing_cli.storage.result import Result
from acing_cli.storage.result_fields import ResultFields

_CURVE_KEYS = ("query", "requests", "usd", "best_reward")


@dataclass(frozen=True)
class StoredRun:
    """One task of a run. An unfinished one has no `result`, and no `content`."""

    settings: dict[str, Any]
    task_name: str
    task_settings: FlatSettings
    content: FlatSettings  # digests of the task's data and prompts
    result: Result | None

    @property
    def test_split(self) -> tuple[int, str]:
        """The size and digest of the test rows, without any that spare budget added afterwards."""
        if not self.result:
            return 0, ""
        data = self.result.fields["data"]
        return data.get("assured_test_size", self.result["test"]["size"]), data["splits"]["test"]


def load_runs(directories: Sequence[Path]) -> tuple[list[StoredRun], list[str]]:
    """Return the runs below `directories`, and a warning for each that cannot be read."""
    runs = []
    warnings = []
    for directory in dict.fromkeys(d for root in directories for d in _find_run_directories(root)):
        try:
            runs += list(_read_run_directory(directory))
        except (AcingError, OSError) as error:
            warnings.append(f"Left out: {error}")
        except (LookupError, TypeError, ValueError, AttributeError):
            warnings.append(f"Left out: {directory} does not hold a run of acing.")
    return runs, warnings


def _find_run_directories(root: Path) -> Iterator[Path]:
    if not root.is_dir():
        raise AcingError(f"{root} is not a directory.")
    visited = set()  # symbolic links can form cycles
    for directory, subdirectories, file_names in os.walk(root, followlinks=True):
        resolved = Path(directory).resolve()
        if resolved in visited:
            subdirectories.clear()
            continue
        visited.add(resolved)
        subdirectories[:] = sorted(s for s in subdirectories if s != "wandb" and s[0] != ".")
        if "result.json" in file_names or "journal.jsonl" in file_names:
            yield Path(directory)


def _read_run_directory(directory: Path) -> Iterator[StoredRun]:
    if (directory / "result.json").exists():
        result = Result.read(directory)
        if "members" not in result.fields:  # a suite's tasks have their own directories
            yield _summarize_finished_run(result)
        return
    with (directory / "journal.jsonl").open("rb") as journal:
        settings = json.loads(journal.readline())["identity"]
    for task in get_task_settings(settings):
        name = task.get("name") or re.sub(r"-\w+-seed\d+-\w+$", "", directory.name)
        yield StoredRun(settings, name, flatten_settings(task), {}, None)


def get_task_settings(settings: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the settings of each task of a run: one, or a suite's members."""
    return settings["task"].get("members", [settings["task"]])


def _summarize_finished_run(result: Result) -> StoredRun:
    fields = result.fields
    settings = fields["settings"]
    name = fields["task"]
    task = next(task for task in get_task_settings(settings) if task.get("name", name) == name)
    request = fields["request"] or {}
    baseline = fields["baseline"]
    components = baseline.get("components", {})
    content = {
        "data": sorted(fields["data"]["files"].values()),
        "instruction": components if len(components) > 1 else baseline["instruction"],
        "messages": _get_message_templates(fields),
        "response_format": request.get("response_format"),
    }
    digests = {key: compute_digest(value)[:DIGEST_LENGTH] for key, value in content.items()}
    # Replies and candidates are most of a result, and thousands of results are in memory at once.
    history = [{key: row[key] for key in _CURVE_KEYS} for row in fields["history"]]
    reduced = cast(ResultFields, {**fields, "history": history, "test_examples": [], "leaders": []})
    return StoredRun(
        settings, name, flatten_settings(task), digests, Result(result.folder, reduced)
    )


def _get_message_templates(fields: ResultFields) -> list[str]:
    """Return the exported messages without the exported prompt, so that equal tasks match."""
    if "template" in fields["data"]:
        return fields["data"]["template"]
    exported = fields["baseline"] if fields.get("recommended") == "baseline" else fields
    messages = (fields["request"] or {}).get("messages", [])
    texts = [str(m["content"]).replace(exported["instruction"], "", 1).strip() for m in messages]
    return list(filter(None, texts))
