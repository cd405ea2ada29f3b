"""A prompt with its validation outcomes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

import numpy as np

from acing_cli.evaluation.outcome import Outcome
from acing_cli.prompts.prompt import Prompt


@dataclass
class Candidate:
    """A prompt that has been scored on some validation examples."""

    prompt: Prompt
    instruction: str  # the primary component, with inline demonstrations
    group_indices: Sequence[int] = ()  # the group of each validation example
    outcomes: dict[int, list[Outcome]] = field(default_factory=dict)  # by pool index; repetitions
    queries: list[list[float]] = field(default_factory=list)  # the scores of each whole query
    estimated_score: float | None = None  # for the whole pool; see `Environment.set_estimates`

    @property
    def scores(self) -> list[float]:
        """The score of every outcome, repetitions included."""
        return [outcome.score for repeats in self.outcomes.values() for outcome in repeats]

    @property
    def mean(self) -> float:
        """The mean of `scores`. It is biased if the optimiser chose examples by their outcomes."""
        return fmean(self.scores)

    @property
    def score(self) -> float:
        """The validation score to report: the optimiser's estimate, or else `mean`."""
        return self.mean if self.estimated_score is None else self.estimated_score

    @property
    def group_means(self) -> np.ndarray:
        """The mean score in each group. A group without an outcome gets the overall mean."""
        scores_by_group: list[list[float]] = [[] for _ in range(max(self.group_indices) + 1)]
        for index, repeats in self.outcomes.items():
            scores_by_group[self.group_indices[index]] += [outcome.score for outcome in repeats]
        return np.array([fmean(scores or self.scores) for scores in scores_by_group])
