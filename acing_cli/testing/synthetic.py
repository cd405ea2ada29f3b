"""Synthetic models for testing optimisers without a language model.

The decoder writes a latent's reward into the instruction, in parts per million, and the black box
returns it. The names of both classes and of `paid` are part of stored identities.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from acing_cli.core.hashing import compute_digest, derive_rng, derive_seed
from acing_cli.datasets.example import Example
from acing_cli.models.base import InProcessModel, Reply, Request
from acing_cli.models.soft_decoder import SoftDecoder, SoftPrompts
from acing_cli.models.stop_rules import FirstSentence, StopRule
from acing_cli.runs.run import Run
from acing_cli.tasks.list_task import ListTask
from acing_cli.testing.landscapes import LANDSCAPES

FEATURE_COUNT = 128
DEFAULT_LATENT_DIM = 10
EXAMPLE_COUNT = 150


class SyntheticDecoder(SoftDecoder):
    """Decodes a latent to "pay <reward>ppm", with one reward for each group."""

    model: str = "bump"  # a key of LANDSCAPES
    seed: int = 0

    def decode(self, prompts: SoftPrompts, seeds: Sequence[int], ending: StopRule) -> list[str]:
        """Return an instruction for each latent."""
        return self._format_instructions(prompts.latents)

    def sample(self, texts: Sequence[str], seeds: Sequence[int], ending: StopRule) -> list[str]:
        """Decode a random latent for each seed, whatever the text."""
        latents = np.array([derive_rng(seed).random(DEFAULT_LATENT_DIM) for seed in seeds])
        return self._format_instructions(latents)

    def generate_chat_replies(
        self, texts: Sequence[str], seeds: Sequence[int], max_tokens: int, temperature: float
    ) -> list[str]:
        """Reply as `sample` does."""
        return self.sample(texts, seeds, FirstSentence())

    def compute_hidden_states(self, prompts: SoftPrompts) -> np.ndarray:
        """Return smooth random features (n, FEATURE_COUNT), which are independent of the reward."""
        rng = derive_rng("features")
        dimensions = prompts.latents.shape[1]
        projection = rng.normal(0, 2 / dimensions**0.5, (dimensions, FEATURE_COUNT))
        projected = (2 * prompts.latents - 1) @ projection
        return np.tanh(projected + rng.normal(size=FEATURE_COUNT)).astype(np.float32)

    def _format_instructions(self, latents: np.ndarray) -> list[str]:
        rewards = LANDSCAPES[self.model](latents, derive_rng(self.seed, "landscape"))
        return [
            f" pay {' '.join(f'{round(r * 1e6)}ppm' for r in row)} "
            f"at {compute_digest(latent.tolist())[:8]}"
            for latent, row in zip(latents, rewards, strict=True)
        ]


class SyntheticBlackBox(InProcessModel):
    """Replies with the reward r of the example's group or, if `noisy`, with a Bernoulli(r) draw."""

    model: str = "synthetic"
    noisy: bool = False

    @property
    def address(self) -> str:
        """Distinguishes noisy replies in request keys."""
        return f"synthetic:{self.noisy}"

    def generate_replies(self, requests: Sequence[Request]) -> Iterator[tuple[int, Reply]]:
        """Yield (index, reply). The noise is a hash of the request."""
        for index, request in enumerate(requests):
            text = request.messages[-1]["content"]
            rewards = compute_true_rewards(text)
            reward = rewards[int(re.findall(r"item (\d+)", text)[-1]) % len(rewards)]
            if self.noisy:
                reward = float(derive_seed(text, request.repetition) / 16**15 < reward)
            yield index, Reply(str(reward), "stop", len(text) // 4, 1, self.model)


def compute_true_rewards(instruction: str) -> list[float]:
    """Return the expected score of `instruction` on each group."""
    return [int(parts) / 1e6 for parts in re.findall(r"(\d+)ppm", instruction)] or [0.0]


def paid(answer: str, target: str) -> float:
    """The metric: the reply is the score."""
    return float(answer)


def build_synthetic_task(groups: int = 1, **settings: Any) -> ListTask:
    """Return a task whose examples cycle through `groups` groups. `settings` go to `ListTask`."""
    examples = [
        Example(f"item {index}", (str(index % groups),), group=str(index % groups))
        for index in range(EXAMPLE_COUNT)
    ]
    defaults: dict[str, Any] = {
        "name": "synthetic",
        "examples": examples,
        "metric": paid,
        "split": "stratified",  # gives exact sizes
    }
    return ListTask(**defaults | settings)


def build_synthetic_run(
    landscape: str = "bump", noisy: bool = False, seed: int = 0, **parts: Any
) -> Run:
    """Return a run of the synthetic models on `landscape`. `parts` go to `Run`."""
    groups = LANDSCAPES[landscape](np.zeros((1, DEFAULT_LATENT_DIM)), derive_rng(0)).shape[1]
    defaults: dict[str, Any] = {
        "task": build_synthetic_task(groups),
        "decoder": SyntheticDecoder(model=landscape, seed=seed),
        "black_box": SyntheticBlackBox(noisy=noisy),
        "cache_dir": None,
    }
    return Run(seed=seed, **defaults | parts)
