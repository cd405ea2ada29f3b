"""A decoder that runs on this machine: in this process or, in a sweep, in the sweep's process."""

from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Literal

import numpy as np
from pydantic import PositiveInt

from acing_cli.models.local.black_box import Device
from acing_cli.models.local.chat_encoding import encode_proposal_request
from acing_cli.models.local.decoder_settings import TOP_P, LanguageModelDecoder
from acing_cli.models.local.sequences import Generation, GenerationRequest
from acing_cli.models.local.sharing import run_on_decoder_server
from acing_cli.models.soft_decoder import END_OF_PROPOSAL, SoftPrompts
from acing_cli.models.stop_rules import StopRule

if TYPE_CHECKING:
    from acing_cli.models.local.loaded_model import LoadedModel

MAX_ANSWER_TOKENS = 12  # that count in a likelihood; later ones mostly follow from the earlier


class LocalDecoder(LanguageModelDecoder):
    """A causal model from Hugging Face or a directory."""

    identity_excluded_fields = frozenset({"device"})
    gives_likelihoods = True

    device: Device = "auto"
    dtype: Literal["auto", "float32", "bfloat16", "float16", "int8"] = "auto"
    batch_size: PositiveInt = 48

    @run_on_decoder_server
    def check_ready(self, role: str) -> None:
        super().check_ready(role)

    @run_on_decoder_server
    def get_compute_config(self) -> str:
        from acing_cli.models.local.loading import check_placement

        return check_placement(self.model, self.device, self.dtype).cache_tag

    @run_on_decoder_server
    def decode(self, prompts: SoftPrompts, seeds: Sequence[int], stop_rule: StopRule) -> list[str]:
        requests = self._build_soft_requests(prompts, seeds, stop_rule)
        key = self._get_prefetch_key(prompts, seeds, stop_rule)
        return [row.text for row in self.load_model().generate(requests, self.batch_size, key)]

    @run_on_decoder_server
    def prefetch(self, prompts: SoftPrompts, seeds: Sequence[int], stop_rule: StopRule) -> None:
        from acing_cli.models.local.loading import find_loaded_model

        if model := find_loaded_model(self.model, self.device, self.dtype):
            requests = self._build_soft_requests(prompts, seeds, stop_rule)
            key = self._get_prefetch_key(prompts, seeds, stop_rule)
            model.prefetch(requests, self.batch_size, key)

    @run_on_decoder_server
    def sample(self, texts: Sequence[str], seeds: Sequence[int], stop_rule: StopRule) -> list[str]:
        prompts = self.load_model().tokenizer(list(texts)).input_ids
        settings = self.max_new_tokens, stop_rule.is_reached, self.sample_temperature
        return [row.text for row in self._continue_prompts(prompts, seeds, *settings)]

    @run_on_decoder_server
    def generate_chat_replies(
        self, texts: Sequence[str], seeds: Sequence[int], max_tokens: int, temperature: float
    ) -> list[str]:
        tokenizer = self.load_model().tokenizer
        prompts = [encode_proposal_request(tokenizer, text) for text in texts]
        rows = self._continue_prompts(
            prompts, seeds, max_tokens, lambda text: END_OF_PROPOSAL in text, temperature
        )
        return [row.text if row.is_finished else "" for row in rows]

    @run_on_decoder_server
    def compute_hidden_states(self, prompts: SoftPrompts) -> np.ndarray:
        loaded = self.load_model()
        embeddings = prompts.embed(loaded.model.get_input_embeddings(), loaded.tokenizer)

        def compute_rows(rows: slice) -> np.ndarray:
            output = loaded.model.base_model(inputs_embeds=embeddings[rows], use_cache=False)
            return output.last_hidden_state[:, -1].float().cpu().numpy().copy()

        return np.concatenate(self._map_rows(len(embeddings), embeddings.shape[1], compute_rows))

    @run_on_decoder_server
    def compute_likelihood(self, pairs: Sequence[tuple[str, str]]) -> float:
        from acing_cli.models.local.generation import compute_log_probability

        loaded = self.load_model()
        tokenizer = loaded.tokenizer
        prompts = tokenizer([text for text, _ in pairs]).input_ids
        answers = tokenizer([answer for _, answer in pairs], add_special_tokens=False).input_ids
        answers = [answer[:MAX_ANSWER_TOKENS] for answer in answers]

        def compute_rows(rows: slice) -> float:
            return compute_log_probability(loaded.model, tokenizer, prompts[rows], answers[rows])

        length = max(map(len, prompts)) + MAX_ANSWER_TOKENS
        return sum(self._map_rows(len(pairs), length, compute_rows))

    def load_model(self) -> "LoadedModel":
        """The weights and tokenizer, in this process."""
        from acing_cli.models.local.loading import load_model

        return load_model(self.model, self.device, self.dtype)

    def _build_soft_requests(
        self, prompts: SoftPrompts, seeds: Sequence[int], stop_rule: StopRule
    ) -> list[GenerationRequest]:
        loaded = self.load_model()
        token_ids = loaded.tokenizer(prompts.text).input_ids
        projected = prompts.project(loaded.model.get_input_embeddings().embedding_dim)
        limits = self.max_new_tokens, stop_rule.is_reached
        return [
            GenerationRequest(token_ids, *limits, soft_tokens, self.temperature, TOP_P, seed)
            for soft_tokens, seed in zip(projected, seeds, strict=True)
        ]

    def _get_prefetch_key(
        self, prompts: SoftPrompts, seeds: Sequence[int], stop_rule: StopRule
    ) -> Hashable:
        settings = self.model_dump_json(), stop_rule.cache_tag
        return *settings, *prompts.layout, prompts.latents.tobytes(), *seeds

    def _continue_prompts(
        self,
        prompts: Sequence[list[int]],
        seeds: Sequence[int],
        max_tokens: int,
        is_finished: Callable[[str], bool],
        temperature: float,
    ) -> list[Generation]:
        requests = [
            GenerationRequest(prompt, max_tokens, is_finished, None, temperature, TOP_P, seed)
            for prompt, seed in zip(prompts, seeds, strict=True)
        ]
        return list(self.load_model().generate(requests, self.batch_size))

    def _map_rows[T](self, row_count: int, length: int, process: Callable[[slice], T]) -> list[T]:
        from acing_cli.models.local.metadata import check_context_length

        check_context_length(self.model, length)
        return list(self.load_model().map_batches([length] * row_count, self.batch_size, process))
