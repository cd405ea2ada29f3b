"""`acing-eval`: a candidate prompt or model against a baseline, on all rows of a task."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import ceil
from pathlib import Path
from textwrap import indent
from typing import Annotated, Any

from pydantic import Field
from tqdm import tqdm

from acing_cli.core.budget import RETRY_SHARE, ZERO_USAGE, Usage
from acing_cli.core.errors import AcingError
from acing_cli.core.files import write_atomically
from acing_cli.core.hashing import compute_digest
from acing_cli.core.settings import UserPath
from acing_cli.datasets.example import Example
from acing_cli.evaluation.evaluator import Evaluator
from acing_cli.evaluation.requests import ScoringRequests
from acing_cli.inference.client import ModelClient
from acing_cli.inference.session import InferenceSession
from acing_cli.models.base import RemoteModel
from acing_cli.models.messages import get_content_text
from acing_cli.optimizers.base import Optimizer
from acing_cli.optimizers.fixed import Fixed
from acing_cli.prompts.shown_examples import find_shown_examples
from acing_cli.reporting.formatting import format_count, format_table
from acing_cli.reporting.renderers import render_markdown
from acing_cli.runs import result_builder
from acing_cli.runs.cost_estimate import CostEstimate
from acing_cli.runs.eval_prompts import load_prompt
from acing_cli.runs.eval_summary import EvalFields, SideFields, build_summary
from acing_cli.runs.final_test import EvaluatedPrompt, PairedOutcomes
from acing_cli.runs.model_roles import ModelsByRole, get_baseline_role
from acing_cli.runs.run import DEFAULT_OUTPUT_DIRECTORY, Run
from acing_cli.scoring.aggregates import AggregateName
from acing_cli.scoring.comparison import compare_outcomes
from acing_cli.storage.cache import Cache
from acing_cli.storage.journal import Journal, open_journal, read_replies
from acing_cli.storage.result import write_json
from acing_cli.tasks.base import Suite, Task
from acing_cli.tasks.problem import Problem

FORMAT = 1
RESULT_NAME = "eval.json"
SUMMARY_NAME = "summary.md"


@dataclass(frozen=True)
class Side:
    """The baseline or the candidate. `source` says where its prompt came from."""

    name: str
    source: str
    requests: ScoringRequests
    evaluated: EvaluatedPrompt


@dataclass(frozen=True)
class EvalPlan:
    """What an evaluation sends. The baseline, if there is one, is the first of `sides`."""

    sides: list[Side]
    examples: Sequence[Example]
    models: ModelsByRole
    caps: Usage
    notes: list[str]

    @property
    def problem(self) -> Problem:
        """The task, as loaded for the candidate."""
        return self.sides[-1].requests.problem

    @cached_property
    def max_usage(self) -> Usage:
        """An upper bound on the usage of all sides, without retries."""
        usages = (
            side.requests.estimate_max_usage(case)
            for side in self.sides
            for case in side.evaluated.build_cases(self.examples)
        )
        return sum(usages, ZERO_USAGE)


@dataclass(frozen=True)
class EvalResult:
    """A finished evaluation. `fields` is the content of its `eval.json`."""

    output_directory: Path
    fields: EvalFields


class EvalRun(Run):
    """An evaluation, with a run's task, models and caps. docs/eval.md describes the settings."""

    identity_excluded_fields = Run.identity_excluded_fields | {
        *("decoder", "optimizer", "budget", "baseline", "candidate", "max_regression", "objective")
    }

    optimizer: Optimizer = Field(default_factory=Fixed)  # draws nothing, so no decoder is loaded
    baseline: UserPath | None = None
    candidate: UserPath | None = None
    max_regression: Annotated[float, Field(ge=0, lt=1)] | None = None
    objective: AggregateName = "mean"

    def make_eval_plan(self) -> EvalPlan:
        """Check the settings and the data, and load the prompts. No model is loaded or called."""
        task = self._check_settings()
        models = self.get_models_by_role()
        candidate_path = self.candidate or (self.baseline if self.baseline_model else None)
        sides = [self._load_side("candidate", candidate_path, task, models)]
        if self.baseline or self.baseline_model:
            baseline_path = self.baseline or self.candidate
            sides.insert(0, self._load_side("baseline", baseline_path, task, models))
        problem = sides[-1].requests.problem
        if not (self.candidate or any(sides[-1].evaluated.prompt.texts.values())):
            raise AcingError("Set candidate to the prompt to evaluate, as in candidate=prompt.txt.")
        if self.objective != "mean" and not problem.splits.labels:
            raise AcingError(f"objective={self.objective} needs targets that are class labels.")
        examples, notes = _exclude_shown_examples(problem.splits.test, sides)
        plan = EvalPlan(sides, examples, models, self.budget.caps, [*problem.notes, *notes])
        min_request_cap = ceil(plan.max_usage.requests / (1 - RETRY_SHARE))
        if self.budget.requests and self.budget.requests < min_request_cap:
            raise AcingError(
                f"budget.requests={self.budget.requests} is too low to evaluate every row. Raise "
                f"it to {min_request_cap}, which allows for retries, or set task.test_size."
            )
        return plan

    def preview(self) -> str:
        """Return what `dry_run=true` prints: each side's first request, and the plan."""
        plan = self.make_eval_plan()
        sections = [
            f"{side.name.capitalize()} ({message['role']}):\n"
            + indent(get_content_text(message.get("content")), "    ")
            for side in plan.sides
            for case in side.evaluated.build_cases(plan.examples[:1])
            for message in side.requests.build_black_box_request(case).messages
        ]
        return "\n\n".join([*sections, _describe_plan(plan), "Nothing was sent."])

    def make_plans(self) -> list[Any]:
        """Load the data, which is all that the inherited `fetch` needs of a plan."""
        return [self.make_eval_plan()]

    def execute(  # type: ignore[override]
        self, show: Callable[[str], None] | None = None
    ) -> EvalResult:
        """Score every row, and write `eval.json` and `summary.md`. `show` receives the plan.

        An interrupted evaluation resumes from its journal. A finished one deletes the journal, so
        that the next takes replies only from the cache, which is checked against the model.
        """
        plan = self.make_eval_plan()
        identity = self.get_identity() | {"sides": list(map(_get_side_identity, plan.sides))}
        digest = compute_digest(identity)[:10]
        directory = self.output_dir or DEFAULT_OUTPUT_DIRECTORY / f"{self.task.name}-eval-{digest}"
        if show:
            show(f"{_describe_plan(plan)}\n")
        # A journal records where its caps were reached, so other caps need another journal.
        journal_name = f".journal-{digest}-{compute_digest(self.budget.get_identity())[:6]}"
        with open_journal(directory / journal_name, identity) as journal:
            for name in (RESULT_NAME, SUMMARY_NAME):  # a failure must not leave an old verdict
                (directory / name).unlink(missing_ok=True)
            journal_directories = sorted(directory.glob(f".journal-{digest}-*"))
            fields = self._execute_plan(plan, journal, journal_directories, bool(show))
            write_json(directory / RESULT_NAME, fields)
            summary = render_markdown(build_summary(fields))
            write_atomically(directory / SUMMARY_NAME, summary.encode(errors="backslashreplace"))
        for journal_directory in journal_directories:
            shutil.rmtree(journal_directory, ignore_errors=True)
        return EvalResult(directory, fields)

    def _check_settings(self) -> Task:
        if isinstance(self.task, Suite):
            raise AcingError("acing-eval takes one task, not a suite; run it once for each member.")
        for key, value in (
            ("continue_from", self.continue_from),
            ("task.shifts", self.task.shifts),
        ):
            if value:
                raise AcingError(f"{key} applies only to a search; leave it unset for acing-eval.")
        if self.max_regression is not None and not (self.baseline or self.baseline_model):
            raise AcingError("max_regression needs a baseline: set baseline or baseline_model.")
        return self.task

    def _load_side(self, name: str, path: Path | None, task: Task, models: ModelsByRole) -> Side:
        problem, prompt = load_prompt(
            path,
            name,
            task,
            lambda task: task.load(self.seed, self.protocol, self._data_source, all_test=True),
        )
        role = get_baseline_role(models) if name == "baseline" else "black_box"
        source = str(path or problem.baseline[1])
        return Side(name, source, ScoringRequests(problem, models), EvaluatedPrompt(prompt, role))

    def _execute_plan(
        self, plan: EvalPlan, journal: Journal, earlier_journals: list[Path], shows_status: bool
    ) -> EvalFields:
        cache = Cache(self.cache_dir)
        cache.check_writable()
        self._prepare_models(is_resumed=journal.has_progress)
        earlier_replies: dict[str, Any] = {}
        for directory in earlier_journals:
            earlier_replies |= read_replies(directory)
        status_line = tqdm(
            bar_format="{desc}, {elapsed} elapsed",
            leave=False,
            disable=None if shows_status else True,  # None: unless stderr is a terminal
        )
        session = InferenceSession(
            plan.models,
            plan.caps,
            self.seed,
            journal,
            cache,
            lambda *parts: status_line.set_description_str(" ".join(filter(None, parts))),
            inherited_replies=earlier_replies,
        )
        with status_line, session:
            client = ModelClient(session, 0)
            sides = _evaluate_sides(plan, client)
            return self._build_fields(plan, sides, client)

    def _build_fields(self, plan: EvalPlan, sides: list[Side], client: ModelClient) -> EvalFields:
        baseline = sides[0].evaluated
        candidate = sides[-1].evaluated
        paired = PairedOutcomes(plan.examples, candidate, baseline)
        rows: list[Any] = result_builder.build_example_rows(plan.problem, paired)
        notes = [*plan.notes, *result_builder.build_reply_notes(client)]
        if not any(row["score"] or row["baseline_score"] for row in rows):
            notes.append("Every row scored 0. Check task.metric and how the answer is extracted.")
        difference = None
        is_regression = False
        if len(sides) > 1:
            clusters = [example.cluster_id for example in plan.examples]
            difference = compare_outcomes(
                candidate.outcomes,
                baseline.outcomes,
                clusters,
                self.objective,
                is_identical=candidate == baseline,
            )
            loss = round(-difference["mean"], 12)  # a loss of exactly max_regression passes
            exceeds_limit = self.max_regression is not None and loss > self.max_regression
            is_regression = difference["verdict"] == "worse" or exceeds_limit
        else:
            rows = [{k: v for k, v in row.items() if "baseline" not in k} for row in rows]
        return EvalFields(
            format=FORMAT,
            task=plan.problem.name,
            is_regression=is_regression,
            max_regression=self.max_regression,
            candidate=_summarize_side(plan, sides[-1]),
            baseline=_summarize_side(plan, sides[0]) if difference else None,
            difference=difference,
            usage=result_builder.summarize_usage(client),
            models=result_builder.summarize_models(client),
            notes=notes,
            rows=rows,
        )


def _exclude_shown_examples(
    examples: Sequence[Example], sides: list[Side]
) -> tuple[Sequence[Example], list[str]]:
    """Return the rows that no prompt contains, and a note. The others would favour that prompt."""
    texts = [
        text
        for side in sides
        for text in side.requests.problem.template.render_components(side.evaluated.prompt).values()
    ]
    if not (shown := find_shown_examples("\n".join(texts), examples)):
        return examples, []
    shown_keys = {example.key for example in shown}
    if not (remaining := [example for example in examples if example.key not in shown_keys]):
        raise AcingError("Every row appears in a prompt as an example; evaluate on other rows.")
    note = (
        f"Rows left out because a prompt shows them: {len(examples) - len(remaining):,}. "
        f"The first is {shown[0].origin or repr(shown[0].input[:60])}."
    )
    return remaining, [note]


def _evaluate_sides(plan: EvalPlan, client: ModelClient) -> list[Side]:
    """Return the sides with their outcomes. If the model changes meanwhile, test both again."""
    for side in plan.sides:
        [case] = side.evaluated.build_cases(plan.examples[:1])
        Evaluator(side.requests, client).probe_models(case)
    evaluate_side = partial(_evaluate_side, plan, client)
    sides = list(map(evaluate_side, plan.sides))
    first_side = sides[0]
    cases = first_side.evaluated.build_cases(plan.examples)
    # From stored replies: raises if the first side's replies are mostly unscorable.
    Evaluator(first_side.requests, client).evaluate_baseline(cases)
    if len(sides) > 1 and "baseline" not in plan.models:
        requests = list(map(first_side.requests.build_black_box_request, cases))
        repeatability = client.measure_repeatability("black_box", requests)
        if repeatability and repeatability.has_model_changed:
            plan.notes.append("The model changed during the evaluation, so it was repeated.")
            return [evaluate_side(side, repetition=1) for side in plan.sides]
    return sides


def _evaluate_side(plan: EvalPlan, client: ModelClient, side: Side, repetition: int = 0) -> Side:
    client.set_status(f"testing the {side.name}")
    cases = side.evaluated.build_cases(plan.examples, repetition)
    outcomes, reason = Evaluator(side.requests, client).evaluate_within_caps(cases)
    if reason:
        cap_name = str(reason).partition(":")[0]
        raise AcingError(
            f"{cap_name} was reached after {len(outcomes):,} of the {side.name}'s {len(cases):,} "
            f"rows, so there is no verdict. Run again with a higher {cap_name}; the replies so "
            "far are kept."
        )
    return replace(side, evaluated=replace(side.evaluated, outcomes=outcomes))


def _summarize_side(plan: EvalPlan, side: Side) -> SideFields:
    outcomes = side.evaluated.outcomes
    model = plan.models[side.evaluated.role]
    return SideFields(
        source=side.source,
        model=model.model,
        prompt=side.evaluated.prompt.to_record(),
        test=result_builder.summarize_test(plan.problem, plan.examples, outcomes),
        per_thousand_calls=result_builder.compute_production_usage(outcomes, model),
    )


def _get_side_identity(side: Side) -> list[Any]:
    return [side.requests.problem.get_identity(), side.evaluated.prompt.to_record()]


def _describe_plan(plan: EvalPlan) -> str:
    rows = [("Task", f"{plan.problem.name}: {format_count(len(plan.examples), 'row')}")]
    rows += [
        ("Sends", f"every row to {model.model} at {model.address} ({role})")
        for role, model in plan.models.items()
        if isinstance(model, RemoteModel)
    ]
    rows.append(("Worst case", str(CostEstimate.from_plans([plan]))))  # type: ignore[list-item]
    return format_table([*rows, *(("Note", note) for note in plan.notes)])
