"""The selector on recorded outcomes of large models, beside reference rules on the same trials.

A trial draws 32 prompts and splits the examples into 150 for selection and the rest for testing.
Regret is 0 for the pick of a full evaluation, and 1 for a random pick. The selector was tuned on
the matrices that TUNING_PATTERN matches; by default the others are reported.
"""

import argparse
import importlib
import re
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

import numpy as np
from benchmark_support import print_row

from acing_cli.core.budget import QUERY_SIZE
from acing_cli.optimizers.selection.optimizer import Select
from acing_cli.testing.replay import select_prompt
from acing_cli.testing.score_table import select_winner

SHARED = Path(__file__).parents[2] / "shared"
TUNING_PATTERN = re.compile(r"_42$|claude-3-7|deepseek-v3|grok")
PROMPT_COUNT = 32
BUDGETS = (200, 400, 800, 1600)
TARGET_REGRET = 0.25
INCUMBENT_BUDGET = 800
BOOTSTRAP_COUNT = 200

Rule = Callable[[np.ndarray, int], np.ndarray]
"""(outcomes of shape (trials, prompts, examples), budget) -> each trial's pick."""


def replay_selector(outcomes: np.ndarray, budget: int) -> np.ndarray:
    """The product's selector as a `Rule`."""
    return np.array(
        [
            select_prompt(table.item, *table.shape, budget, seed)
            for seed, table in enumerate(outcomes)
        ]
    )


def interpolate_requests(regrets: np.ndarray) -> float:
    """Return the budget at which mean `regrets`, one for each of BUDGETS, reach TARGET_REGRET."""
    decreasing = np.minimum.accumulate(regrets)
    return float(np.exp(np.interp(-TARGET_REGRET, -decreasing, np.log(BUDGETS))))


def report_regret(reference: ModuleType, directory: Path, trial_count: int) -> None:
    outcomes, gains = reference.build_trials(directory, PROMPT_COUNT, trial_count)
    full_gains = reference.compute_full_gain(outcomes, gains)
    trials = np.arange(len(gains))
    resamples = np.random.default_rng(0).choice(trials, (BOOTSTRAP_COUNT, len(trials)))
    rules: dict[str, Rule] = {
        "selector": replay_selector,
        "Rasch reference": reference.select_rasch_halving,
        "CAPO's racing": reference.select_capo_racing,
        "0.5.0, imitated": reference.select_product_race,
    }
    print(f"{len(trials) // trial_count} matrices, {trial_count} trials each")
    for name, rule in rules.items():
        picked_gains = np.array([gains[trials, rule(outcomes, budget)] for budget in BUDGETS])
        regrets = (full_gains - picked_gains) / full_gains.mean()  # (budgets, trials)
        spread = np.std([interpolate_requests(regrets[:, each].mean(axis=1)) for each in resamples])
        errors = regrets.std(axis=1, ddof=1) / len(trials) ** 0.5
        detail = "regret " + ", ".join(
            f"{mean:.2f} ±{error:.2f} at {budget}"
            for mean, error, budget in zip(regrets.mean(axis=1), errors, BUDGETS, strict=True)
        )
        figure = f"{interpolate_requests(regrets.mean(axis=1)):.0f} ±{spread:.0f}"
        print_row(
            f"Requests, {name}", figure, "reference's" if name == "selector" else "none", detail
        )


def report_replacement(reference: ModuleType, directory: Path, trial_count: int) -> None:
    """Run `optimizer=select` whole, with the prompt of median test accuracy as the user's."""
    rng = np.random.default_rng(5)
    points = []
    with tempfile.TemporaryDirectory() as temporary:
        for row in range(1, PROMPT_COUNT):
            Path(temporary, f"{row}.txt").write_text(f"Row {row}")
        optimizer = Select(candidates=Path(temporary))
        for matrix in reference.load_matrices(directory):
            if len(matrix) < PROMPT_COUNT:
                continue
            for table, gains in zip(
                *reference.sample_trials(matrix, PROMPT_COUNT, trial_count, rng), strict=True
            ):
                # The median is taken on all examples, so that neither half favours the prompt.
                median = np.argsort(table.mean(axis=1) + gains, kind="stable")[PROMPT_COUNT // 2]
                order = np.roll(np.arange(PROMPT_COUNT), -median)
                output_directory = Path(temporary, f"run{len(points)}")
                queries = INCUMBENT_BUDGET // QUERY_SIZE
                winner = select_winner(optimizer, table[order], queries, output_directory, True)
                points.append(100 * (gains[order[winner]] - gains[median]))
    error = np.std(points, ddof=1) / len(points) ** 0.5
    worse_share = np.mean(np.array(points) < -2.001)
    worse_error = (worse_share * (1 - worse_share) / len(points)) ** 0.5
    print_row(
        "Gain over a median prompt",
        f"{np.mean(points):+.2f} ±{error:.2f}",
        "1.7 points",
        f"{len(points)} trials",
    )
    print_row("Worse by over two points", f"{worse_share:.1%} ±{worse_error:.1%}", "under 5%")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--matrices", type=Path, default=SHARED / "matrices")
    parser.add_argument("--reference", type=Path, default=SHARED / "replay_selection.py")
    parser.add_argument("--tuning", action="store_true", help="use the tuning matrices")
    parser.add_argument("--trial-count", type=int, default=80, help="for each matrix")
    parser.add_argument("--run-count", type=int, default=20, help="whole runs for each matrix")
    options = parser.parse_args()
    if not (options.matrices.is_dir() and options.reference.is_file()):
        print_row("Selection", "not run", "reference's", "it needs --matrices and --reference")
        return
    sys.path.append(str(options.reference.parent))
    reference = importlib.import_module(options.reference.stem)
    with tempfile.TemporaryDirectory() as directory:
        for path in options.matrices.glob("*.npz"):
            if bool(TUNING_PATTERN.search(path.stem)) == options.tuning:
                Path(directory, path.name).symlink_to(path.resolve())
        report_regret(reference, Path(directory), options.trial_count)
        report_replacement(reference, Path(directory), options.run_count)


if __name__ == "__main__":
    main()
