"""The settings of `race`, and the choice between its search for score and its search for cost."""

import sys
from collections.abc import Sequence
from math import ceil, inf
from typing import Annotated, Literal, get_args

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from acing_cli.core.budget import QUERY_SIZE, ZERO_USAGE
from acing_cli.core.errors import AcingError
from acing_cli.datasets.example import Example
from acing_cli.evaluation.outcome import Outcome
from acing_cli.optimizers.race import cost, prompts
from acing_cli.optimizers.race.demonstrations import (
    MAX_REASONING_BYTES,
    MAX_REASONING_COUNT,
    DemonstrationGenerator,
    count_auto_demonstrations,
)
from acing_cli.optimizers.race.editor import CONTRASTS_PER_REQUEST, FAILURES_PER_REQUEST
from acing_cli.optimizers.race.population import (
    MAX_LISTED_LABELS,
    MAX_POPULATION_PASSES,
    PARENTLESS_SOURCES,
    Source,
    count_text_candidates,
    is_long_prompt,
)
from acing_cli.optimizers.race.search import ScoreSearch
from acing_cli.optimizers.selection.pool import MAX_SAMPLE_SIZE, ScoredPool
from acing_cli.optimizers.selection.settings import SelectingOptimizer
from acing_cli.prompts.prompt import DemoLayout, Prompt
from acing_cli.search.environment import Environment
from acing_cli.search.proposal_prompts import Rewriting
from acing_cli.tasks.problem import Problem

DEFAULT_GROWTH_BYTES = 2000  # room for accumulated rules, unless the task sets a limit
# Typical requests until a search stops by itself, in multiples of the pool's size.
EDIT_PASS_COUNT = 10
COST_PASS_COUNT = 4


class Race(SelectingOptimizer):
    """Accumulates checked edits, searches demonstrations, or shortens a prompt.

    conf/optimizer/race.yaml describes the fields.
    """

    draws = "text"
    revision = 6

    tolerance: Annotated[float, Field(ge=0, lt=1)] = 0.02
    shots: NonNegativeInt | Literal["auto"] = 0
    demo_layout: Literal[DemoLayout, "auto"] | None = None
    sources: list[Source] | None = None
    batch_size: PositiveInt = 16
    wave_size: PositiveInt = 16
    temperature: NonNegativeFloat = 0.9
    max_tokens: PositiveInt = 200

    @property
    def rewriting(self) -> Rewriting:
        return Rewriting(
            self.max_tokens,
            self.temperature,
            shows_validation=True,
            most_instructions=1,
            example_count=FAILURES_PER_REQUEST + CONTRASTS_PER_REQUEST,
            keeps_language=True,
        )

    @property
    def cost_tolerance(self) -> float | None:
        return self.tolerance if self.objective == "cost" else None

    def check_problem(self, problem: Problem) -> None:
        super().check_problem(problem)
        has_prompt = any(problem.initial_prompt.texts.values())
        if self.objective == "cost" and not has_prompt:
            raise AcingError(
                "optimizer.objective=cost shortens a prompt; set task.instruction_file."
            )
        if self.objective == "cost" and self.shots:
            raise AcingError(
                f"optimizer.objective=cost adds nothing; remove optimizer.shots={self.shots}."
            )
        if self.sources is not None and not (has_prompt or {*PARENTLESS_SOURCES} & {*self.sources}):
            raise AcingError(
                f"optimizer.sources={self.sources} needs a prompt to start from; set "
                "task.instruction, or add sample."
            )
        if not self.shots and "shots" in (self.sources or ()):
            raise AcingError("optimizer.sources has shots; set optimizer.shots to auto or a count.")
        if not self.shots and self.demo_layout:
            raise AcingError(
                f"optimizer.demo_layout={self.demo_layout} needs demonstrations; set "
                "optimizer.shots to auto or a count."
            )

    def prepare_problem(self, problem: Problem) -> Problem:
        problem = super().prepare_problem(problem)
        return (
            problem
            if self.objective == "cost"
            else problem.with_default_growth(DEFAULT_GROWTH_BYTES)
        )

    def build_longest_prompt(self, problem: Problem) -> Prompt:
        if self.objective == "cost":
            return problem.initial_prompt
        count = self._count_demonstrations(problem.splits.exemplars, problem.splits.labels)
        reasoning_bytes = min(MAX_REASONING_COUNT, count) * MAX_REASONING_BYTES
        return problem.build_longest_prompt(count, ceil(reasoning_bytes / max(count, 1)))

    def estimate_candidate_count(self, queries: int, draws: float = inf) -> int:
        # Demonstrations and deletions take no draw.
        needs_draws = not self.shots and self.objective != "cost"
        return int(min(count_text_candidates(queries * QUERY_SIZE), draws if needs_draws else inf))

    def estimate_converged_queries(self, problem: Problem) -> float:
        pool_size = min(len(problem.splits.validation), MAX_SAMPLE_SIZE)
        if self.objective == "cost":
            return COST_PASS_COUNT * min(pool_size, cost.MAX_SAMPLE_SIZE) / QUERY_SIZE
        has_population = self.shots or not is_long_prompt(problem.initial_prompt)
        return (
            (MAX_POPULATION_PASSES if has_population else EDIT_PASS_COUNT) * pool_size / QUERY_SIZE
        )

    def build_preview_prompt(self, problem: Problem) -> str | None:
        if self.objective == "cost":
            return prompts.build_shortening_request(problem.instruction, problem.constraints, 0.5)
        if not problem.instruction or "edit" not in (self.sources or ["edit"]):
            return None
        context = prompts.RequestContext(
            problem.description,
            problem.splits.labels,
            problem.grader.rubric,
            problem.constraints_by_component,
            self.rewriting.get_example_bytes(problem),
        )
        failure = (
            problem.splits.validation[0],
            Outcome(0, "<a wrong reply>", "<wrong>", ZERO_USAGE),
        )
        prompt = problem.initial_prompt
        return prompts.build_edit_request(context, prompt, prompt.components[0][0], [failure])

    def search(self, env: Environment) -> None:
        pool = ScoredPool(env, self.robustness, self.aggregate, self.batch_size)
        if self.objective == "cost":
            cost.CostSearch(pool, self.tolerance, uses_decoder=self.sources != []).run_stages()
            env.stop("optimizer: no further deletion or rewrite fits the tolerance and the budget")
        sources = self._choose_sources(env) if self.sources is None else self.sources
        demonstrations = None
        if "shots" in sources:
            layout = self.demo_layout or ("auto" if self.shots == "auto" else "inline")
            layouts = get_args(DemoLayout) if layout == "auto" else [layout]
            exemplars = env.exemplars(sys.maxsize)
            count = self._count_demonstrations(exemplars, env.labels)
            demonstrations = DemonstrationGenerator(pool, exemplars, count, layouts)
        ScoreSearch(pool, sources, demonstrations, self.wave_size).run_stages()
        if env.can_draw():  # otherwise the limit that was reached is the stop reason
            env.stop("optimizer: further rounds found no improvement")

    def _count_demonstrations(self, exemplars: Sequence[Example], labels: Sequence[str]) -> int:
        return count_auto_demonstrations(exemplars, labels) if self.shots == "auto" else self.shots

    def _choose_sources(self, env: Environment) -> list[Source]:
        """Return the sources that suit the task and the decoder, in the order of first use."""
        is_short = not is_long_prompt(env.initial_prompt)
        lists_labels = 0 < len(env.labels) <= MAX_LISTED_LABELS and not env.spec.requires_reasoning
        is_suited: dict[Source, bool] = {
            "analogy": is_short and env.has_soft_prompts and not env.spec.requires_reasoning,
            "sample": is_short,
            "soft": is_short and env.has_soft_prompts,
            "rephrase": is_short,
            "revise": is_short,
            "edit": True,
            "labels": lists_labels,
            "shots": bool(self.shots),
        }
        return [source for source, suits in is_suited.items() if suits]
