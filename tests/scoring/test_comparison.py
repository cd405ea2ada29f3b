from types import SimpleNamespace

import numpy as np
import pytest

from acing_cli.core.budget import Usage
from acing_cli.core.errors import AcingError
from acing_cli.scoring.aggregates import compute_aggregate, compute_contributions
from acing_cli.scoring.comparison import compare_outcomes, summarize_outcomes
from acing_cli.scoring.cost import compute_saving


def make_labelled_outcomes(expected_labels, predicted_labels):
    return [
        SimpleNamespace(
            score=float(expected == predicted), expected_label=expected, predicted_label=predicted
        )
        for expected, predicted in zip(expected_labels, predicted_labels, strict=True)
    ]


def make_outcomes(scores):
    return [SimpleNamespace(score=s, expected_label=None, predicted_label=None) for s in scores]


def draw_labelled_outcomes(rng, expected_labels):
    guesses = rng.choice([*"abcde", None], len(expected_labels))
    is_correct = rng.random(len(expected_labels)) < 0.5
    return make_labelled_outcomes(expected_labels, np.where(is_correct, expected_labels, guesses))


def test_summary_of_a_classification():
    summary = summarize_outcomes(make_labelled_outcomes("aaaabb", [*"aab", None, *"ba"]))
    assert summary["score"] == 0.5
    assert {label: each["score"] for label, each in summary["recall"].items()} == {
        "a": 0.5,
        "b": 0.5,
    }
    assert [(each["score"], each["size"]) for each in summary["precision"].values()] == [
        (pytest.approx(2 / 3), 3),
        (0.5, 2),
    ]
    assert summary["macro_f1"] == pytest.approx((4 / 7 + 1 / 2) / 2)
    assert summary["balanced_accuracy"] == 0.5
    assert summary["confusions"] == [
        {"expected": "a", "predicted": "b", "count": 1},
        {"expected": "a", "predicted": None, "count": 1},
        {"expected": "b", "predicted": "a", "count": 1},
    ]


def test_summary_without_labels_has_no_metrics_by_label():
    assert summarize_outcomes(make_outcomes([0.2, 0.4])).keys() == {"score", "ci95", "size"}
    with pytest.raises(AcingError, match="needs a classification task"):
        compute_aggregate(make_outcomes([1.0]), "macro_f1")


@pytest.mark.parametrize("seed", range(5))
def test_macro_metrics_agree_with_scikit_learn(seed):
    metrics = pytest.importorskip("sklearn.metrics")
    rng = np.random.default_rng(seed)
    expected_labels = rng.choice([*"aaaabbcd"], 30).tolist()
    outcomes = draw_labelled_outcomes(rng, expected_labels)
    predicted_labels = [outcome.predicted_label or "" for outcome in outcomes]
    options = {"labels": sorted(set(expected_labels)), "average": "macro"}
    for name, compute_reference in [
        ("macro_f1", metrics.f1_score),
        ("balanced_accuracy", metrics.recall_score),
    ]:
        expected = compute_reference(expected_labels, predicted_labels, **options)
        assert compute_aggregate(outcomes, name) == pytest.approx(expected)


@pytest.mark.parametrize("metric", ["mean", "macro_f1", "balanced_accuracy"])
def test_contributions_average_to_the_difference(metric):
    rng = np.random.default_rng(0)
    for size in range(1, 40):
        labels = rng.choice([*"aaaabbcd"], size).tolist()
        candidate = draw_labelled_outcomes(rng, labels)
        baseline = draw_labelled_outcomes(rng, labels)
        expected = compute_aggregate(candidate, metric) - compute_aggregate(baseline, metric)
        contributions = compute_contributions(candidate, baseline, metric)
        assert contributions.mean() == pytest.approx(expected)


@pytest.mark.parametrize("metric", ["macro_f1", "balanced_accuracy"])
def test_verdict_follows_the_objective(metric):
    labels = "a" * 360 + "b" * 40
    majority = make_labelled_outcomes(labels, "a" * 400)
    balanced = make_labelled_outcomes(labels, "a" * 316 + "b" * 84)
    assert compare_outcomes(balanced, majority)["mean"] < 0
    comparison = compare_outcomes(balanced, majority, metric=metric)
    assert (comparison["verdict"], comparison["metric"]) == ("better", metric)
    assert (comparison["fixed"], comparison["broke"]) == (40, 44)
    assert compare_outcomes(majority, balanced, metric=metric)["verdict"] == "worse"


@pytest.mark.parametrize("metric", ["macro_f1", "balanced_accuracy"])
def test_one_row_of_a_rare_label_is_not_significant(metric):
    labels = "a" * 99 + "b"
    perfect = make_labelled_outcomes(labels, labels)
    comparison = compare_outcomes(perfect, make_labelled_outcomes(labels, "a" * 100), metric=metric)
    assert comparison["mean"] >= 0.5
    assert comparison["verdict"] == "no detectable gain"


@pytest.mark.parametrize(
    ("size", "fixed_count", "broken_count", "expected"),
    [
        (183, 0, 0, "not worse"),
        (182, 0, 0, "inconclusive"),
        (300, 0, 4, "inconclusive"),
        (300, 0, 20, "worse"),
        (2000, 0, 10, "not worse"),
        (300, 20, 0, "better"),
    ],
)
def test_non_inferiority_verdicts(size, fixed_count, broken_count, expected):
    candidate = make_outcomes([float(index >= broken_count) for index in range(size)])
    baseline = make_outcomes([float(index < size - fixed_count) for index in range(size)])
    assert compare_outcomes(candidate, baseline, tolerance=0.02)["verdict"] == expected


def test_identical_prompts_have_a_point_interval():
    outcomes = make_outcomes([0.0, 1.0, 1.0])
    comparison = compare_outcomes(outcomes, outcomes, is_identical=True)
    assert (comparison["ci95"], comparison["verdict"]) == ((0, 0), "no detectable gain")


@pytest.mark.parametrize(
    ("candidate", "baseline", "expected"),
    [
        (Usage(1, 100, 44), Usage(1, 100, 100), 0.56),
        (Usage(1, 30, 0), Usage(1, 100, 0), 0.7),
        (Usage(1, 200, 0), Usage(1, 100, 50), -1),
        (Usage(1, 0, 0), Usage(1, 0, 0), 0),
    ],
)
def test_saving_is_in_money_if_both_sides_are_priced(candidate, baseline, expected):
    sides = [[SimpleNamespace(production_usage=usage)] for usage in (candidate, baseline)]
    assert compute_saving(*sides) == pytest.approx(expected)
