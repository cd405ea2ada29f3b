"""Run the optimisers on the recordings through acing's run loop, without a model. It resumes."""

import argparse
import tempfile
from collections.abc import Iterable
from itertools import product
from pathlib import Path

from design import COMPARISONS, Comparison
from recorded_models import (
    RecordedBlackBox,
    RecordedDecoder,
    RecordedTask,
    read_recording,
    resolve_alias,
)
from recording import RECORDING_DIRECTORY, REPLAY_PATH, Replay, append_replay, read_replays

from acing_cli import Budget, Run
from acing_cli.compose import compose_run
from acing_cli.testing.synthetic import paid


def replay_optimizer(path: Path, optimizer: str, seed: int, query_count: int) -> Replay:
    """Run the preset `optimizer` on the recording at `path`."""
    with tempfile.TemporaryDirectory() as output_directory:
        result = Run(
            task=RecordedTask(path=path, metric=paid),
            decoder=RecordedDecoder(path=path),
            black_box=RecordedBlackBox(path=path),
            optimizer=compose_run(f"optimizer={optimizer}").optimizer,
            budget=Budget(queries=query_count),
            seed=seed,
            output_dir=Path(output_directory),
            cache_dir=None,
        ).execute()
    recording = read_recording(path)

    def find_index(alias: str) -> int:
        return recording.instructions.index(resolve_alias(recording, alias))

    return Replay(
        name=path.stem,
        optimizer=optimizer,
        seed=seed,
        query_count=query_count,
        draw_count=result["usage"]["draws"],
        epoch_count=result["usage"]["epochs"],
        winner_index=find_index(result["instruction"]),
        scored_indices=[find_index(row["instruction"]) for row in result["history"]],
    )


def replay_missing_runs(
    comparisons: Iterable[Comparison], recording_directory: Path, replay_path: Path
) -> None:
    """Append to `replay_path` each run of `comparisons` that it lacks."""
    finished = {(r.name, r.optimizer, r.query_count, r.seed) for r in read_replays(replay_path)}
    for comparison in comparisons:
        path = recording_directory / f"{comparison.name}.json"
        optimizers = (comparison.baseline, comparison.optimizer)
        for seed, optimizer in product(range(comparison.seed_count), optimizers):
            if (key := (comparison.name, optimizer, comparison.query_count, seed)) not in finished:
                replay = replay_optimizer(path, optimizer, seed, comparison.query_count)
                append_replay(replay_path, replay)
                finished.add(key)
                print(f"{comparison.name}: {optimizer}, seed {seed}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--recordings", type=Path, default=RECORDING_DIRECTORY)
    parser.add_argument("--replays", type=Path, default=REPLAY_PATH)
    options = parser.parse_args()
    replay_missing_runs(COMPARISONS, options.recordings, options.replays)


if __name__ == "__main__":
    main()
