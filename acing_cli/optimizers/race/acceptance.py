"""The paired test that a challenger must pass to replace the user's prompt."""

import numpy as np

from acing_cli.optimizers.selection.pool import REPLACEMENT_Z, ScoredPool
from acing_cli.prompts.prompt import Prompt

EARLY_Z = 2.3  # higher than the final threshold, because the test looks after every batch
SINGLE_CHALLENGER_Z = 1.28
ALL_EXAMPLES_Z = 2.0
FUTILITY_Z = -1.5
MIN_BATCH_SIZE = 8  # examples; each takes up to two requests
UNRELATED_WEIGHT = 0.15


class AcceptanceTest:
    """Keeps the user's prompt nominated until a challenger beats it on shared examples.

    `incumbent` is that prompt, and None once it is beaten or if there is none. From then on the
    search's own leader is nominated.
    """

    def __init__(self, pool: ScoredPool, incumbent: Prompt | None) -> None:
        self._pool = pool
        self.incumbent = incumbent
        self.is_shown = np.zeros(pool.size, dtype=bool)  # a challenger's gains there do not count

    def nominate_leader(self, leader: Prompt) -> None:
        """Nominate `leader`, or the incumbent if that still stands."""
        self._pool.nominate_prompt(self.incumbent or leader, leader)

    def try_early_acceptance(self, challenger: Prompt) -> bool:
        """Accept `challenger` if known outcomes are decisive; return whether it is nominated."""
        if self.incumbent and self._compute_z(challenger, self.incumbent) > EARLY_Z:
            self.incumbent = None
        self.nominate_leader(challenger)
        return self.incumbent is None

    def collect_evidence(
        self, challenger: Prompt, budget: int, affinities: np.ndarray, is_untouched: np.ndarray
    ) -> None:
        """Score both prompts on more examples, until the test is decided or `budget` is spent.

        Examples that the search never scored (`is_untouched`) come first, in a random order that
        favours those that the challenger's edits are about (`affinities`). No outcome affects
        that order.
        """
        pool = self._pool
        incumbent = self.incumbent
        if incumbent is None or incumbent == challenger:
            return
        keys = pool.env.rng.exponential(size=pool.size) / (affinities**2 + UNRELATED_WEIGHT)
        order = np.lexsort((keys, ~is_untouched, self.is_shown))
        is_paired = np.isfinite(pool.get_scores(challenger) + pool.get_scores(incumbent))
        order = order[~is_paired[order]]
        if pool.objective.stratum_count > 1:
            order = pool.objective.interleave_strata(order[~self.is_shown[order]])
        reserve = max(pool.env.examples_left - budget, 0)
        min_size = max(MIN_BATCH_SIZE, pool.min_batch_size // 4)
        start = 0
        while (
            not self.try_early_acceptance(challenger)
            and self._compute_z(challenger, incumbent) > FUTILITY_Z
        ):
            size = min(max(min_size, start // 2), (pool.env.examples_left - reserve) // 2)
            if size <= 0 or start >= len(order):
                return
            indices = order[start : start + size].tolist()
            pool.score_pairs((each, index) for index in indices for each in (incumbent, challenger))
            start += size

    def conclude_test(self, challenger: Prompt, has_many_rivals: bool) -> None:
        """Apply the final threshold, and nominate the winner.

        The threshold is higher if `challenger` was selected among many on the same examples.
        """
        pool = self._pool
        if incumbent := self.incumbent:
            min_z = REPLACEMENT_Z if has_many_rivals else SINGLE_CHALLENGER_Z
            # A small pool has few failures that were not shown. They need only agree in sign.
            if (
                not has_many_rivals
                and pool.compute_paired_z(challenger, incumbent) > ALL_EXAMPLES_Z
            ):
                min_z = 0
            if self._compute_z(challenger, incumbent) > min_z:
                self.incumbent = None
            else:
                pool.explain_retention(challenger, incumbent)
        self.nominate_leader(challenger)

    def _compute_z(self, challenger: Prompt, incumbent: Prompt) -> float:
        return self._pool.compute_paired_z(challenger, incumbent, self.is_shown)
