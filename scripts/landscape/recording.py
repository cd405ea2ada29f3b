"""The file formats of a recorded landscape and of its replays."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

import numpy as np

RECORDING_DIRECTORY = Path(__file__).parent / "recordings"
REPLAY_PATH = RECORDING_DIRECTORY / "replays.jsonl"


@dataclass
class Recording:
    """Latents, their decoded instructions, and the black box's outcome on each row.

    Attributes:
        latents: The decoded latents, in [0, 1].
        instructions: One for each latent; "" for an unusable draw.
        groups: For each split, the group of each row.
        outcomes: For each split and distinct instruction, one digit for each row: 1 if correct.
    """

    latents: list[list[float]] = field(default_factory=list)
    instructions: list[str] = field(default_factory=list)
    groups: dict[str, list[str]] = field(default_factory=dict)
    outcomes: dict[str, dict[str, str]] = field(default_factory=dict)

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls(**json.loads(path.read_text(encoding="utf-8")))

    def write(self, path: Path) -> None:
        """Replace `path` atomically, so that an interrupted recording can resume."""
        temporary_path = path.with_suffix(".tmp")
        temporary_path.write_text(json.dumps(asdict(self)) + "\n", encoding="utf-8")
        temporary_path.replace(path)

    def get_outcomes(self, split: str, instruction: str) -> np.ndarray:
        return np.array(list(self.outcomes[split][instruction]), dtype=float)

    def compute_scores(self, split: str) -> np.ndarray:
        """Return the mean outcome of each latent. An unusable draw scores 0, as in a search."""
        return np.array(
            [self.get_outcomes(split, text).mean() if text else 0.0 for text in self.instructions]
        )


@dataclass(frozen=True)
class Replay:
    """One run on the recording `name`. The indices are into its `instructions`."""

    name: str
    optimizer: str
    seed: int
    query_count: int
    draw_count: int
    epoch_count: int
    winner_index: int
    scored_indices: list[int]  # one for each query, in order


def read_replays(path: Path) -> list[Replay]:
    lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
    return [Replay(**json.loads(line)) for line in lines]


def append_replay(path: Path, replay: Replay) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a", encoding="utf-8") as file:
        file.write(json.dumps(asdict(replay), separators=(",", ":")) + "\n")
