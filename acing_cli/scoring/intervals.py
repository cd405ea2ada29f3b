"""95% confidence intervals and paired tests for scores between 0 and 1.

Functions that take `clusters`, one key for each row, average the rows with equal keys first, so
that near-duplicates count as one observation.
"""

from collections.abc import Hashable, Sequence
from math import sqrt

import numpy as np
from numpy.typing import ArrayLike

from acing_cli.scoring.mean_bound import compute_lower_bound, compute_p_value
from acing_cli.scoring.objectives import Ball

type Clusters = Sequence[Hashable] | None
type Interval = tuple[float, float]

ALPHA = 0.025  # the error rate at each end of an interval
Z_95 = 1.959964
Z_80_POWER = 0.841621
ASSUMED_DISAGREEMENT = 0.3
RESAMPLE_COUNT = 2000


def compute_mean_interval(scores: Sequence[float], clusters: Clusters = None) -> Interval:
    """Return Wilson's interval for 0/1 scores, and a smoothed t interval for graded ones."""
    values = _average_clusters(scores, clusters)
    is_binary = np.isin(values, (0, 1)).all()
    centre, half_width = _compute_wilson(values) if is_binary else _compute_smoothed_t(values)
    mean = float(np.mean(scores))
    return min(max(centre - half_width, 0.0), mean), max(min(centre + half_width, 1.0), mean)


def compute_paired_interval(
    scores: Sequence[float], baseline_scores: Sequence[float], clusters: Clusters = None
) -> Interval:
    """Return the interval of the mean difference on the same rows.

    On 0/1 scores it excludes 0 exactly when the two-sided exact sign test gives p < 0.05.
    """
    return compute_difference_interval(np.subtract(scores, baseline_scores), clusters)


def compute_difference_interval(
    differences: np.ndarray, clusters: Clusters = None, limit: float = 1.0
) -> Interval:
    """Return the interval of the mean of `differences`, where one row can reach ±`limit`.

    Each end is the bound of `mean_bound`, which assumes no distribution.
    """
    values = _average_clusters(differences, clusters)
    limit = max(limit, float(np.abs(values).max()))
    low = max(compute_lower_bound(values, -limit, ALPHA), -1.0)
    high = min(-compute_lower_bound(-values, -limit, ALPHA), 1.0)
    mean = float(differences.mean())
    return min(low, mean), max(high, mean)


def compute_paired_p_value(
    scores: Sequence[float],
    baseline_scores: Sequence[float],
    margin: float = 0.0,
    clusters: Clusters = None,
) -> float:
    """Return the one-sided p-value of the hypothesis that the mean difference is at most `margin`.

    A negative `margin` makes it a non-inferiority test.
    """
    differences = _average_clusters(np.subtract(scores, baseline_scores), clusters)
    return compute_p_value(differences, -1.0, margin)


def compute_worst_case_interval(
    groups: Sequence[Sequence[tuple[float, float]]],
    ball: Ball,
    clusters: Sequence[Clusters] | None = None,
) -> Interval:
    """Return the interval of the difference under the worst weighting of the groups in `ball`.

    Each end is the bootstrap of `mean_bound` within each group. The minimum of several noisy
    means is biased low, so each end holds one side's weights fixed, and divides its error rate
    between the groups that could be that side's worst.

    Args:
        groups: For each group, the (candidate, baseline) scores of its rows.
        clusters: For each group, the cluster keys of its rows.
    """
    keys = clusters or [None] * len(groups)
    if len(groups) == 1:
        return compute_difference_interval(np.subtract(*np.transpose(groups[0])), keys[0])
    pairs_by_group = [_average_clusters(*each) for each in zip(groups, keys, strict=True)]
    low = _compute_worst_case_bound(pairs_by_group, ball)
    return low, -_compute_worst_case_bound([pairs[:, ::-1] for pairs in pairs_by_group], ball)


def compute_min_detectable_gain(test_size: int) -> float:
    """Return the gain that is detected with 80% power, if two prompts disagree on 30% of rows.

    It is the normal approximation to the sign test, with a continuity correction of one row.
    """
    return min((Z_95 + Z_80_POWER) * sqrt(ASSUMED_DISAGREEMENT / test_size) + 1 / test_size, 1.0)


def _compute_worst_case_bound(pairs_by_group: list[np.ndarray], ball: Ball) -> float:
    """Return the lower bound of the first side's worst-case score minus the second's."""
    rng = np.random.default_rng(0)
    resampled_means = []
    for pairs in pairs_by_group:
        points, counts = np.unique([*pairs, (0, 1)], axis=0, return_counts=True)
        resampled_means.append(rng.dirichlet(counts, RESAMPLE_COUNT) @ points)
    first_means, second_means = np.transpose(resampled_means)  # each (resamples, groups)
    group_count = len(pairs_by_group)
    second_weights = ball.compute_worst_weights(
        second_means.mean(axis=0), np.full(group_count, 1 / group_count)
    )
    differences = ball.compute_worst_group_value(first_means) - second_means @ second_weights
    return float(np.quantile(differences, ALPHA / group_count))


def _average_clusters(values: ArrayLike, clusters: Clusters) -> np.ndarray:
    array = np.asarray(values, dtype=float)
    if clusters is None or len(set(clusters)) == len(array):
        return array
    index_by_key = {key: index for index, key in enumerate(dict.fromkeys(clusters))}
    indices = [index_by_key[key] for key in clusters]
    totals = np.zeros((len(index_by_key), *array.shape[1:]))
    np.add.at(totals, indices, array)
    return (totals.T / np.bincount(indices)).T


def _compute_wilson(values: np.ndarray) -> tuple[float, float]:
    """Return the centre and half-width of Wilson's score interval."""
    count = len(values)
    rate = float(values.mean())
    shrinkage = 1 + Z_95**2 / count
    centre = (rate + Z_95**2 / (2 * count)) / shrinkage
    return centre, Z_95 * sqrt(
        rate * (1 - rate) / count + Z_95**2 / (4 * count * count)
    ) / shrinkage


def _compute_smoothed_t(values: np.ndarray) -> tuple[float, float]:
    """Return the centre and half-width of a t interval with half an extra 0 and half an extra 1."""
    from scipy.special import stdtrit

    points = np.append(values, [0, 1])
    weights = np.append(np.ones(len(values)), [0.5, 0.5])
    centre = np.average(points, weights=weights)
    variance = np.average((points - centre) ** 2, weights=weights)
    quantile = stdtrit(max(len(values) - 1, 1), 1 - ALPHA)
    return float(centre), float(quantile * sqrt(variance / weights.sum()))
