"""Experiment tracking with Weights & Biases (W&B)."""

import os
import secrets
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

from acing_cli.core.errors import AcingError
from acing_cli.core.files import create_private_directory, write_atomically
from acing_cli.core.settings import Settings
from acing_cli.reporting.verdict import get_deciding_difference
from acing_cli.storage.result import Result
from acing_cli.tasks.problem import Problem

WITHHELD = "[withheld: see tracker.share_rows]"

# The settings whose strings are names or enumerated choices. Any other string may be user text.
_NON_TEXT_SETTINGS = frozenset(
    {
        *("kind", "source", "name", "model", "baseline_model", "base_url", "dtype", "tier"),
        *("length_parameter", "metric", "extract", "instruction_role", "shifts", "split"),
        *("acquisition", "actor", "demo_layout", "kernel", "objective", "shots", "variant"),
    }
)
# Mappings whose keys, too, are chosen by the user.
_FREE_FORM_SETTINGS = frozenset({"parameters", "components", "query", "bound"})


class TrackerSession:
    """The tracking of one task's run. This base class records nothing."""

    def log_query(self, row: Mapping[str, Any]) -> None:
        """Record a row of the history. Each is passed once, in order."""

    def finish(self, result: Result) -> None:
        """Record the finished `result`."""


class Tracker(Settings):
    """The base of experiment trackers, which itself tracks nothing."""

    @contextmanager
    def open_session(
        self, output_directory: Path, config: dict[str, Any], problem: Problem, sweep: str | None
    ) -> Iterator[TrackerSession]:
        """Track one task. `config` is the run's identity, and `sweep` the name of its sweep."""
        yield TrackerSession()


class WandbTracker(Tracker):
    """Logs scores, usage and settings to W&B, and keeps W&B's files in the run's directory.

    No text of the user's, and no prompt that was derived from it, is logged without `share_rows`.
    That holds offline too, because offline files are made to be uploaded.
    """

    project: str = "acing"
    entity: str | None = None
    group: str | None = None
    mode: Literal["auto", "online", "offline"] = "auto"
    share_rows: bool = False

    @contextmanager
    def open_session(
        self, output_directory: Path, config: dict[str, Any], problem: Problem, sweep: str | None
    ) -> Iterator[TrackerSession]:
        """Start a W&B run, or resume the one that `output_directory` already has."""
        wandb_directory = (output_directory / "wandb").absolute()
        create_private_directory(wandb_directory)
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        # W&B's service outlives the run, so its logs cannot go in the run's directory.
        with _set_environment_variable("WANDB_CACHE_DIR", _get_service_directory().name):
            run = self._start_run(wandb_directory, config, sweep)
        logs_text = self.share_rows or not _has_user_text(problem, config)
        exit_code = 1
        try:  # `with run` would print a traceback for every error
            yield _WandbSession(run, wandb_directory, logs_text)
            exit_code = 0
        finally:
            run.finish(exit_code)

    def _start_run(self, wandb_directory: Path, config: dict[str, Any], sweep: str | None) -> Any:
        import wandb

        mode: Any = self.mode
        if mode == "auto":
            mode = os.environ.get("WANDB_MODE") or ("online" if _is_logged_in() else "offline")
        # The command line, the console and the source code may all contain user text.
        settings = wandb.Settings(
            silent=mode != "online",
            console="off",
            host="",
            init_timeout=15,
            finish_timeout=60,
            disable_git=True,
            save_code=False,
            x_disable_meta=True,
            x_disable_stats=True,
            x_save_requirements=False,
        )
        init_run = partial(
            wandb.init,
            project=self.project,
            entity=self.entity,
            group=self.group or sweep,
            name=wandb_directory.parent.name,
            dir=wandb_directory.parent,
            config=config if self.share_rows else _withhold_text(config),
            settings=settings,
            reinit="create_new",
        )
        for superseded in wandb_directory.glob("offline-run-*"):  # a replay logs every row again
            shutil.rmtree(superseded)
        run_id = _get_run_id(wandb_directory)
        try:
            return init_run(mode=mode, id=run_id, resume="allow" if mode == "online" else None)
        except wandb.Error as error:
            if self.mode == "auto" and mode == "online":
                return init_run(mode="offline")  # without the id, which the failed run still holds
            raise AcingError(f"W&B did not start ({error}); try tracker.mode=offline.") from None


class _WandbSession(TrackerSession):
    def __init__(self, run: Any, wandb_directory: Path, logs_text: bool) -> None:
        self._run = run
        self._wandb_directory = wandb_directory
        self._logs_text = logs_text
        self._last_logged_query = run.summary.get("query", 0)  # before a resume
        run.define_metric("*", step_metric="query")

    def log_query(self, row: Mapping[str, Any]) -> None:
        if row["query"] <= self._last_logged_query:
            return
        usage = {f"usage/{name}": row[name] for name in ("draws", "requests", "tokens", "usd")}
        scores = {name: row[name] for name in ("query", "reward", "best_reward", "epoch")}
        self._run.log(scores | usage | row.get("metrics", {}))

    def finish(self, result: Result) -> None:
        import wandb

        fields = result.fields
        table_rows = [
            [row["query"], self._filter_text(row["instruction"]), row["reward"]]
            for row in fields["history"]
        ]
        stop_reason = fields["stop_reason"]
        if not stop_reason.startswith("budget."):  # an optimiser can put any text in it
            stop_reason = self._filter_text(stop_reason)
        is_baseline_exported = fields.get("recommended") == "baseline"
        exported = fields["baseline"] if is_baseline_exported else fields
        summary = {
            "instructions": wandb.Table(["query", "instruction", "reward"], table_rows),
            "best_prompt": self._filter_text(exported["instruction"]),
            "recommended": fields.get("recommended", "winner"),
            "validation_score": fields["validation"]["score"],
            "test_score": fields["test"]["score"],
            "baseline_score": fields["baseline"]["score"],
            "verdict": get_deciding_difference(fields)["verdict"],
            "stop_reason": stop_reason,
        }
        for name in ("requests", "paid_requests", "tokens", "usd"):
            summary[f"total/{name}"] = fields["usage"][name]
        if "macro_f1" in fields["test"]:
            summary["test_macro_f1"] = fields["test"]["macro_f1"]
        if "saving" in fields:
            summary["saving"] = fields["saving"]
        if robust := fields.get("robust_difference"):
            summary["robust/objective"] = robust["objective"]
            summary["robust/score"] = robust["score"]
            summary["robust/baseline"] = robust["baseline"]
        # W&B stages a copy of each table, by default in the user's home directory.
        with _set_environment_variable("WANDB_DATA_DIR", str(self._wandb_directory)):
            self._run.summary.update(summary)

    def _filter_text(self, text: str) -> str:
        return text if self._logs_text else WITHHELD


def _has_user_text(problem: Problem, config: Mapping[str, Any]) -> bool:
    """Whether candidates may contain the user's rows or, on a public task, the user's prompt."""
    is_built_in_example = config["task"]["kind"] == "ExampleTask"
    return problem.is_private or bool(problem.instruction and not is_built_in_example)


def _withhold_text(value: Any, key: str = "") -> Any:
    """Return the settings `value`, with everything that may be user text replaced."""
    if key in _FREE_FORM_SETTINGS and value:
        return WITHHELD
    if isinstance(value, dict):
        return {name: _withhold_text(item, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_withhold_text(item, key) for item in value]
    return WITHHELD if isinstance(value, str) and key not in _NON_TEXT_SETTINGS else value


def _get_run_id(wandb_directory: Path) -> str:
    """Return a stored random id. W&B refuses a deleted run's id, and directory names can recur."""
    path = wandb_directory / "run-id"
    if not path.exists():
        write_atomically(path, secrets.token_hex(8).encode())
    return path.read_text()


@cache
def _get_service_directory() -> "TemporaryDirectory[str]":
    """Return a private directory that is deleted when this process exits."""
    return TemporaryDirectory(prefix="acing-wandb-", ignore_cleanup_errors=True)


@contextmanager
def _set_environment_variable(name: str, value: str) -> Iterator[None]:
    previous_value = os.environ.get(name)
    os.environ[name] = value
    try:
        yield
    finally:
        del os.environ[name]
        if previous_value is not None:
            os.environ[name] = previous_value


def _is_logged_in() -> bool:
    import wandb

    try:
        return wandb.login(prompt=False, verify=False)
    except wandb.Error:
        return False
