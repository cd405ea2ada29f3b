"""What a search maximises, as a function of per-example scores on the validation pool."""

from dataclasses import dataclass

import numpy as np

from acing_cli.scoring.objectives import Ball

NO_LABEL = -1  # the answer was correct, or was none of the labels
SWAP_COUNT = 400
UNIFORM_WEIGHT_SHARE = 0.3  # the worst group is only estimated, so every group keeps some weight


@dataclass(frozen=True)
class PoolObjective:
    """The mean over strata of the mean score in each, unless `ball` or `is_macro_f1` is set.

    One stratum gives the mean score, and one stratum for each label gives balanced accuracy.
    """

    strata: np.ndarray  # (pool_size,) the index of each example's group or label
    ball: Ball | None = None  # take the worst weighting of the strata within it
    is_macro_f1: bool = False  # the strata are labels

    @classmethod
    def for_mean(cls, pool_size: int) -> "PoolObjective":
        """Return the objective that is the mean score."""
        return cls(np.zeros(pool_size, dtype=int))

    @property
    def stratum_count(self) -> int:
        """The number of groups or labels."""
        return int(self.strata.max()) + 1

    def compute_values(
        self, indices: np.ndarray, scores: np.ndarray, wrong_labels: np.ndarray
    ) -> np.ndarray:
        """Return the objective, of shape (prompts,), on the examples at `indices`.

        `scores` and `wrong_labels` have shape (prompts, len(indices)). A score may be an expected
        one; its complement is then the probability of answering with the wrong label.
        Strata without an example at `indices` are left out.
        """
        present, local_strata, counts = np.unique(
            self.strata[indices], return_inverse=True, return_counts=True
        )
        means = scores @ ((local_strata[:, None] == np.arange(len(present))) / counts)
        if self.ball:
            return self.ball.compute_worst_group_value(means)
        if not self.is_macro_f1:
            return means.mean(axis=1)
        # F1 = 2 TP / (TP + FP + support). Examples are reweighted to the pool's label counts.
        support = np.bincount(self.strata)[present]
        errors = (1 - scores) * (support / counts)[local_strata]
        false_positives = np.zeros((len(scores), self.stratum_count + 1))  # last column: NO_LABEL
        np.add.at(false_positives, (np.arange(len(scores))[:, None], wrong_labels), errors)
        true_positives = means * support
        f1_scores = 2 * true_positives / (true_positives + false_positives[:, present] + support)
        return f1_scores.mean(axis=1)

    def compute_example_weights(self, indices: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Return each pool example's influence on the objective, with mean 1.

        `scores` are one prompt's at `indices`; they decide which groups are the worst.
        """
        sizes = np.bincount(self.strata)
        weights = np.full(len(sizes), 1 / len(sizes))
        if self.ball:
            totals = np.bincount(self.strata[indices], scores, len(sizes))
            counts = np.bincount(self.strata[indices], minlength=len(sizes))
            worst_weights = self.ball.compute_worst_weights((totals + 0.5) / (counts + 1), weights)
            weights = UNIFORM_WEIGHT_SHARE * weights + (1 - UNIFORM_WEIGHT_SHARE) * worst_weights
        example_weights = weights[self.strata] / sizes[self.strata]
        return example_weights / example_weights.mean()

    def compute_paired_z(
        self, indices: np.ndarray, scores: np.ndarray, wrong_labels: np.ndarray
    ) -> float:
        """Return the first prompt's lead over the second, in standard deviations under the null.

        `scores` and `wrong_labels` have shape (2, len(indices)). Under the null hypothesis each
        example's two outcomes are exchangeable. For the mean of binary scores the result is
        McNemar's (wins - losses) / sqrt(wins + losses).
        """
        differences = scores[0] - scores[1]
        if not differences.any():
            return 0.0
        if self.stratum_count == 1:
            return float(differences.sum() / np.linalg.norm(differences))
        is_swapped = np.random.default_rng(0).random((SWAP_COUNT + 1, len(indices))) < 0.5
        is_swapped[0] = False
        first, second = (
            self.compute_values(
                indices,
                np.where(is_swapped, scores[1 - side], scores[side]),
                np.where(is_swapped, wrong_labels[1 - side], wrong_labels[side]),
            )
            for side in (0, 1)
        )
        leads = first - second
        return float(leads[0] / max(np.sqrt((leads[1:] ** 2).mean()), 1e-9))

    def interleave_strata(self, indices: np.ndarray) -> np.ndarray:
        """Return `indices` in round-robin order of their strata, so that a prefix covers all."""
        strata = self.strata[indices]
        by_stratum = np.argsort(strata, kind="stable")
        ranks = np.empty(len(indices), dtype=int)
        sorted_strata = strata[by_stratum]
        ranks[by_stratum] = np.arange(len(indices)) - np.searchsorted(sorted_strata, sorted_strata)
        return indices[np.argsort(ranks, kind="stable")]
