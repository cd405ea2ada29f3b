"""Successive halving with an item-response model, on the examples where prompts disagree.

The model is Rasch's (1960), with one more term when the objective has several strata:

    E[score of prompt p on example e] = sigmoid(ability[p] + offset[p, stratum(e)] + easiness[e])

It has Gaussian priors, and is fitted by clipped diagonal Newton steps. Graded scores enter through
a quasi-binomial likelihood, whose dispersion is estimated within examples. As in successive
halving (Karnin et al., 2013), the set of active prompts shrinks geometrically with the budget;
here it is ranked again after every batch, so an eliminated prompt can return. Because the model
corrects for each example's easiness, prompts need not be scored on the same examples, and
requests can skip those that nearly every prompt passes or fails.
"""

from collections.abc import Callable, Sequence
from math import ceil, log2

import numpy as np

from acing_cli.optimizers.selection.objective import NO_LABEL, PoolObjective

ABILITY_PRIOR_SD = 0.4  # logits, as are the next two
OFFSET_PRIOR_SD = 0.5
EASINESS_PRIOR_SD = 4.0
NEWTON_STEP_COUNT = 2  # after each batch
MIN_DISPERSION = 0.01
FINAL_PROGRESS = 0.85  # the share of the budget after which only the finalists are active
FINALIST_COUNT = 2
MIN_BATCH_SIZE = 8
BATCH_GROWTH = 0.1  # a batch is this share of the requests so far
PRIOR_COUNT = 0.5  # pseudo-outcomes of each example, at the mean score

Cell = tuple[int, int]
"""A prompt's index and an example's index in the pool."""


def count_entrants(request_budget: int) -> int:
    """Return how many prompts a budget can compare: the largest k with k ceil(log2 k) <= budget."""
    entrant_count = 2
    while (entrant_count + 1) * ceil(log2(entrant_count + 1)) <= request_budget:
        entrant_count += 1
    return entrant_count


class ItemResponseHalving:
    """Decides which (prompt, example) cells to score, and ranks the prompts from their outcomes.

    `example_indices` must be in random order: new examples are taken from its start, so those that
    were seen are a random sample. With `has_incumbent`, prompt 0 is always active. `penalties`, of
    shape (prompts,), are subtracted from the objective to break near ties.
    """

    def __init__(
        self,
        prompt_count: int,
        example_indices: np.ndarray,
        objective: PoolObjective,
        has_incumbent: bool = False,
        penalties: np.ndarray | None = None,
    ) -> None:
        self._objective = objective
        self._indices = objective.interleave_strata(example_indices)
        self._columns = {index: column for column, index in enumerate(self._indices.tolist())}
        self._strata = objective.strata[self._indices]
        self._has_incumbent = has_incumbent
        self._penalties = np.zeros(prompt_count) if penalties is None else penalties
        shape = (prompt_count, len(self._indices))
        self._is_observed = np.zeros(shape, dtype=bool)
        self._scores = np.zeros(shape)
        self._wrong_labels = np.full(shape, NO_LABEL)
        self._example_wrong_labels = np.full(shape[1], NO_LABEL)  # stands in for unobserved cells
        self._ability = np.zeros(prompt_count)
        self._offsets = np.zeros((prompt_count, objective.stratum_count))
        self._easiness = np.zeros(shape[1])
        self._dispersion = 1.0

    def record_outcome(self, cell: Cell, score: float, wrong_label: int = NO_LABEL) -> None:
        """Store one outcome. An example outside `example_indices` is ignored."""
        if (column := self._columns.get(cell[1])) is None:
            return
        self._is_observed[cell[0], column] = True
        self._scores[cell[0], column] = score
        self._wrong_labels[cell[0], column] = wrong_label
        if wrong_label != NO_LABEL:
            self._example_wrong_labels[column] = wrong_label

    def run_batches(
        self,
        score_cells: Callable[[Sequence[Cell]], None],
        get_remaining_budget: Callable[[], int],
        min_batch_size: int = MIN_BATCH_SIZE,
    ) -> None:
        """Spend the budget. `score_cells` must call `record_outcome` for the cells that it scores.

        It returns early when every cell is observed, or when a batch yields no outcome.
        """
        total_budget = get_remaining_budget()
        self._fit_model(step_count=4 * NEWTON_STEP_COUNT)
        while (remaining := get_remaining_budget()) > 0:
            spent = max(total_budget - remaining, 0)
            batch_size = min(max(min_batch_size, int(BATCH_GROWTH * spent)), remaining)
            observed_count = self._is_observed.sum()
            if cells := self._plan_batch(spent / total_budget, batch_size):
                score_cells(cells)
            if self._is_observed.sum() == observed_count:
                return
            self._fit_model(NEWTON_STEP_COUNT)

    def rank_prompts(self) -> list[int]:
        """Return the indices of the prompts that have an outcome, best first."""
        ranking = np.argsort(-self._compute_merits(), kind="stable")
        return ranking[self._is_observed.any(axis=1)[ranking]].tolist()

    def estimate_values(self) -> np.ndarray:
        """Return each prompt's objective on the examples that any prompt was scored on.

        The model fills in the unobserved cells. Unlike a prompt's raw mean, this does not depend
        on which of those examples it was given.
        """
        columns, scores, wrong_labels = self._complete_scores()
        if not len(columns):
            return np.zeros(len(scores))
        return self._objective.compute_values(self._indices[columns], scores, wrong_labels)

    def estimate_mean_scores(self) -> np.ndarray:
        """Return each prompt's estimated mean score on the pool, whatever the objective."""
        columns, scores, _ = self._complete_scores()
        strata = self._strata[columns]
        weights = np.bincount(self._objective.strata)[strata] / np.bincount(strata)[strata]
        return scores @ weights / max(weights.sum(), 1)

    def _compute_merits(self) -> np.ndarray:
        return self.estimate_values() - self._penalties

    def _predict_scores(self, prompts: np.ndarray, columns: np.ndarray) -> np.ndarray:
        offsets = self._offsets[prompts, self._strata[columns]]
        return 1 / (1 + np.exp(-self._ability[prompts] - offsets - self._easiness[columns]))

    def _complete_scores(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the seen columns, and scores and wrong labels of shape (prompts, seen)."""
        columns = np.flatnonzero(self._is_observed.any(axis=0))
        predicted = self._predict_scores(np.arange(len(self._ability))[:, None], columns)
        is_observed = self._is_observed[:, columns]
        scores = np.where(is_observed, self._scores[:, columns], predicted)
        wrong_labels = np.where(
            is_observed, self._wrong_labels[:, columns], self._example_wrong_labels[columns]
        )
        return columns, scores, wrong_labels

    def _summarize_examples(self) -> tuple[np.ndarray, np.ndarray, float]:
        """Return each example's outcome count and total score, and the mean over examples."""
        counts = self._is_observed.sum(axis=0)
        totals = self._scores.sum(axis=0)
        mean_score = ((totals / counts.clip(1)).sum() + 1) / (np.count_nonzero(counts) + 2)
        return counts, totals, mean_score

    def _fit_model(self, step_count: int) -> None:
        prompts, columns = np.nonzero(self._is_observed)
        if not len(prompts):
            return
        scores = self._scores[prompts, columns]
        counts, totals, mean_score = self._summarize_examples()
        # The variance within examples, over what binary scores with the same means would have.
        means = (totals / counts.clip(1))[columns]
        variance = ((scores - means) ** 2).sum()
        binary_variance = (means * (1 - means))[counts[columns] > 1].sum()
        self._dispersion = max((variance + 1e-6) / (binary_variance + 1e-6), MIN_DISPERSION)

        def take_newton_step(
            parameters: np.ndarray, owners: np.ndarray, prior_mean: float, prior_sd: float
        ) -> None:
            predicted = self._predict_scores(prompts, columns)
            precision = self._dispersion / prior_sd**2
            gradient = np.bincount(owners, scores - predicted, len(parameters))
            information = np.bincount(owners, predicted * (1 - predicted), len(parameters))
            step = (gradient - precision * (parameters - prior_mean)) / (information + precision)
            parameters += step.clip(-1.5, 1.5)

        easiness_mean = 1.5 * np.log(mean_score / (1 - mean_score))
        offset_owners = prompts * self._offsets.shape[1] + self._strata[columns]
        for _ in range(step_count):
            take_newton_step(self._easiness, columns, easiness_mean, EASINESS_PRIOR_SD)
            take_newton_step(self._ability, prompts, 0.0, ABILITY_PRIOR_SD)
            if self._offsets.shape[1] > 1:
                take_newton_step(self._offsets.reshape(-1), offset_owners, 0.0, OFFSET_PRIOR_SD)

    def _plan_batch(self, progress: float, batch_size: int) -> list[Cell]:
        """Give each request to the active prompt with the fewest outcomes, on its best example."""
        prompt_count, example_count = self._scores.shape
        is_taken = self._is_observed.copy()
        prompt_counts = is_taken.sum(axis=1)
        merits = self._compute_merits()
        ranks = (
            np.where(prompt_counts < example_count, -merits, np.inf)
            .argsort(kind="stable")
            .argsort()
        )
        shrinkage = (FINALIST_COUNT / prompt_count) ** (progress / FINAL_PROGRESS)
        active_count = max(FINALIST_COUNT, round(prompt_count * shrinkage))
        is_active = (ranks < active_count) | (prompt_counts == 0)
        is_active[0] |= self._has_incumbent
        # An inactive prompt gets requests only when the active ones have no example left.
        queue_keys = np.where(
            is_active, prompt_counts + ranks / prompt_count, example_count + ranks
        )
        queue_keys[prompt_counts == example_count] = np.inf

        counts, totals, mean_score = self._summarize_examples()
        alpha = totals + PRIOR_COUNT * mean_score
        beta = counts - totals + PRIOR_COUNT * (1 - mean_score)
        means = totals / counts.clip(1)
        variances = (self._scores**2).sum(axis=0) - totals * means
        dispersions = (variances + self._dispersion) / (totals * (1 - means) + 1)
        priorities = _compute_disagreement(alpha, beta) * dispersions
        is_seen = counts > 0
        priorities[~is_seen] = (priorities[is_seen].sum() + 0.2 * self._dispersion) / (
            is_seen.sum() + 2
        )
        weights = self._compute_column_weights(int(ranks.argmin()))
        priorities *= weights

        cells: list[Cell] = []
        while len(cells) < batch_size and np.isfinite(
            queue_keys[prompt := int(queue_keys.argmin())]
        ):
            column = int(np.where(is_taken[prompt], -1, priorities).argmax())
            cells.append((prompt, int(self._indices[column])))
            is_taken[prompt, column] = True
            prompt_counts[prompt] += 1
            if prompt_counts[prompt] == example_count:
                queue_keys[prompt] = np.inf
            elif is_active[prompt]:
                queue_keys[prompt] += 1
            # A pending request counts as the majority outcome, which diversifies the batch.
            (alpha if alpha[column] > beta[column] else beta)[column] += 1
            disagreement = _compute_disagreement(alpha[column], beta[column])
            priorities[column] = disagreement * dispersions[column] * weights[column]
        return cells

    def _compute_column_weights(self, leader: int) -> np.ndarray:
        if self._objective.stratum_count == 1:
            return np.ones(len(self._indices))
        columns, scores, _ = self._complete_scores()
        weights = self._objective.compute_example_weights(self._indices[columns], scores[leader])
        return np.sqrt(weights[self._indices])


def _compute_disagreement(alpha: np.ndarray, beta: np.ndarray) -> np.ndarray:
    """Return E[p (1 - p)] for p ~ Beta(alpha, beta): half the chance that two prompts differ."""
    return alpha * beta / ((alpha + beta) * (alpha + beta + 1))
