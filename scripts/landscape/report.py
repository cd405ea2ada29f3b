"""Print the paired differences between the replayed optimisers and their baselines."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from design import COMPARISONS, Comparison
from recording import RECORDING_DIRECTORY, REPLAY_PATH, Recording, Replay, read_replays
from scipy import stats


def compute_measures(recording: Recording, replay: Replay) -> dict[str, float]:
    """Return the winner's test scores, and the mean validation score of the later queries."""
    winner = recording.instructions[replay.winner_index]
    if winner not in recording.outcomes.get("test", {}):
        raise SystemExit(f"{replay.name}: {winner!r} has no test outcomes. Run record.py again.")
    outcomes = recording.get_outcomes("test", winner)
    groups = np.array(recording.groups["test"])
    scores = recording.compute_scores("validation")
    return {
        "test": outcomes.mean(),
        "worst group": min(outcomes[groups == group].mean() for group in set(groups)),
        "later queries": scores[replay.scored_indices[len(replay.scored_indices) // 2 :]].mean(),
    }


def format_difference(values: np.ndarray, baseline_values: np.ndarray) -> str:
    """Return the mean paired difference with its 95% t interval."""
    differences = values - baseline_values
    mean = differences.mean()
    margin = stats.t.ppf(0.975, len(differences) - 1) * stats.sem(differences)
    return f"{mean:+.3f} ({mean - margin:+.3f} to {mean + margin:+.3f})"


def describe_comparison(
    comparison: Comparison, recording: Recording, replays: Sequence[Replay]
) -> list[list[str]]:
    """Return a table row for each measure: its name, both means and their difference."""
    replay_by_key = {(r.name, r.optimizer, r.query_count, r.seed): r for r in replays}

    def collect_measures(optimizer: str) -> dict[str, np.ndarray]:
        prefix = (comparison.name, optimizer, comparison.query_count)
        keys = [(*prefix, seed) for seed in range(comparison.seed_count)]
        if missing_keys := [key for key in keys if key not in replay_by_key]:
            raise SystemExit(f"The run {missing_keys[0]} is missing. Run replay.py first.")
        runs = [compute_measures(recording, replay_by_key[key]) for key in keys]
        return {name: np.array([run[name] for run in runs]) for name in runs[0]}

    baseline = collect_measures(comparison.baseline)
    return [
        [
            name,
            f"{values.mean():.3f}",
            f"{baseline[name].mean():.3f}",
            format_difference(values, baseline[name]),
        ]
        for name, values in collect_measures(comparison.optimizer).items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--recordings", type=Path, default=RECORDING_DIRECTORY)
    parser.add_argument("--replays", type=Path, default=REPLAY_PATH)
    options = parser.parse_args()
    replays = read_replays(options.replays)
    print("| Task | Comparison | Measure | Optimiser | Baseline | Difference (95%) |")
    print("|---|---|---|---|---|---|")
    for comparison in COMPARISONS:
        recording = Recording.read(options.recordings / f"{comparison.name}.json")
        title = f"`{comparison.optimizer}` against `{comparison.baseline}`"
        for cells in describe_comparison(comparison, recording, replays):
            print(f"| {' | '.join([comparison.name, title, *cells])} |")


if __name__ == "__main__":
    main()
