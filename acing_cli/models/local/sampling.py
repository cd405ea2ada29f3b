"""Choosing each row's next token: greedily, or by nucleus sampling (Holtzman et al., 2020)."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from acing_cli.models.local.sequences import GenerationRequest

TYPICAL_NUCLEUS_SIZE = 2048  # tokens; sorting the whole vocabulary is slow on a CPU


@dataclass(frozen=True)
class Sampler:
    """Each sequence has its own generator, so that its text does not depend on its batch."""

    temperature: float
    top_p: float
    generator: torch.Generator


def create_sampler(request: GenerationRequest, device: torch.device) -> Sampler | None:
    """None stands for greedy decoding."""
    if not request.temperature:
        return None
    generator = torch.Generator(device if device.type == "cuda" else "cpu")
    return Sampler(request.temperature, request.top_p, generator.manual_seed(request.seed))


def select_tokens(logits: Tensor, samplers: Sequence[Sampler | None]) -> Tensor:
    """One token for each row of `logits` (rows, vocabulary), without waiting for a GPU."""
    tokens = logits.argmax(dim=-1)
    sampled = {row: sampler for row, sampler in enumerate(samplers) if sampler}
    for settings in {(sampler.temperature, sampler.top_p) for sampler in sampled.values()}:
        group = {row: s for row, s in sampled.items() if (s.temperature, s.top_p) == settings}
        generators = [sampler.generator for sampler in group.values()]
        own_logits = torch.stack([logits[row] for row in group]).to(generators[0].device)
        for row, token in zip(
            group, _sample_nucleus(own_logits, *settings, generators), strict=True
        ):
            tokens[row] = token
    return tokens


def _sample_nucleus(
    logits: Tensor, temperature: float, top_p: float, generators: Sequence[torch.Generator]
) -> Tensor:
    """argmax(p / e) with e ~ Exponential(1) is a sample from p, as in `torch.multinomial`."""
    probabilities, tokens = _sort_tokens((logits.float() / temperature).softmax(dim=-1), top_p)
    # In float32, a GPU's cumulative sum would depend on the number of rows.
    preceding_mass = probabilities.cumsum(dim=-1, dtype=torch.float64) - probabilities
    nucleus = probabilities.masked_fill(preceding_mass >= top_p, 0)
    noise = torch.empty_like(logits, dtype=torch.float32)
    for row, generator in zip(noise, generators, strict=True):
        row.exponential_(generator=generator)
    ranks = (nucleus / noise[:, : nucleus.shape[1]]).argmax(dim=-1, keepdim=True)
    return tokens.gather(1, ranks)[:, 0]


def _sort_tokens(probabilities: Tensor, top_p: float) -> tuple[Tensor, Tensor]:
    """Probabilities and tokens in descending order, at least as far as every row's nucleus."""
    if probabilities.is_cpu:
        largest, tokens = probabilities.topk(min(TYPICAL_NUCLEUS_SIZE, probabilities.shape[1]))
        if largest.sum(dim=-1).min() > top_p:
            return largest, tokens
    largest, tokens = probabilities.sort(descending=True, stable=True)
    return largest, tokens
