"""Comparison of methods across tasks and seeds.

`scores` has the shape (tasks, methods, seeds), with NaN where a run is missing.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

TIE = 0.005 - 1e-9  # the largest difference between scores that print alike
MAX_ENUMERATED_COUNT = 14  # of differences, for the exact signed-rank test


def average_over_seeds(scores: np.ndarray) -> np.ndarray:
    """Return the mean over the last axis, or NaN where there is no run."""
    return np.ma.masked_invalid(scores).mean(axis=-1).filled(np.nan)


def select_complete_cells(scores: np.ndarray) -> np.ndarray:
    """Set to NaN each (task, seed) that some method lacks. A method without runs is ignored."""
    is_present = ~np.isnan(scores)
    is_complete = is_present[:, is_present.any(axis=(0, 2))].all(axis=1, keepdims=True)
    return np.where(is_complete, scores, np.nan)


def compute_task_means(scores: np.ndarray) -> np.ndarray:
    """Return the means over complete cells, with shape (tasks that have any, methods)."""
    means = average_over_seeds(select_complete_cells(scores))
    return means[~np.isnan(means).all(axis=1)]


def mark_best(means: np.ndarray) -> np.ndarray:
    """Return a mask of the best methods along the last axis, including ties."""
    return means >= np.nan_to_num(means, nan=-np.inf).max(axis=-1, keepdims=True) - TIE


def compute_ranks(means: np.ndarray) -> np.ndarray:
    """Rank `means` of shape (tasks, methods). 1 is the best, and ties share their mean rank."""
    deficits = means[:, None, :] - means[:, :, None]
    ranks = 0.5 + (deficits > TIE).sum(axis=-1) + (abs(deficits) <= TIE).sum(axis=-1) / 2
    return np.where(np.isnan(means), np.nan, ranks)


@dataclass(frozen=True)
class Comparison:
    """A method minus the reference, on the tasks and seeds that both have."""

    differences: np.ndarray  # one for each task; for a single task, one for each seed
    adjusted_p_value: float = np.nan

    @property
    def wins_ties_losses(self) -> tuple[int, int, int]:
        """The numbers of positive, negligible and negative differences."""
        win_count = int((self.differences > TIE).sum())
        loss_count = int((self.differences < -TIE).sum())
        return win_count, len(self.differences) - win_count - loss_count, loss_count

    @property
    def interval(self) -> tuple[float, float] | None:
        """The 95% t interval of the mean difference, or None with fewer than two."""
        from scipy.stats import sem, t

        if len(self.differences) < 2:
            return None
        half_width = t.ppf(0.975, len(self.differences) - 1) * sem(self.differences)
        return self.differences.mean() - half_width, self.differences.mean() + half_width

    @property
    def p_value(self) -> float:
        """Of Wilcoxon's two-sided signed-rank test, with zero differences dropped."""
        from scipy.stats import rankdata, wilcoxon

        differences = self.differences[self.differences != 0]
        count = len(differences)
        if count > MAX_ENUMERATED_COUNT:
            return float(wilcoxon(differences).pvalue)
        # SciPy counts the zeros when it chooses to approximate, and its exact test takes seconds.
        ranks = rankdata(abs(differences))
        signs = 1 - 2 * (np.arange(2**count)[:, None] >> np.arange(count) & 1)  # (2^count, count)
        return float((abs(signs @ ranks) >= abs(np.sign(differences) @ ranks)).mean())


def compare_methods(scores: np.ndarray, reference: int) -> dict[int, Comparison]:
    """Compare each other method with the one at index `reference`, with Holm's correction."""
    comparisons = {}
    for method in range(scores.shape[1]):
        paired = scores[:, method] - scores[:, reference]
        paired = paired[~np.isnan(paired).all(axis=1)]
        differences = paired[0] if len(paired) == 1 else average_over_seeds(paired)
        if method != reference:  # rounded, or floating-point error would break ties between ranks
            comparisons[method] = Comparison(differences[~np.isnan(differences)].round(9))
    tested_methods = [method for method, each in comparisons.items() if len(each.differences)]
    p_values = adjust_holm([comparisons[method].p_value for method in tested_methods])
    for method, p_value in zip(tested_methods, p_values, strict=True):
        comparisons[method] = replace(comparisons[method], adjusted_p_value=p_value)
    return comparisons


def adjust_holm(p_values: Sequence[float]) -> list[float]:
    """Return Holm's adjusted p-values: the running maximum of (m - rank + 1) p, at most 1."""
    order = np.argsort(p_values)
    scaled = np.array(p_values)[order] * np.arange(len(order), 0, -1)
    return np.maximum.accumulate(scaled).clip(max=1)[order.argsort()].tolist()
