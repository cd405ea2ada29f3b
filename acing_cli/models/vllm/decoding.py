"""A decoder's calls as vLLM completions, the same in this process and on a server."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from acing_cli.models.local.chat_encoding import encode_proposal_request
from acing_cli.models.local.decoder_settings import TOP_P, LanguageModelDecoder
from acing_cli.models.soft_decoder import END_OF_PROPOSAL, SoftPrompts
from acing_cli.models.stop_rules import StopRule

if TYPE_CHECKING:
    from torch import Tensor

# A server would take any omitted parameter from the model's own generation config.
_DEFAULT_SAMPLING = {"top_p": TOP_P, "top_k": 0, "min_p": 0.0, "repetition_penalty": 1.0}


@dataclass(frozen=True)
class CompletionRequest:
    """One text to continue: after a soft prompt, as a user's message, or as it is."""

    text: str
    sampling: dict[str, Any]  # the names are those of both SamplingParams and /v1/completions
    soft_prompt: SoftPrompts | None = None
    is_message: bool = False

    def encode_prompt(self, model: str) -> "Tensor | list[int]":
        """Unpadded embeddings of shape (tokens, hidden size), or else token ids."""
        from acing_cli.models.local.metadata import load_tokenizer
        from acing_cli.models.vllm.embeddings import load_embedding_table

        tokenizer = load_tokenizer(model)
        if self.soft_prompt:
            return self.soft_prompt.embed(load_embedding_table(model), tokenizer)[0]
        if self.is_message:
            return encode_proposal_request(tokenizer, self.text)
        return tokenizer(self.text).input_ids


class VllmDecoderBase(LanguageModelDecoder):
    """Implements every decoder method through `generate_completions`."""

    gives_hidden_states = False

    @abstractmethod
    def generate_completions(self, requests: list[CompletionRequest]) -> list[tuple[str, bool]]:
        """Each request's text, and whether it ended before its token limit."""

    def decode(self, prompts: SoftPrompts, seeds: Sequence[int], stop_rule: StopRule) -> list[str]:
        requests = self._build_soft_requests(prompts, seeds, stop_rule)
        return [text for text, _ in self.generate_completions(requests)]

    def sample(self, texts: Sequence[str], seeds: Sequence[int], stop_rule: StopRule) -> list[str]:
        settings = self.max_new_tokens, self.sample_temperature, stop_rule.stop_strings
        requests = [
            CompletionRequest(text, _build_sampling(*settings, seed))
            for text, seed in zip(texts, seeds, strict=True)
        ]
        return [text for text, _ in self.generate_completions(requests)]

    def generate_chat_replies(
        self, texts: Sequence[str], seeds: Sequence[int], max_tokens: int, temperature: float
    ) -> list[str]:
        settings = max_tokens, temperature, [END_OF_PROPOSAL]
        requests = [
            CompletionRequest(text, _build_sampling(*settings, seed), is_message=True)
            for text, seed in zip(texts, seeds, strict=True)
        ]
        completions = self.generate_completions(requests)
        return [text if is_finished else "" for text, is_finished in completions]

    def _build_soft_requests(
        self, prompts: SoftPrompts, seeds: Sequence[int], stop_rule: StopRule
    ) -> list[CompletionRequest]:
        settings = self.max_new_tokens, self.temperature, stop_rule.stop_strings
        return [
            CompletionRequest(row.text, _build_sampling(*settings, seed), row)
            for row, seed in zip(prompts.split_rows(), seeds, strict=True)
        ]


def _build_sampling(
    max_tokens: int, temperature: float, stop_strings: Sequence[str], seed: int
) -> dict[str, Any]:
    return _DEFAULT_SAMPLING | {
        "max_tokens": max_tokens,
        "stop": list(stop_strings),
        "include_stop_str_in_output": True,
        "temperature": temperature,
        "seed": seed,
    }
