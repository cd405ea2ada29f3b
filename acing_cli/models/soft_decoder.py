"""The interface of decoders that turn latents and exemplars into instructions."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from pydantic import PositiveInt

from acing_cli.core.errors import AcingError
from acing_cli.core.hashing import derive_rng
from acing_cli.models.base import ChatModel, Model, Reply, Request
from acing_cli.models.stop_rules import StopRule

if TYPE_CHECKING:
    from torch import Tensor, nn

END_OF_PROPOSAL = "</prompt>"

GetReplies = Callable[[Sequence[Request]], list[Reply]]
PrefetchReplies = Callable[[Sequence[Request]], object]


@dataclass(frozen=True)
class SoftPrompts:
    """Latents of shape (rows, d), each projected to soft tokens that precede `text`."""

    latents: np.ndarray
    text: str
    projection_seed: int
    soft_tokens: int
    centred: bool = True  # maps latents from [0, 1] to [-1, 1], which gives more distinct text

    @property
    def layout(self) -> list[Any]:
        """All that decides the decoder's input, except the latents. Part of stored cache keys."""
        return [self.text, self.projection_seed, self.soft_tokens, self.centred]

    def split_rows(self) -> "list[SoftPrompts]":
        """One `SoftPrompts` for each latent."""
        return [replace(self, latents=latent[None]) for latent in self.latents]

    def project(self, hidden_size: int) -> np.ndarray:
        """z = Pa with P ~ Uniform(-1, 1), in shape (rows, soft tokens, hidden size)."""
        shape = (self.soft_tokens * hidden_size, self.latents.shape[1])
        latents = 2 * self.latents - 1 if self.centred else self.latents
        projected = latents @ _create_projection(self.projection_seed, shape).T
        return projected.reshape(-1, self.soft_tokens, hidden_size)

    def embed(self, table: "nn.Embedding", tokenizer: Any) -> "Tensor":
        """Shape (rows, tokens, hidden size). Soft tokens precede any start token, as published."""
        import torch

        text = table(tokenizer(self.text, return_tensors="pt").input_ids.to(table.weight.device))
        soft = torch.from_numpy(self.project(text.shape[-1])).to(text.dtype).to(text.device)
        return torch.cat([soft, text.expand(len(soft), -1, -1)], dim=1)


@lru_cache(maxsize=16)
def _create_projection(seed: int, shape: tuple[int, int]) -> np.ndarray:
    return derive_rng(seed, *shape).uniform(-1, 1, shape)


class SoftDecoder(Model):
    """A decoder that accepts embeddings. Its methods return the text that follows each prompt."""

    gives_hidden_states: ClassVar[bool] = True
    gives_likelihoods: ClassVar[bool] = False

    soft_tokens: PositiveInt = 5

    @property
    def completions(self) -> ChatModel | None:
        """The server that receives its draws, if they are requests."""
        return None

    def with_request_handler(
        self, get_replies: GetReplies, prefetch_replies: PrefetchReplies
    ) -> Self:
        """A copy whose requests, if it has any, go through the run's client."""
        return self

    def get_compute_config(self) -> str:
        """Whatever beyond the settings changes this decoder's text on this machine."""
        return ""

    @abstractmethod
    def decode(self, prompts: SoftPrompts, seeds: Sequence[int], stop_rule: StopRule) -> list[str]:
        """Continue each soft prompt, at least until `stop_rule` is reached."""

    def prefetch(self, prompts: SoftPrompts, seeds: Sequence[int], stop_rule: StopRule) -> None:
        """Optionally start a later `decode` with these arguments. Thread-safe; changes no text."""

    @abstractmethod
    def sample(self, texts: Sequence[str], seeds: Sequence[int], stop_rule: StopRule) -> list[str]:
        """Sample a continuation of each text, at least until `stop_rule` is reached."""

    @abstractmethod
    def generate_chat_replies(
        self, texts: Sequence[str], seeds: Sequence[int], max_tokens: int, temperature: float
    ) -> list[str]:
        """Answer each text as a user's message, up to a closing </prompt>; "" if truncated."""

    def compute_hidden_states(self, prompts: SoftPrompts) -> np.ndarray:
        """The last layer's normalised state at the last position, (rows, hidden size)."""
        raise AcingError("This optimiser needs hidden states, which only decoder=local gives.")

    def compute_likelihood(self, pairs: Sequence[tuple[str, str]]) -> float:
        """The summed log probability that each first text continues with the second."""
        raise AcingError("This optimiser needs likelihoods, which only decoder=local gives.")
