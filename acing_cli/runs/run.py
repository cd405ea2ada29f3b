"""A run: its settings, the directory that they name, and the steps from plan to result."""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, Self

from pydantic import Field, NonNegativeInt

from acing_cli.core.budget import Budget
from acing_cli.core.errors import AcingError, MissingFilesError
from acing_cli.core.hashing import compute_digest
from acing_cli.core.settings import Settings, UserPath
from acing_cli.core.text import to_snake_case
from acing_cli.datasets.download import UPSTREAM_URL, DataSource
from acing_cli.inference.client import ModelClient
from acing_cli.inference.session import InferenceSession
from acing_cli.models import hub
from acing_cli.models.base import ChatModel, Model
from acing_cli.models.hub import ModelFiles
from acing_cli.models.local.black_box import LocalBlackBox
from acing_cli.models.local.decoder import LocalDecoder
from acing_cli.models.python_callable import PythonProgram
from acing_cli.models.soft_decoder import SoftDecoder
from acing_cli.optimizers.acing.optimizer import Acing
from acing_cli.optimizers.base import Optimizer
from acing_cli.optimizers.selection.final import ends_with_selection
from acing_cli.reporting.progress import Progress
from acing_cli.reporting.run_page import add_missing_pages
from acing_cli.reporting.tracker import Tracker
from acing_cli.runs.continuation import StoredSearch
from acing_cli.runs.expected_usage import check_challenger_affordable
from acing_cli.runs.model_roles import build_baseline_model, check_models, select_decoder_model
from acing_cli.runs.plan import Plan, make_plan
from acing_cli.runs.preview import describe_plans, describe_prompts
from acing_cli.runs.regrading import regrade_result
from acing_cli.runs.search_loop import run_search
from acing_cli.runs.stored_replies import ReplyRecords, StoredReplyClient
from acing_cli.runs.task_run import TaskRun
from acing_cli.storage.cache import Cache
from acing_cli.storage.journal import Journal, open_journal, read_identity, read_replies
from acing_cli.storage.result import RESULT_NAME, Result
from acing_cli.tasks.base import Protocol, Suite, Task
from acing_cli.tasks.file_task import ExampleTask
from acing_cli.tasks.problem import Problem

DEFAULT_OUTPUT_DIRECTORY = Path("outputs")


def _get_default_cache_directory() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "acing")


class Run(Settings):
    """A search and its final test. docs/configuration.md describes each setting."""

    identity_excluded_fields = frozenset(
        {"tracker", "output_dir", "cache_dir", "data_source", "sweep", "continue_from"}
    )

    task: Task | Suite = Field(default_factory=ExampleTask)
    decoder: SoftDecoder | ChatModel = Field(default_factory=LocalDecoder)
    black_box: ChatModel = Field(default_factory=LocalBlackBox)
    baseline_model: str | dict[str, Any] | ChatModel | None = None  # by default the black box
    judge: ChatModel | None = None  # for `task.metric=judge`; by default the black box
    optimizer: Optimizer = Field(default_factory=Acing)
    budget: Budget = Field(default_factory=Budget)
    protocol: Protocol = Field(default_factory=Protocol)
    tracker: Tracker = Field(default_factory=Tracker)
    seed: NonNegativeInt = 0
    continue_from: UserPath | None = None  # a finished run's directory
    output_dir: UserPath | None = None
    cache_dir: UserPath | None = Field(default_factory=_get_default_cache_directory)
    data_source: str = Field(
        default_factory=lambda: os.environ.get("ACING_DATA_SOURCE", UPSTREAM_URL)
    )
    sweep: str | None = None  # of which this is a cell; `output_dir` is then the cells' parent

    @property
    def files(self) -> list[ModelFiles]:
        """The model files that must be on this machine."""
        return [model.files for model in self._get_used_models().values() if model.files]

    def get_identity(self) -> dict[str, Any]:
        """Return the settings that determine the result. An earlier run counts by its contents."""
        identity = super().get_identity()
        if ends_with_selection(self.optimizer, self.protocol):
            identity["final_selection"] = 1
        searches = filter(None, map(self._read_previous_search, self._tasks))
        if digests := [search.compute_identity() for search in searches]:
            identity["continue_from"] = compute_digest(digests)
        return identity

    def get_models_by_role(self) -> dict[str, ChatModel]:
        """Return the models that this run sends requests to."""
        models = {"black_box": self.black_box}
        if self.baseline_model:
            models["baseline"] = build_baseline_model(self.black_box, self.baseline_model)
        if decoder := select_decoder_model(self.decoder, self.optimizer):
            models["decoder"] = decoder
        if any(task.metric == "judge" for task in self._tasks):
            models["judge"] = self.judge or self.black_box
        elif self.judge:
            raise AcingError("A judge is set, but only task.metric=judge would use it.")
        check_models(models, self.budget)
        return models

    def make_plans(self) -> list[Plan]:
        """Check the settings and the data, and plan each task. No model is loaded or called."""
        models = self.get_models_by_role()
        try:
            problems = list(map(self._load_task, self._tasks))
        except MissingFilesError:
            self._require_files(self._tasks)  # names the other missing files too
            raise
        plans = [make_plan(p, models, self.optimizer, self.budget, len(problems)) for p in problems]
        for plan in plans:
            check_challenger_affordable(plan)
        return plans

    def preview(self) -> str:
        """Return what `dry_run=true` prints: the rendered prompts and the plan."""
        run = self._restore_lower_caps()
        plans = run.make_plans()
        sections = [describe_prompts(plan, self.decoder) for plan in plans]
        ending = f"Nothing was sent. A run would go in {run.get_output_directory(plans)}"
        return "\n\n".join([*sections, describe_plans(plans, self.budget.caps), ending])

    def fetch(self) -> list[ModelFiles]:
        """Download the data and the weights, without loading a model."""
        if not self.cache_dir and self._data_source.is_remote:
            raise AcingError("fetch=true keeps data in cache_dir, so that cannot be null.")
        self.make_plans()
        for files in self.files:
            files.download()
        return self.files

    def get_output_directory(self, plans: Sequence[Plan]) -> Path:
        """Return `output_dir`, or a directory that is named from the settings and the data."""
        return self._name_output_directory(self._build_full_identity(plans))

    def execute(self, show: Callable[[str], None] | None = None) -> Result:
        """Run to the end, or resume from the directory's journal, and return the result.

        Args:
            show: Receives the plan as text. If it is given, a progress bar is shown too.

        Raises:
            Paused: The run can be resumed by calling this again.
            AcingError: A setting, the data or an account must be changed.
        """
        run = self._restore_lower_caps()
        plans = run.make_plans()
        identity = run._build_full_identity(plans)
        directory = run._name_output_directory(identity)
        with open_journal(directory, identity) as journal:
            is_finished = (directory / RESULT_NAME).exists()
            if show:
                status = "Resuming" if journal.has_progress else "Starting"
                status = "Already finished" if is_finished else status
                description = describe_plans(plans, self.budget.caps)
                show(f"{description}\n{status} in {directory}\n")
            if not is_finished:
                settings = {k: v for k, v in identity.items() if k not in ("data", "prices")}
                run._execute_plans(plans, journal, settings, self.budget, bool(show))
            elif any(plan.problem.has_user_metric for plan in plans):
                run._regrade_results(plans, journal)
            result = Result.read(directory)
            add_missing_pages(result)
            return result

    def _execute_plans(
        self,
        plans: Sequence[Plan],
        journal: Journal,
        settings: dict[str, Any],
        hard_budget: Budget,
        shows_progress: bool,
    ) -> None:
        start_time = time.monotonic()
        cache = Cache(self.cache_dir)
        cache.check_writable()
        self._prepare_models(is_resumed=journal.has_progress)
        directories = [self._get_task_directory(journal.directory, t) for t in self._tasks]
        previous_searches = list(map(self._read_previous_search, self._tasks))
        inherited_replies = self._read_inherited_replies(previous_searches)
        with ExitStack() as stack:
            tracker_sessions = [
                stack.enter_context(
                    self.tracker.open_session(directory, settings, plan.problem, self.sweep)
                )
                for directory, plan in zip(directories, plans, strict=True)
            ]
            progress = Progress([plan.assured_queries for plan in plans], shows_progress)
            stack.enter_context(progress)
            session = InferenceSession(
                plans[0].models,
                self.budget.caps,
                self.seed,
                journal,
                cache,
                progress.set_status,
                hard_budget.caps,
                inherited_replies,
            )
            stack.enter_context(session)
            task_runs = [
                TaskRun(
                    plan,
                    self.decoder,
                    self.protocol,
                    self.seed,
                    ModelClient(session, index),
                    progress,
                    tracker_sessions[index],
                    previous_searches[index],
                )
                for index, plan in enumerate(plans)
            ]
            for task_run in task_runs:
                task_run.evaluate_baseline()
            progress.start_search()
            for task_run, plan in zip(task_runs, plans, strict=True):
                if self.continue_from:
                    task_run.restore_search(StoredReplyClient(session, plan, inherited_replies))
                task_run.score_initial_prompt()
            run_search(self.optimizer, task_runs, self.protocol, session.ledger)
            results = []
            for index, task_run in enumerate(task_runs):
                fields = task_run.build_result(directories[index], settings)
                fields["usage"]["seconds"] = round(time.monotonic() - start_time, 1)
                if hard_budget != self.budget:
                    fields["raised_budget"] = hard_budget.get_identity()
                results.append(Result.write(directories[index], fields))
                tracker_sessions[index].finish(results[-1])
        if isinstance(self.task, Suite):
            Result.write_suite(journal.directory, results)

    def _regrade_results(self, plans: Sequence[Plan], journal: Journal) -> None:
        records = read_replies(journal.directory)
        results = Result.read(journal.directory).members
        with InferenceSession(
            plans[0].models, self.budget.caps, self.seed, journal, Cache(None), lambda *_: None
        ) as session:
            for result, plan in zip(results, plans, strict=True):
                if regrade_result(result, plan, StoredReplyClient(session, plan, records)):
                    (journal.directory / "report.html").unlink(missing_ok=True)

    def _restore_lower_caps(self) -> Self:
        """Return this run with the budget that `output_dir` started with, if that is lower.

        An unfinished run thus keeps its plan and its replies, and the increase pays for retries.
        """
        directory = None if self.sweep else self.output_dir
        if not (directory and (identity := read_identity(directory))):
            return self
        stored = {k: v for k, v in identity.get("budget", {}).items() if k in Budget.model_fields}
        budget = Budget(**stored)
        has_same_limits = (budget.queries, budget.draws) == (self.budget.queries, self.budget.draws)
        if budget == self.budget or not (has_same_limits and budget.caps <= self.budget.caps):
            return self
        if (directory / RESULT_NAME).exists():
            raised_budget = Result.read(directory).members[0].fields.get("raised_budget")
            if raised_budget != self.budget.get_identity():
                raise AcingError(
                    f"{directory} holds a run that finished with a lower budget. To search "
                    f"further, set continue_from={directory} and another output_dir."
                )
        elif not read_replies(directory):  # a failed start is replaced
            return self
        return self.model_copy(update={"budget": budget})

    def _prepare_models(self, is_resumed: bool) -> None:
        models = self._get_used_models()
        hub.in_use = {model.memory_key for model in models.values() if model.memory_key}
        if not is_resumed:  # a resumed run may need no model at all
            self._require_files()
            for role, model in models.items():
                model.check_ready(role)

    def _require_files(self, tasks: Sequence[Task] = ()) -> None:
        """Name every missing file at once, so that a job without internet does not fail twice."""
        messages = []
        checks: list[Callable[[], Any]] = [partial(self._load_task, task) for task in tasks]
        for check in [*checks, *(files.check_available for files in self.files)]:
            try:
                check()
            except MissingFilesError as error:
                messages.append(str(error))
        if messages:
            remedy = "Where there is internet, the same command with fetch=true downloads all."
            raise MissingFilesError(" ".join([*dict.fromkeys(messages), remedy]))

    def _load_task(self, task: Task) -> Problem:
        if previous := self._read_previous_search(task):
            membership = previous.record["membership"]
            return task.load(self.seed, self.protocol, self._data_source, membership=membership)
        return task.load(self.seed, self.protocol, self._data_source)

    def _read_previous_search(self, task: Task) -> StoredSearch | None:
        if not self.continue_from:
            return None
        if self.output_dir and self.output_dir.resolve() == self.continue_from.resolve():
            raise AcingError("continue_from starts a new run, so output_dir must differ from it.")
        return StoredSearch.read(self._get_task_directory(self.continue_from, task))

    def _read_inherited_replies(self, searches: Sequence[StoredSearch | None]) -> ReplyRecords:
        records: dict[str, Any] = {}
        for search in filter(None, searches):
            records |= search.record["inherited_replies"]
        return records | read_replies(self.continue_from) if self.continue_from else records

    def _get_task_directory(self, run_directory: Path, task: Task) -> Path:
        return run_directory / task.name if isinstance(self.task, Suite) else run_directory

    @property
    def _data_source(self) -> DataSource:
        return DataSource(self.data_source, self.cache_dir)

    @property
    def _tasks(self) -> list[Task]:
        return self.task.members if isinstance(self.task, Suite) else [self.task]

    def _get_used_models(self) -> dict[str, Model]:
        decoder = {} if self.optimizer.draws == "nothing" else {"decoder": self.decoder}
        return {**self.get_models_by_role(), **decoder}

    def _name_output_directory(self, identity: dict[str, Any]) -> Path:
        if self.output_dir and not self.sweep:
            return self.output_dir
        method = to_snake_case(type(self.optimizer).__name__)
        name = f"{self.task.name}-{method}-seed{self.seed}-{compute_digest(identity)[:10]}"
        return (self.output_dir or DEFAULT_OUTPUT_DIRECTORY) / name

    def _build_full_identity(self, plans: Sequence[Plan]) -> dict[str, Any]:
        """Return the settings with the data and, under `budget.usd`, the prices."""
        prices = {
            role: [price.input, price.output]
            for role, model in plans[0].models.items()
            if self.budget.usd and (price := model.known_price)
        }
        data = {}
        for index, plan in enumerate(plans):
            task_identity = plan.problem.get_identity()
            task_identity["contender"] = plan.initial_prompt.instruction
            if isinstance(self.black_box, PythonProgram):  # it can read any column
                task_identity["rows"] = plan.problem.hash_rows()
            data[str(index)] = task_identity
        return self.get_identity() | {"data": data, "prices": prices}
