"""Summaries of test outcomes, and the paired verdict on a candidate against a baseline."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from statistics import fmean
from typing import Literal, NotRequired, TypedDict

import numpy as np

from acing_cli.scoring.aggregates import (
    AggregateName,
    ScoredRow,
    compute_aggregate,
    compute_contributions,
    compute_label_influences,
    count_confusions,
    has_labels,
)
from acing_cli.scoring.intervals import (
    ALPHA,
    Clusters,
    Interval,
    compute_difference_interval,
    compute_mean_interval,
)

MAX_CONFUSIONS = 10

type Verdict = Literal["better", "worse", "no detectable gain", "not worse", "inconclusive"]


class Estimate(TypedDict):
    """A mean score, its 95% interval and the number of rows."""

    score: float
    ci95: Interval
    size: int


class Confusion(TypedDict):
    """How often rows of one label got another. `predicted` is None for an answer without one."""

    expected: str
    predicted: str | None
    count: int


class OutcomeSummary(Estimate):
    """An `Estimate` and, for a classification task, the metrics by label."""

    recall: NotRequired[dict[str, Estimate]]
    precision: NotRequired[dict[str, Estimate]]
    macro_f1: NotRequired[float]
    balanced_accuracy: NotRequired[float]
    confusions: NotRequired[list[Confusion]]


class PairedComparison(TypedDict):
    """The candidate minus the baseline. `fixed` and `broke` count rows that rose and fell."""

    mean: float
    ci95: Interval
    verdict: Verdict
    fixed: int
    broke: int
    metric: NotRequired[AggregateName]
    tolerance: NotRequired[float]


def estimate_mean(scores: Sequence[float], clusters: Clusters = None) -> Estimate:
    """Return the mean of `scores` with its interval, in which each cluster counts once."""
    interval = compute_mean_interval(scores, clusters)
    return {"score": fmean(scores), "ci95": interval, "size": len(scores)}


def estimate_means_by_name(
    names: Sequence[str | None], scores: Sequence[float], clusters: Clusters = None
) -> dict[str, Estimate]:
    """Return an estimate for each name, in sorted order. Rows whose name is None are omitted."""
    keys: Sequence[Hashable] = range(len(scores)) if clusters is None else clusters
    indices_by_name = defaultdict(list)
    for index, name in enumerate(names):
        if name is not None:
            indices_by_name[name].append(index)
    return {
        name: estimate_mean([scores[i] for i in indices], [keys[i] for i in indices])
        for name, indices in sorted(indices_by_name.items())
    }


def summarize_outcomes(outcomes: Sequence[ScoredRow], clusters: Clusters = None) -> OutcomeSummary:
    """Return the mean score and, for a classification task, the metrics by label."""
    summary: OutcomeSummary = {**estimate_mean([row.score for row in outcomes], clusters)}
    if not has_labels(outcomes):
        return summary
    expected_labels = [row.expected_label for row in outcomes]
    predicted_labels = [row.predicted_label for row in outcomes]
    correctness = [float(row.expected_label == row.predicted_label) for row in outcomes]
    summary["recall"] = estimate_means_by_name(expected_labels, correctness, clusters)
    summary["precision"] = estimate_means_by_name(predicted_labels, correctness, clusters)
    summary["macro_f1"] = compute_aggregate(outcomes, "macro_f1")
    summary["balanced_accuracy"] = compute_aggregate(outcomes, "balanced_accuracy")
    summary["confusions"] = [
        {"expected": expected, "predicted": predicted, "count": count}
        for (expected, predicted), count in count_confusions(outcomes).most_common(MAX_CONFUSIONS)
    ]
    return summary


def compare_outcomes(
    candidate: Sequence[ScoredRow],
    baseline: Sequence[ScoredRow],
    clusters: Clusters = None,
    metric: AggregateName = "mean",
    tolerance: float | None = None,
    is_identical: bool = False,
) -> PairedComparison:
    """Compare two prompts' outcomes on the same rows, in the same order.

    Args:
        clusters: One key for each row. Rows with equal keys count once in the interval.
        metric: What is compared. The macro metrics need a classification task.
        tolerance: If set, the verdict is a non-inferiority test with this margin.
        is_identical: Both sides are the same prompt on the same model, so the interval is a point.
    """
    difference = compute_aggregate(candidate, metric) - compute_aggregate(baseline, metric)
    interval = (0.0, 0.0)
    if not is_identical:
        contributions = compute_contributions(candidate, baseline, metric)
        limit = 1.0 if metric == "mean" else _estimate_max_contribution(candidate, baseline, metric)
        interval = compute_difference_interval(contributions, clusters, limit)
    score_differences = compute_contributions(candidate, baseline)
    comparison: PairedComparison = {
        "mean": difference,
        "ci95": (min(interval[0], difference), max(interval[1], difference)),
        "verdict": decide_verdict(interval, tolerance),
        "fixed": int((score_differences > 0).sum()),
        "broke": int((score_differences < 0).sum()),
    }
    if metric != "mean":
        comparison["metric"] = metric
    if tolerance is not None:
        comparison["tolerance"] = tolerance
    return comparison


def decide_verdict(interval: Interval, tolerance: float | None = None) -> Verdict:
    """Return the verdict on a difference with this 95% interval.

    With a `tolerance`, "not worse" means that a loss beyond it is excluded, and "inconclusive"
    that neither such a loss nor equality is.
    """
    low, high = interval
    if low > 0:
        return "better"
    if tolerance is not None and low >= -tolerance:
        return "not worse"
    if high < 0:
        return "worse"
    return "no detectable gain" if tolerance is None else "inconclusive"


def _estimate_max_contribution(
    candidate: Sequence[ScoredRow], baseline: Sequence[ScoredRow], metric: AggregateName
) -> float:
    """Return the size of the unseen worst-case row that the interval must allow for.

    The bound treats an unseen event among n rows as having a rate of up to -log(alpha) / n, which
    exceeds 1 for a rare label. Each label's influence is scaled to the exact 1 - alpha^(1/n).
    """
    influences, row_counts = compute_label_influences(candidate, baseline, metric)
    scales = row_counts * (1 - ALPHA ** (1 / row_counts)) / -np.log(ALPHA)
    return float((influences * scales).max())
