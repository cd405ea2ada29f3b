"""What is known of each example under the current prompt, and which examples to look at next.

An example's failure probability is a kernel estimate from its neighbours' latest outcomes, with
the squared TF-IDF cosine as the kernel. Where the texts share no informative term, every estimate
is the overall failure rate, and the choices below become random.
"""

from collections.abc import Iterable

import numpy as np

from acing_cli.core.normalization import normalize_answer
from acing_cli.evaluation.outcome import Outcome
from acing_cli.optimizers.race.similarity import TermIndex
from acing_cli.optimizers.selection.pool import ScoredPool
from acing_cli.prompts.prompt import Prompt

FAILURE_QUANTILE = 0.75
HOLDOUT_PERIOD = 4  # every fourth example is held out
PRIOR_WEIGHT = 0.5  # of the overall failure rate, in neighbours
STALENESS_PER_VERSION = 0.1
MAX_STALENESS = 0.6  # a failure that is staler must be scored again before it is shown
SHOW_DISCOUNT = 0.8  # of a failure's priority, for each earlier request that showed it
STRIKE_DISCOUNT = 0.5  # for each edit that did not fix it
MAX_STRIKES = 4
HARMFUL_FIX_STRIKES = 2
REPEAT_DISCOUNT = 0.3  # for each other request of the same round that shows it
SAME_CONFUSION_BONUS = 1.3
MIN_LABEL_TRUST = 0.5
MIN_MINING_PRIORITY = 0.002
MIN_AFFINITY = 0.2


class FailureTracker:
    """The latest outcome of each example along a lineage of prompts.

    All arrays have shape (pool.size,). `staleness` is the probability that an accepted edit has
    changed the outcome since it was observed; it is 1 for an example without an outcome.
    """

    def __init__(self, pool: ScoredPool) -> None:
        self._pool = pool
        self._rng = pool.env.rng
        examples = list(map(pool.get_example, range(pool.size)))
        self.input_index = TermIndex([each.input for each in examples])
        self.target_index = TermIndex([each.targets[0] for each in examples])
        self.similarities = self.input_index.compute_similarities()
        self._kernel = self.similarities**2
        labels = [normalize_answer(each.targets[0]) if pool.env.labels else "" for each in examples]
        self._labels = np.unique(labels, return_inverse=True)[1]
        self._same_label_kernel = self._kernel * (self._labels[:, None] == self._labels)
        # How far each label agrees with its neighbours' labels, in (0, 1].
        votes = self._kernel @ (self._labels[:, None] == np.arange(self._labels.max() + 1))
        self.label_trust = (self._same_label_kernel.sum(axis=1) + 1) / (votes.max(axis=1) + 1)

        self.outcomes: dict[int, Outcome] = {}
        self.scores = np.full(pool.size, np.nan)
        self.staleness = np.ones(pool.size)
        self.version = 0
        self.pass_versions = np.full(pool.size, -1)  # the latest version that passed the example
        self.observed_versions = np.full(pool.size, -1)
        self.show_counts = np.zeros(pool.size, dtype=int)
        self.strike_counts = np.zeros(pool.size, dtype=int)
        self.is_holdout = np.zeros(pool.size, dtype=bool)

    @property
    def is_failure(self) -> np.ndarray:
        """Whether the latest score is below 1 and, for graded scores, not among the best."""
        recent_scores = self.scores[self.staleness <= MAX_STALENESS]
        threshold = np.quantile(recent_scores, FAILURE_QUANTILE) if len(recent_scores) else 1
        return (self.scores < 1) & (self.scores <= threshold + 1e-9)

    @property
    def is_open(self) -> np.ndarray:
        """Whether an example is a recent failure that is still worth showing to the proposer."""
        is_workable = (self.strike_counts < MAX_STRIKES) & ~self.is_holdout
        return self.is_failure & (self.staleness <= MAX_STALENESS) & is_workable

    @property
    def is_regression(self) -> np.ndarray:
        """Whether an example fails that an earlier version passed."""
        return self.is_failure & (self.pass_versions >= 0) & ~self.is_holdout

    def hold_out_examples(self) -> None:
        """Keep some examples of each stratum from the search, as evidence for the final check."""
        by_stratum = np.argsort(self._pool.objective.strata, kind="stable")
        self.is_holdout[by_stratum[HOLDOUT_PERIOD - 1 :: HOLDOUT_PERIOD]] = True

    def record_outcomes(self, prompt: Prompt, indices: Iterable[int] | None = None) -> None:
        """Take the outcomes of `prompt` at `indices`, by default all, as the latest ones."""
        outcomes = self._pool.get_outcomes(prompt)
        for index in outcomes.keys() if indices is None else outcomes.keys() & set(indices):
            outcome = outcomes[index]
            if outcome is not self.outcomes.get(index):
                self.observed_versions[index] = self.version
            if outcome.score >= 1:
                self.pass_versions[index] = self.version
            self.outcomes[index] = outcome
            self.scores[index] = outcome.score
            self.staleness[index] = 0

    def advance_version(self, affinities: np.ndarray) -> None:
        """Note that the prompt changed; `affinities` say how likely each example is affected."""
        self.version += 1
        self.staleness = 1 - (1 - self.staleness) * (1 - STALENESS_PER_VERSION) * (1 - affinities)

    def estimate_scores(self) -> np.ndarray:
        """Return each example's expected score under the current prompt."""
        scores = np.nan_to_num(self.scores)
        return (1 - self.staleness) * scores + self.staleness * self._predict_from_neighbors()

    def compute_weights(self) -> np.ndarray:
        """Return each example's influence on the objective, with mean 1."""
        indices = np.arange(self._pool.size)
        return self._pool.objective.compute_example_weights(indices, self.estimate_scores())

    def choose_examples_to_score(self, count: int) -> list[int]:
        """Return up to `count` examples that are likely to reveal new, common kinds of failure."""
        # A neighbour of an open failure would mostly repeat it.
        novelty = 1 - self._kernel[:, self.is_open].max(axis=1, initial=0)
        priorities = self.staleness * (1 - self._predict_from_neighbors())
        priorities[self.is_holdout | self.is_open | (priorities < MIN_MINING_PRIORITY)] = 0
        priorities *= (0.05 + novelty) * np.sqrt(self._compute_gains()) * self._draw_noise()
        return self._choose_diverse(priorities, count)

    def choose_failure_batches(self, batch_count: int, batch_size: int) -> list[list[int]]:
        """Return batches of open failures: valuable ones first, few near-duplicates in a batch."""
        priorities = self.is_open * self._compute_gains() * (1 - np.nan_to_num(self.scores))
        priorities *= SHOW_DISCOUNT**self.show_counts * STRIKE_DISCOUNT**self.strike_counts
        confusions = np.full(self._pool.size, -1)
        ids_by_confusion: dict[tuple[int, str | None], int] = {}
        for index in np.flatnonzero(priorities).tolist():
            confusion = (self._labels[index], self.outcomes[index].predicted_label)
            confusions[index] = ids_by_confusion.setdefault(confusion, len(ids_by_confusion))
        batches = []
        for _ in range(batch_count if priorities.any() else 0):
            batch = self._choose_diverse(priorities * self._draw_noise(), batch_size, confusions)
            coverage = self._kernel[batch].max(axis=0)
            coverage[batch] = 1
            priorities *= 1 - (1 - REPEAT_DISCOUNT) * coverage
            batches.append(batch)
        return batches

    def choose_contrasts(self, failures: list[int], count: int) -> list[int]:
        """Return passed examples that resemble `failures` and have other labels."""
        is_other_label = self._labels[failures, None] != self._labels
        priorities = (self.similarities[failures] * is_other_label).max(axis=0)
        priorities[~(self.scores >= 1) | self.is_holdout | (priorities < MIN_AFFINITY)] = 0
        return self._choose_diverse(priorities, count)

    def choose_check_examples(
        self, relevances: np.ndarray, fixed: list[int], excluded: list[int], count: int
    ) -> list[int]:
        """Return up to `count` examples on which to check an edit that fixed those at `fixed`.

        They alternate between examples that the edit names and may break, similar ones that it
        should also fix, similar ones that it may break, and random ones that pass.
        """
        expected = self.estimate_scores()
        has_same_label = np.isin(self._labels, self._labels[fixed])
        named, similar = (
            np.where(values < MIN_AFFINITY, 0, values**2) * self.label_trust * self._draw_noise()
            for values in (relevances, self.similarities[fixed].max(axis=0))
        )
        risks = expected * np.where(has_same_label, 0.3, 1)
        passing = (self.scores >= 1) * 0.5 + self._rng.random(self._pool.size)
        cycle = [
            (named + 0.1 * similar) * risks,
            (named + similar) * (1 - expected) * np.where(has_same_label, 1, 0.1),
            similar * risks,
            passing,
        ]
        weights = (~self.is_holdout).astype(float)
        weights[excluded] = 0
        chosen = []
        for step in range(count):
            priorities = cycle[step % len(cycle)] * weights
            if not priorities.any() and step % 2:
                priorities = passing * weights
            if priorities.any():
                chosen.append(int(priorities.argmax()))
                weights *= 1 - 0.5 * self._kernel[chosen[-1]]
                weights[chosen[-1]] = 0
        return chosen

    def choose_random_examples(self, count: int, excluded: list[int]) -> list[int]:
        """Return up to `count` examples, whatever their outcomes."""
        is_available = ~self.is_holdout
        is_available[excluded] = False
        return self._rng.permutation(np.flatnonzero(is_available))[:count].tolist()

    def find_suspected_label_errors(self) -> list[int]:
        """Return failures that resisted edits, or whose fix broke others; least trusted first."""
        min_strikes = np.where(self.label_trust < MIN_LABEL_TRUST, HARMFUL_FIX_STRIKES, MAX_STRIKES)
        suspects = np.flatnonzero((self.scores == 0) & (self.strike_counts >= min_strikes))
        return suspects[np.argsort(self.label_trust[suspects], kind="stable")].tolist()

    def _predict_from_neighbors(self) -> np.ndarray:
        confidences = 1 - self.staleness
        totals = confidences * np.nan_to_num(self.scores)
        # Failures are oversampled, so each example counts inversely to its scored neighbours.
        weights = 1 / (1 + self._kernel @ confidences)
        mean_score = (weights @ totals + 0.5) / (weights @ confidences + 1)
        return (self._kernel @ totals + PRIOR_WEIGHT * mean_score) / (
            self._kernel @ confidences + PRIOR_WEIGHT
        )

    def _compute_gains(self) -> np.ndarray:
        """Return the expected gain in the objective from a general fix of each example."""
        expected = self.estimate_scores()
        weights = self.compute_weights()
        return (
            weights + self._same_label_kernel @ (weights * (1 - expected))
        ) * self.label_trust**2

    def _choose_diverse(
        self, priorities: np.ndarray, count: int, confusions: np.ndarray | None = None
    ) -> list[int]:
        chosen: list[int] = []
        while len(chosen) < count and priorities.any():
            index = int(priorities.argmax())
            priorities = priorities * (1.05 - self._kernel[index])
            if confusions is not None and confusions[index] not in confusions[chosen]:
                priorities[confusions == confusions[index]] *= SAME_CONFUSION_BONUS
            priorities[index] = 0
            chosen.append(index)
        return chosen

    def _draw_noise(self) -> np.ndarray:
        return self._rng.uniform(0.6, 1, self._pool.size)
