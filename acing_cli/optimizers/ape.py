"""APE and its variants.

Zhou et al. (2023), "Large Language Models Are Human-Level Prompt Engineers".
"""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from pydantic import Field, PositiveInt

from acing_cli.core.errors import Exhausted
from acing_cli.optimizers.base import Optimizer, select_best_mean
from acing_cli.scoring.objectives import Ball
from acing_cli.search.candidate import Candidate
from acing_cli.search.environment import Environment

PSEUDO_COUNT = 0.001  # keeps the bound of an unscored arm finite


class Ape(Optimizer):
    """Samples instructions ρ ~ p(ρ | demonstrations), and selects the best mean score."""

    draws = "text"
    uses_final_selection = True

    batch_size: PositiveInt = 15

    def search(self, env: Environment) -> None:
        """Sample and score batches until the budget ends."""
        while True:
            env.score(env.sample(self.batch_size))


class ApeUcb(Optimizer):
    """APE with a fixed pool of instructions, whose examples are allocated by UCB.

    Each round, the arms i with the highest μᵢ + √(ln Σⱼ nⱼ / nᵢ) are scored on further examples,
    where μᵢ is the mean of the nᵢ scores that arm i has so far.
    """

    draws = "text"

    pool_size: PositiveInt = 50
    batch_size: PositiveInt = 25  # proposals that are sampled together
    share_per_round: float = Field(default=0.33, gt=0, le=1)  # of the arms
    examples_per_pull: PositiveInt = 5

    def search(self, env: Environment) -> None:
        """Pull arms until the budget ends or every arm has had every example."""
        instructions = self._sample_pool(env)
        pull_count = max(round(self.share_per_round * len(instructions)), 1)
        score_sums = np.zeros(len(instructions))
        example_counts = np.zeros(len(instructions), dtype=int)
        while (open_arms := np.flatnonzero(example_counts < env.pool_size)).size:
            counts = example_counts + PSEUDO_COUNT
            bounds = score_sums / counts + np.sqrt(max(np.log(counts.sum()), 0) / counts)
            shuffled_arms = env.rng.permutation(open_arms)  # breaks ties at random
            arms = shuffled_arms[np.argsort(-bounds[shuffled_arms], kind="stable")[:pull_count]]
            pulls = [
                (arm, index)
                for arm in arms.tolist()
                for index in range(example_counts[arm], env.pool_size)[: self.examples_per_pull]
            ]
            scores = env.score_examples([(instructions[arm], index) for arm, index in pulls])
            for (arm, _), score in zip(pulls, scores, strict=True):
                score_sums[arm] += score
                example_counts[arm] += 1

    def choose(self, candidates: Sequence[Candidate]) -> Candidate:
        """Select the best mean, as published, regardless of its number of examples."""
        return select_best_mean(candidates)

    def _sample_pool(self, env: Environment) -> list[str]:
        pool = dict.fromkeys(env.candidates)  # the user's prompt is an arm too
        initial_count = len(pool)
        with suppress(Exhausted):  # if the draws run out, the partial pool is still scored
            # Under a cap, sampling reduces `queries_left`; each arm must keep one query.
            while (
                missing := min(self.pool_size, initial_count + env.queries_left) - len(pool)
            ) > 0:
                pool |= dict.fromkeys(filter(None, env.sample(min(self.batch_size, missing))))
        return list(pool)


class DroText(Ape):
    """APE's samples, selected by min over w in `ball` of Σ_g w_g · mean score on group g.

    This is the "DRO without BO" ablation of DRO-InstructZero.
    """

    ball: Ball = Ball()

    @property
    def robustness(self) -> Ball:
        """The group weightings over which the worst case is taken."""
        return self.ball
