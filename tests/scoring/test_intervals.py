from itertools import product

import numpy as np
import pytest
from scipy import stats

from acing_cli.scoring.intervals import (
    compute_mean_interval,
    compute_min_detectable_gain,
    compute_paired_interval,
    compute_paired_p_value,
    compute_worst_case_interval,
)
from acing_cli.scoring.mean_bound import compute_lower_bound
from acing_cli.scoring.objectives import WORST_GROUP


def make_paired_scores(fixed_count, broken_count, size):
    ties = [1.0] * (size - fixed_count - broken_count)
    scores = [1.0] * fixed_count + [0.0] * broken_count
    return scores + ties, [1 - score for score in scores] + ties


@pytest.mark.parametrize(("correct_count", "size"), [(0, 8), (8, 8), (37, 100)])
def test_binary_scores_get_wilsons_interval(correct_count, size):
    expected = stats.binomtest(correct_count, size).proportion_ci(method="wilson")
    scores = [1.0] * correct_count + [0.0] * (size - correct_count)
    assert compute_mean_interval(scores) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("size", [8, 100])
def test_interval_of_graded_scores_covers_the_mean(size):
    rng = np.random.default_rng(size)
    intervals = [compute_mean_interval(rng.beta(1, 4, size).tolist()) for _ in range(600)]
    assert np.mean([low <= 0.2 <= high for low, high in intervals]) >= 0.93


@pytest.mark.parametrize(("correct_count", "size"), [(1, 1), (1, 10), (37, 100), (990, 1000)])
def test_bound_on_binary_values_is_clopper_pearson(correct_count, size):
    values = np.arange(size) < correct_count
    expected = stats.binomtest(correct_count, size).proportion_ci(method="exact").low
    assert compute_lower_bound(values, 0.0, 0.025) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("size", [5, 2500])
def test_bound_on_graded_values_is_the_dirichlet_quantile(size):
    rng = np.random.default_rng(size)
    values = rng.uniform(-0.3, 0.6, size)
    resample_count = 5_000_000 // size
    means = rng.dirichlet(np.ones(size + 1), resample_count) @ np.append(values, -1)
    rate = np.mean(means <= compute_lower_bound(values, -1.0, 0.025))
    assert rate == pytest.approx(0.025, abs=3 * np.sqrt(0.025 / resample_count))


def test_five_fixed_rows_of_58_are_not_significant():
    assert compute_paired_interval(*make_paired_scores(5, 0, 58))[0] < 0
    assert compute_paired_interval(*make_paired_scores(6, 0, 58))[0] > 0


@pytest.mark.parametrize("other_groups", [[], [[(1.0, 1.0)] * 500]])
def test_five_fixed_rows_in_the_worst_group_are_not_significant(other_groups):
    group = [(1.0, 0.0)] * 5 + [(0.0, 0.0)] * 53
    assert compute_worst_case_interval([group, *other_groups], WORST_GROUP)[0] < 0


@pytest.mark.parametrize("size", [40, 1000])
def test_interval_excludes_zero_exactly_when_the_sign_test_does(size):
    for fixed_count, broken_count in product(range(1, 26), range(0, 15, 2)):
        scores = make_paired_scores(fixed_count, broken_count, size)
        expected = stats.binom.sf(fixed_count - 1, fixed_count + broken_count, 0.5)
        assert compute_paired_p_value(*scores) == pytest.approx(expected, abs=1e-5)
        assert (compute_paired_interval(*scores)[0] > 0) == (expected < 0.025)


def test_swapping_the_sides_mirrors_the_interval():
    scores, baseline_scores = np.random.default_rng(0).random((2, 30))
    low, high = compute_paired_interval(scores, baseline_scores)
    assert compute_paired_interval(baseline_scores, scores) == pytest.approx((-high, -low))


def test_many_small_gains_do_not_exclude_a_rare_large_loss():
    assert compute_paired_interval([0.6] * 10, [0.5] * 10)[0] < 0
    assert compute_paired_interval([0.6] * 100, [0.5] * 100)[0] > 0


def test_near_duplicates_count_once():
    scores = make_paired_scores(4, 1, 20)
    repeated = [np.repeat(side, 5).tolist() for side in scores]
    clusters = np.repeat(range(20), 5).tolist()
    assert compute_paired_interval(*repeated)[0] > 0
    assert compute_paired_interval(*repeated, clusters) == compute_paired_interval(*scores)
    assert compute_mean_interval(repeated[0], clusters) == compute_mean_interval(scores[0])
    pairs = list(zip(*repeated, strict=True))
    expected = compute_worst_case_interval([list(zip(*scores, strict=True))] * 2, WORST_GROUP)
    assert compute_worst_case_interval([pairs] * 2, WORST_GROUP, [clusters] * 2) == expected


def test_one_large_cluster_cannot_hide_a_loss_in_the_mean():
    scores = [1.0] * 12 + [0.0] * 30
    clusters = [*range(12), *["duplicate"] * 30]
    low, _ = compute_paired_interval(scores, [1 - score for score in scores], clusters)
    assert low <= (12 - 30) / 42


@pytest.mark.parametrize("size", [50, 200])
def test_min_detectable_gain_has_80_percent_power(size):
    gain = compute_min_detectable_gain(size)
    rng = np.random.default_rng(0)
    probabilities = [(0.3 + gain) / 2, (0.3 - gain) / 2, 0.7]
    p_values = [
        compute_paired_p_value(rng.choice([1, -1, 0], size, p=probabilities), [0] * size)
        for _ in range(600)
    ]
    assert 0.75 < np.mean(np.less(p_values, 0.025)) < 0.9


@pytest.mark.parametrize("size", [8, 40])
@pytest.mark.parametrize(
    "rates", [[(0.7, 0.7)] * 3, [(0.7, 0.3), (0.7, 0.9), (0.7, 0.9)], [(0.3, 0.9), (1, 0.9)]]
)
def test_worst_group_interval_covers_the_difference(rates, size):
    rng = np.random.default_rng(size)
    expected = np.subtract(*np.min(rates, axis=0))
    is_covered = []
    for _ in range(200):
        groups = [(rng.random((size, 2)) < pair).astype(float) for pair in rates]
        low, high = compute_worst_case_interval(groups, WORST_GROUP)
        is_covered.append(low <= expected <= high)
    assert np.mean(is_covered) >= 0.93
