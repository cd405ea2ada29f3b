"""Print whether nearby latents decode to the same instruction and have correlated scores."""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from design import DESIGNS, Design
from recording import RECORDING_DIRECTORY, Recording
from scipy import stats
from scipy.spatial.distance import cdist

RESAMPLE_COUNT = 5000


def compute_correlations(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return Pearson's r along the last axis, or 0 where either array is constant."""
    first, second = (x - x.mean(axis=-1, keepdims=True) for x in (first, second))
    scale = np.sqrt((first**2).sum(axis=-1) * (second**2).sum(axis=-1))
    return (first * second).sum(axis=-1) / np.where(scale > 1e-12, scale, np.inf)


def format_correlation(first: np.ndarray, second: np.ndarray) -> str:
    """Return r with its 95% percentile bootstrap interval, for independent pairs."""
    indices = np.random.default_rng(0).integers(len(first), size=(RESAMPLE_COUNT, len(first)))
    low, high = np.quantile(compute_correlations(first[indices], second[indices]), [0.025, 0.975])
    return f"{compute_correlations(first, second):+.2f} ({low:+.2f} to {high:+.2f})"


def describe_steps(recording: Recording, design: Design) -> Iterator[list[str]]:
    """Yield a table row for each step length: each anchor against its perturbed latent."""
    shape = (design.anchor_count, len(design.step_lengths))
    scores = recording.compute_scores("validation").reshape(shape)
    instructions = np.array(recording.instructions).reshape(shape)
    for index, step_length in enumerate(design.step_lengths[1:], 1):
        equal_count = int((instructions[:, 0] == instructions[:, index]).sum())
        low, high = stats.binomtest(equal_count, design.anchor_count).proportion_ci()
        yield [
            str(step_length),
            f"{equal_count / design.anchor_count:.2f} ({low:.2f} to {high:.2f})",
            format_correlation(scores[:, 0], scores[:, index]),
            f"{len(set(instructions[:, 0]))}, {scores[:, 0].mean():.2f}, {scores[:, 0].max():.2f}",
        ]


def describe_neighbours(recording: Recording) -> list[str]:
    """Return a table row: each latent against its nearest one.

    These pairs overlap, so a one-sided permutation test replaces the bootstrap.
    """
    distances = cdist(recording.latents, recording.latents)
    np.fill_diagonal(distances, np.inf)
    nearest = distances.argmin(axis=1)
    scores = recording.compute_scores("validation")
    instructions = np.array(recording.instructions)
    correlation = compute_correlations(scores, scores[nearest])
    permuted = np.random.default_rng(0).permuted(np.tile(scores, (RESAMPLE_COUNT, 1)), axis=1)
    exceeding_count = (compute_correlations(permuted, permuted[:, nearest]) >= correlation).sum()
    return [
        f"{distances.min(axis=1).mean():.2f}",
        f"{(instructions == instructions[nearest]).mean():.2f}",
        f"{correlation:+.2f} (p = {(exceeding_count + 1) / (RESAMPLE_COUNT + 1):.3f})",
        f"{len(set(instructions))}, {scores.mean():.2f}, {scores.max():.2f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=list(DESIGNS), help="by default all designs")
    parser.add_argument("--recordings", type=Path, default=RECORDING_DIRECTORY)
    options = parser.parse_args()
    print("| Recording | Distance | Same instruction | Score correlation | Distinct, mean, best |")
    print("|---|---|---|---|---|")
    for name in options.names or DESIGNS:
        design = DESIGNS[name]
        recording = Recording.read(options.recordings / f"{name}.json")
        has_steps = len(design.step_lengths) > 1
        rows = describe_steps(recording, design) if has_steps else [describe_neighbours(recording)]
        for cells in rows:
            print(f"| {' | '.join([name, *cells])} |")


if __name__ == "__main__":
    main()
