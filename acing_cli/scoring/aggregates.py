"""Metrics of a whole set of outcomes: the mean, macro-F1, balanced accuracy and confusions.

Macro averages run over the expected labels that occur in the outcomes. An answer that is no label
lowers the recall of its row's label, and no label's precision.
"""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import Literal, Protocol

import numpy as np

from acing_cli.core.errors import AcingError

type AggregateName = Literal["mean", "macro_f1", "balanced_accuracy"]


class ScoredRow(Protocol):
    """What statistics read of an `Outcome`. The labels are None outside classification."""

    @property
    def score(self) -> float: ...
    @property
    def expected_label(self) -> str | None: ...
    @property
    def predicted_label(self) -> str | None: ...


def has_labels(outcomes: Sequence[ScoredRow]) -> bool:
    """Return whether the outcomes come from a classification task."""
    return bool(outcomes) and all(outcome.expected_label is not None for outcome in outcomes)


def compute_aggregate(outcomes: Sequence[ScoredRow], metric: AggregateName = "mean") -> float:
    """Return `metric` over `outcomes`, which must not be empty.

    With n_k rows of label k, p_k predictions of it and t_k correct ones, balanced accuracy is the
    mean of t_k / n_k, and macro-F1 is the mean of 2 t_k / (n_k + p_k).
    """
    if metric == "mean":
        return fmean(outcome.score for outcome in outcomes)
    counts = _LabelCounts(outcomes, metric)
    return float(np.mean(counts.correct_counts / counts.denominators))


def count_confusions(outcomes: Sequence[ScoredRow]) -> Counter[tuple[str, str | None]]:
    """Count the misclassified rows by (expected label, predicted label or None)."""
    return Counter(
        (outcome.expected_label, outcome.predicted_label)
        for outcome in outcomes
        if outcome.expected_label is not None and outcome.expected_label != outcome.predicted_label
    )


def compute_contributions(
    candidate: Sequence[ScoredRow], baseline: Sequence[ScoredRow], metric: AggregateName = "mean"
) -> np.ndarray:
    """Return one value for each row, whose mean is the candidate's `metric` minus the baseline's.

    Both macro metrics are means over labels of t_k / d_k. With bars for the mean of both sides,

        t/d - t'/d' = (t - t') bar(1/d) - (d - d') bar(t) / (d d'),

    and both differences on the right are sums over rows. A row on which the sides agree gets 0.
    """
    if metric == "mean":
        return np.array([a.score - b.score for a, b in zip(candidate, baseline, strict=True)])
    first = _LabelCounts(candidate, metric)
    second = _LabelCounts(baseline, metric)
    recall_weights, prediction_weights = _compute_label_weights(first, second)
    prediction_weights = np.append(prediction_weights, 0)  # index -1: the answer is no label
    return (
        recall_weights[first.expected] * (first.is_correct - second.is_correct)
        - prediction_weights[first.predicted]
        + prediction_weights[second.predicted]
    )


def compute_label_influences(
    candidate: Sequence[ScoredRow], baseline: Sequence[ScoredRow], metric: AggregateName
) -> tuple[np.ndarray, np.ndarray]:
    """Return the largest contribution that one row of each label could make, and its row count."""
    first = _LabelCounts(candidate, metric)
    recall_weights, prediction_weights = _compute_label_weights(
        first, _LabelCounts(baseline, metric)
    )
    return recall_weights - prediction_weights + prediction_weights.max(), first.row_counts


class _LabelCounts:
    """Arrays by row (`expected`, `predicted`, `is_correct`) and by label (the others)."""

    def __init__(self, outcomes: Sequence[ScoredRow], metric: AggregateName) -> None:
        if not has_labels(outcomes):
            raise AcingError(
                f"optimizer.objective={metric} needs a classification task, whose targets are a "
                "few recurring labels; use optimizer.objective=mean."
            )
        labels = sorted({str(outcome.expected_label) for outcome in outcomes})
        indices: dict[str | None, int] = {label: index for index, label in enumerate(labels)}
        self.expected = np.array([indices[outcome.expected_label] for outcome in outcomes])
        self.predicted = np.array([indices.get(row.predicted_label, -1) for row in outcomes])
        self.is_correct = (self.expected == self.predicted).astype(float)
        self.row_counts = np.bincount(self.expected)
        self.correct_counts = np.bincount(self.expected, weights=self.is_correct)
        self.prediction_share = 0.5 if metric == "macro_f1" else 0.0
        prediction_counts = np.bincount(self.predicted + 1, minlength=len(labels) + 1)[1:]
        self.denominators = self.row_counts + self.prediction_share * (
            prediction_counts - self.row_counts
        )


def _compute_label_weights(
    first: _LabelCounts, second: _LabelCounts
) -> tuple[np.ndarray, np.ndarray]:
    """Return, by label, the gain from one correct row and the loss from one prediction."""
    scale = len(first.expected) / len(first.row_counts)
    recall_weights = (1 / first.denominators + 1 / second.denominators) / 2
    mean_correct_counts = (first.correct_counts + second.correct_counts) / 2
    prediction_weights = mean_correct_counts / (first.denominators * second.denominators)
    return scale * recall_weights, scale * first.prediction_share * prediction_weights
