"""A decoder, a black box and a task that answer from a recording."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

import numpy as np
from recording import Recording
from scipy.spatial.distance import cdist

from acing_cli.core.hashing import derive_rng
from acing_cli.datasets.download import DataSource
from acing_cli.datasets.example import Example, Splits
from acing_cli.models.base import InProcessModel, Reply, Request
from acing_cli.models.soft_decoder import SoftDecoder, SoftPrompts
from acing_cli.models.stop_rules import StopRule
from acing_cli.tasks.base import Data, Protocol, Task

read_recording = cache(Recording.read)


def format_alias(recording: Recording, instruction: str) -> str:
    """Return a name for `instruction` that the stop rule and the constraints leave unchanged."""
    return f"Instruction {recording.instructions.index(instruction)}" if instruction else ""


def resolve_alias(recording: Recording, text: str) -> str:
    """Return the instruction whose alias is in `text`, or "" if there is none."""
    match = re.search(r"Instruction (\d+)", text)
    return recording.instructions[int(match[1])] if match else ""


def transform_latents(latents: np.ndarray, projection_seed: int) -> np.ndarray:
    """Permute and reflect the axes of the unit cube, which preserves all distances."""
    rng = derive_rng(projection_seed, "cube symmetry")
    permuted = latents[:, rng.permutation(latents.shape[1])]
    return np.where(rng.random(latents.shape[1]) < 0.5, 1 - permuted, permuted)


class RecordedDecoder(SoftDecoder):
    """Decodes a latent as the nearest recorded one. A new projection is a symmetry of the cube."""

    model: str = "recorded"
    path: Path

    def decode(self, prompts: SoftPrompts, seeds: Sequence[int], stop_rule: StopRule) -> list[str]:
        recording = read_recording(self.path)
        latents = transform_latents(prompts.latents, prompts.projection_seed)
        indices = cdist(latents, recording.latents).argmin(axis=1)
        return [format_alias(recording, recording.instructions[index]) for index in indices]

    def sample(self, texts: Sequence[str], seeds: Sequence[int], stop_rule: StopRule) -> list[str]:
        raise NotImplementedError("A recording holds soft prompts only.")

    def generate_chat_replies(
        self, texts: Sequence[str], seeds: Sequence[int], max_tokens: int, temperature: float
    ) -> list[str]:
        raise NotImplementedError("A recording holds soft prompts only.")


class RecordedBlackBox(InProcessModel):
    """Replies with the recorded outcome, "0" or "1", of an instruction on a validation row."""

    model: str = "recorded"
    path: Path

    @property
    def address(self) -> str:
        return "recorded"

    def generate_replies(self, requests: Sequence[Request]) -> Iterator[tuple[int, Reply]]:
        recording = read_recording(self.path)
        for index, request in enumerate(requests):
            text = request.messages[-1]["content"]
            outcomes = recording.outcomes["validation"][resolve_alias(recording, text)]
            row = re.search(r"validation row (\d+)", text)
            yield index, Reply(outcomes[int(row[1])] if row else "0", "stop", 1, 1, self.model)


class RecordedTask(Task):
    """The recorded validation rows. Its test is a placeholder: the report reads the real one."""

    name: str = "recorded"
    path: Path

    def read(self, seed: int, protocol: Protocol, source: DataSource) -> Data:
        groups = read_recording(self.path).groups["validation"]
        validation = [
            Example(f"validation row {index}", ("1",), group=group)
            for index, group in enumerate(groups)
        ]
        placeholders = [Example(f"unused {i}", ("1",), group=groups[0]) for i in range(8)]
        return Data(Splits(placeholders[:6], validation, placeholders[6:]))
