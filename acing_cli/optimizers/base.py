"""The base classes of optimisers, and the default choice of a winner."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from math import inf
from typing import ClassVar, Literal

import numpy as np

from acing_cli.core.settings import Settings
from acing_cli.prompts.prompt import Prompt
from acing_cli.scoring.aggregates import AggregateName
from acing_cli.scoring.objectives import Ball
from acing_cli.search.candidate import Candidate
from acing_cli.search.environment import Environment
from acing_cli.search.proposal_prompts import Rewriting
from acing_cli.tasks.problem import Problem

Draws = Literal["soft prompts", "text", "nothing"]


class Optimizer(Settings):
    """A search method. Its fields are its hyperparameters.

    It must be deterministic given `env.rng` and the environment's answers, because a run resumes
    by replaying it.
    """

    draws: ClassVar[Draws] = "soft prompts"
    """What it asks of the decoder."""

    needs_hidden_states: ClassVar[bool] = False

    scores_initial_prompt: ClassVar[bool] = True
    """Whether the run spends a query on the user's prompt before `search`."""

    uses_final_selection: ClassVar[bool] = False
    """Whether, under `protocol=sound`, part of the budget is withheld for the selector."""

    @property
    def rewriting(self) -> Rewriting | None:
        """The settings of its own prompts to the decoder, if it sends any."""
        return None

    @property
    def robustness(self) -> Ball | None:
        """The weightings of the groups whose worst score it maximises; None for the mean."""
        return None

    @property
    def aggregate(self) -> AggregateName:
        """The statistic of the test outcomes that decides the verdict."""
        return "mean"

    @property
    def cost_tolerance(self) -> float | None:
        """If it minimises cost, the largest acceptable loss of score."""
        return None

    def check_problem(self, problem: Problem) -> None:
        """Raise if these settings cannot work on `problem`. It is called before any request."""

    def prepare_problem(self, problem: Problem) -> Problem:
        """Check `problem`, and return it as this optimiser's run is planned with it."""
        self.check_problem(problem)
        if self.rewriting and self.rewriting.shows_validation:
            return replace(problem, shows_validation=True)
        return problem

    def build_longest_prompt(self, problem: Problem) -> Prompt:
        """Return a prompt that renders at least as long as any candidate, for the plan."""
        return problem.build_longest_prompt()

    def estimate_candidate_count(self, queries: int, draws: float = inf) -> int:
        """Return about how many candidates it tries with this allowance, for the plan."""
        return int(min(queries, draws))

    def estimate_converged_queries(self, problem: Problem) -> float:
        """Return after about how many queries it stops by itself, for the expected cost."""
        return inf

    def build_preview_prompt(self, problem: Problem) -> str | None:
        """Return a typical prompt to the decoder for the dry run; None for `env.sample`'s."""
        return None

    @abstractmethod
    def search(self, env: Environment) -> None:
        """Act on `env` until it raises. After a collapse this is called again, in a new epoch."""

    def choose(self, candidates: Sequence[Candidate]) -> Candidate:
        """Return the winner; it is not called if one was nominated. The first wins a tie."""
        if ball := self.robustness:
            return select_most_robust(candidates, ball)
        # 1 / sqrt(n) bounds two standard errors, so a few lucky examples cannot win.
        return max(candidates, key=lambda each: each.mean - len(each.scores) ** -0.5)


class JointOptimizer(Optimizer):
    """An optimiser that searches a suite's tasks together. Others search them in sequence."""

    @abstractmethod
    def search_jointly(self, envs: Sequence[Environment]) -> None:
        """As `search`, but it must catch each environment's `Exhausted` and continue the rest."""


class GivenInstruction(Optimizer):
    """No search: one instruction that is known in advance is scored and tested."""

    draws = "nothing"

    @abstractmethod
    def get_initial_instruction(self, problem: Problem) -> str | Prompt:
        """Return the instruction, or raise an error that says why `problem` has none."""

    def search(self, env: Environment) -> None:
        """Do nothing: the run has already scored the initial instruction."""


def select_best_mean(candidates: Sequence[Candidate]) -> Candidate:
    """Return the first candidate with the highest mean score."""
    return max(candidates, key=lambda candidate: candidate.mean)


def select_most_robust(candidates: Sequence[Candidate], ball: Ball) -> Candidate:
    """Return the first candidate with the highest score under the worst weighting in `ball`."""
    group_means = np.array([candidate.group_means for candidate in candidates])
    values = ball.compute_worst_group_value(group_means)
    return candidates[int(values.round(9).argmax())]  # rounding keeps exact ties
