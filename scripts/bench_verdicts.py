"""Simulate how often the paired verdict is wrong, and how often it detects a real gain.

In a null scenario both prompts have the same expected score, so every "better" is false. In the
non-inferiority scenario the candidate is worse by exactly the tolerance, so every "not worse" is
false. No model is involved: scores are drawn at random and passed to `compare_outcomes`.
"""

import argparse
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.stats import binom

from acing_cli.scoring.aggregates import AggregateName
from acing_cli.scoring.comparison import compare_outcomes

TEST_SIZES = (10, 30, 58, 100, 300, 1000)
LABEL_FREQUENCIES = np.array([0.6, 0.25, 0.1, 0.04, 0.01])
TOLERANCE = 0.02
POSITIVE_VERDICTS = ("better", "not worse")
MAX_CLUSTER_SIZE = 9
REDRAW_RATE = 0.1  # of a near-duplicate, which otherwise repeats the outcome of its cluster


class Row(NamedTuple):
    """The fields of an `Outcome` that statistics read."""

    score: float
    expected_label: str | None = None
    predicted_label: str | None = None


type Pairs = list[tuple[Row, Row]]
type Sampler = Callable[[np.random.Generator, int], Pairs]


def pair_scores(scores: np.ndarray, baseline_scores: np.ndarray) -> Pairs:
    """Return (candidate, baseline) rows without labels."""
    return list(zip(map(Row, scores.tolist()), map(Row, baseline_scores.tolist()), strict=True))


def draw_binary(rng: np.random.Generator, size: int, disagreement: float, gain: float = 0) -> Pairs:
    """Draw 0/1 scores that differ on a share `disagreement` of rows, by `gain` on average."""
    probabilities = [(disagreement + gain) / 2, (disagreement - gain) / 2, 1 - disagreement]
    differences = rng.choice([1, -1, 0], size, p=probabilities)
    return pair_scores((differences >= 0) * 1.0, (differences <= 0) * 1.0)


def draw_graded(rng: np.random.Generator, size: int, gain: float = 0) -> Pairs:
    """Draw scores in steps of 0.01 that share a row's difficulty, as overlap metrics do."""
    scores = rng.uniform(0.2, 0.7, size) + rng.uniform(-0.2, 0.2, (2, size)) + [[gain], [0]]
    return pair_scores(*scores.round(2))


def draw_skewed(rng: np.random.Generator, size: int) -> Pairs:
    """Draw a gain of 0.1 on 90% of rows and a loss of 0.9 on the rest, which misleads a t test."""
    return pair_scores((rng.random(size) < 0.9) * 1.0, np.full(size, 0.9))


def draw_labels(rng: np.random.Generator, size: int) -> Pairs:
    """Draw imbalanced labels, and two classifiers that each guess at random on 40% of rows."""
    expected = rng.choice([*"abcde"], size, p=LABEL_FREQUENCIES)
    guesses = rng.choice([*"abcde"], (2, size))
    sides = [
        [Row(float(a == b), a, b) for a, b in zip(expected.tolist(), labels, strict=True)]
        for labels in np.where(rng.random((2, size)) < 0.4, guesses, expected).tolist()
    ]
    return list(zip(*sides, strict=True))


@dataclass(frozen=True)
class Scenario:
    """A distribution of paired outcomes, and the comparison that is run on it."""

    name: str
    draw_pairs: Sampler
    metric: AggregateName = "mean"
    tolerance: float | None = None


@dataclass(frozen=True)
class DiscreteScenario:
    """A scenario whose rows are wins, losses or ties, so that its error rate can be enumerated."""

    name: str
    win_rate: float
    loss_rate: float
    win: tuple[float, float] = (1.0, 0.0)  # (candidate, baseline)
    loss: tuple[float, float] = (0.0, 1.0)
    tolerance: float | None = None


DISCRETE_SCENARIOS = [
    DiscreteScenario("0/1, 10% of rows differ", 0.05, 0.05),
    DiscreteScenario("0/1, 50% of rows differ", 0.25, 0.25),
    DiscreteScenario("Graded, skewed", 0.9, 0.1, win=(1.0, 0.9), loss=(0.0, 0.9)),
    DiscreteScenario(f'"Not worse" at a loss of {TOLERANCE}', 0.015, 0.035, tolerance=TOLERANCE),
]
NULL_SCENARIOS = [
    Scenario("0/1, 10% of rows differ", partial(draw_binary, disagreement=0.1)),
    Scenario("0/1, 50% of rows differ", partial(draw_binary, disagreement=0.5)),
    Scenario("Graded", draw_graded),
    Scenario("Graded, skewed", draw_skewed),
    Scenario("Macro-F1", draw_labels, "macro_f1"),
    Scenario("Balanced accuracy", draw_labels, "balanced_accuracy"),
    Scenario(
        f'"Not worse" at a loss of {TOLERANCE}',
        partial(draw_binary, disagreement=0.05, gain=-TOLERANCE),
        tolerance=TOLERANCE,
    ),
]
POWER_SCENARIOS = [
    Scenario("0/1, +0.10, 30% of rows differ", partial(draw_binary, disagreement=0.3, gain=0.1)),
    Scenario("0/1, +0.20, 30% of rows differ", partial(draw_binary, disagreement=0.3, gain=0.2)),
    Scenario("Graded, +0.05", partial(draw_graded, gain=0.05)),
    Scenario(
        '"Not worse" at no loss, 2% of rows differ',
        partial(draw_binary, disagreement=0.02),
        tolerance=TOLERANCE,
    ),
]


def measure_positive_rate(
    scenario: Scenario, size: int, has_duplicates: bool, trial_count: int, seed: int
) -> float:
    """Return the share of trials whose verdict is "better" or "not worse"."""
    rng = np.random.default_rng([seed, size, has_duplicates, *scenario.name.encode()])
    positive_count = 0
    for _ in range(trial_count):
        pairs = scenario.draw_pairs(rng, size)
        clusters = None
        if has_duplicates:
            cluster_sizes = rng.integers(1, MAX_CLUSTER_SIZE + 1, size)
            clusters = np.repeat(np.arange(size), cluster_sizes)[:size].tolist()
            redrawn_pairs = scenario.draw_pairs(rng, size)
            is_redrawn = rng.random(size) < REDRAW_RATE
            pairs = [
                redrawn_pairs[i] if is_redrawn[i] else pairs[k] for i, k in enumerate(clusters)
            ]
        candidate, baseline = zip(*pairs, strict=True)
        comparison = compare_outcomes(
            candidate, baseline, clusters, scenario.metric, scenario.tolerance
        )
        positive_count += comparison["verdict"] in POSITIVE_VERDICTS
    return positive_count / trial_count


def compute_exact_positive_rate(scenario: DiscreteScenario, size: int) -> float:
    """Return the probability of "better" or "not worse", summed over all possible tests.

    For each number of losses, bisection finds the fewest wins that give a positive verdict.
    """

    def is_positive(loss_count: int, win_count: int) -> bool:
        pairs = [scenario.win] * win_count + [scenario.loss] * loss_count
        pairs += [(1.0, 1.0)] * (size - len(pairs))
        candidate, baseline = zip(*pair_scores(*np.transpose(pairs)), strict=True)
        verdict = compare_outcomes(candidate, baseline, tolerance=scenario.tolerance)["verdict"]
        return verdict in POSITIVE_VERDICTS

    rate = 0.0
    win_rate = min(scenario.win_rate / (1 - scenario.loss_rate), 1)  # among the other rows
    for loss_count, probability in enumerate(binom.pmf(range(size + 1), size, scenario.loss_rate)):
        if probability > 1e-7:
            other_count = size - loss_count
            min_wins = bisect_left(
                range(other_count + 1), True, key=partial(is_positive, loss_count)
            )
            rate += probability * binom.sf(min_wins - 1, other_count, win_rate)
    return rate


def print_table(title: str, compute_rates: dict[str, Callable[[int], float]]) -> None:
    """Print a Markdown table with a row for each name and a column for each test size."""
    print(f"\n| {title} | {' | '.join(f'{size:,}' for size in TEST_SIZES)} |")
    print("|---|" + "---:|" * len(TEST_SIZES))
    for name, compute_rate in compute_rates.items():
        cells = " | ".join(f"{compute_rate(size):.1%}" for size in TEST_SIZES)
        print(f"| {name} | {cells} |", flush=True)


def main() -> None:
    """Print the exact and the simulated false-positive rates, and the power."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000, help="for each cell; 0 skips them")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    print_table(
        "False positives, exact",
        {each.name: partial(compute_exact_positive_rate, each) for each in DISCRETE_SCENARIOS},
    )
    if not arguments.trials:
        return
    measure = partial(measure_positive_rate, trial_count=arguments.trials, seed=arguments.seed)
    null_rows = {
        each.name + suffix: partial(measure, each, has_duplicates=bool(suffix))
        for each in NULL_SCENARIOS
        for suffix in ("", ", near-duplicates")
    }
    print_table("False positives, simulated", null_rows)
    print_table(
        "Power, simulated",
        {each.name: partial(measure, each, has_duplicates=False) for each in POWER_SCENARIOS},
    )
    standard_error = np.sqrt(0.025 * 0.975 / arguments.trials)
    print(f"\n{arguments.trials:,} trials a cell; standard error at 2.5%: {standard_error:.2%}")


if __name__ == "__main__":
    main()
