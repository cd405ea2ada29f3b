"""Measure whether optimisers learn: the true reward of the winner after 165 queries.

The landscapes are synthetic. On one with several groups, the reward is that of the worst group.
"""

import argparse
import os
import tempfile
from concurrent.futures import Executor, ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from scipy import stats

from acing_cli import Budget
from acing_cli.compose import compose_run
from acing_cli.testing.synthetic import build_synthetic_run, compute_true_rewards

SHAPES = ["bump", "bump+noise", "wide_bump", "two_peaks", "ridge", "terraces"]
QUERIES = 165


def measure_run(optimizer: str, shape: str, seed: int) -> tuple[float, float]:
    """Return the true reward and the seconds. `optimizer` is a preset, with any overrides."""
    landscape, _, noise = shape.partition("+")
    with tempfile.TemporaryDirectory() as output_directory:
        result = build_synthetic_run(
            landscape,
            noisy=bool(noise),
            seed=seed,
            optimizer=compose_run(*f"optimizer={optimizer}".split()).optimizer,
            budget=Budget(queries=QUERIES),
            output_dir=Path(output_directory),
        ).execute()
    return min(compute_true_rewards(result["instruction"])), result["usage"]["seconds"]


def measure_seeds(pool: Executor, optimizer: str, shape: str, seeds: range) -> np.ndarray:
    """Return the rewards and the seconds, in shape (2, seeds)."""
    return np.array(list(pool.map(partial(measure_run, optimizer, shape), seeds))).T


def main() -> None:
    """Print a Markdown table of paired differences from `--against`."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("optimizers", nargs="*", default=["acing"])
    parser.add_argument("--against", default="random")
    parser.add_argument("--shapes", nargs="+", default=SHAPES)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    print(
        f"| Reward | Optimiser | Winner | `{options.against}` | Difference (95%) | Seconds a run |"
    )
    print("|---|---|---|---|---|---|", flush=True)
    os.environ["OMP_NUM_THREADS"] = "1"  # one core for each seed
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        for shape in options.shapes:
            reference_rewards, _ = measure_seeds(pool, options.against, shape, seeds)
            for optimizer in options.optimizers:
                rewards, seconds = measure_seeds(pool, optimizer, shape, seeds)
                low, high = stats.ttest_rel(rewards, reference_rewards).confidence_interval()
                cells = [
                    shape,
                    f"`{optimizer}`",
                    f"{rewards.mean():.3f}",
                    f"{reference_rewards.mean():.3f}",
                    f"{(rewards - reference_rewards).mean():+.2f} ({low:+.2f} to {high:+.2f})",
                    f"{np.median(seconds):.0f}",
                ]
                print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
