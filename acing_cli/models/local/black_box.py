"""A black box that runs in this process and decodes greedily."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Literal

from pydantic import PositiveInt

from acing_cli.models.base import InProcessModel, Reply, Request
from acing_cli.models.hub import ModelFiles
from acing_cli.models.local.chat_encoding import encode_request, get_reasoning_prefix
from acing_cli.models.local.sequences import Generation, GenerationRequest
from acing_cli.scoring.reasoning import strip_reasoning

Device = Literal["auto", "cpu", "cuda", "mps"]


class LocalBlackBox(InProcessModel):
    """A causal or encoder-decoder model from Hugging Face or a directory."""

    identity_excluded_fields = frozenset({"batch_size", "device"})

    model: str = "google/flan-t5-base"
    device: Device = "auto"
    # Not "auto": replies are shared between machines, and the dtype changes them.
    dtype: Literal["float32", "bfloat16", "float16", "int8"] = "float32"
    batch_size: PositiveInt = 64

    @property
    def address(self) -> str:
        return "int8" if self.dtype == "int8" else f"transformers:{self.dtype}"

    @property
    def files(self) -> ModelFiles:
        return ModelFiles(self.model)

    def check_ready(self, role: str) -> None:
        from acing_cli.models.local.loading import check_placement

        check_placement(self.model, self.device, self.dtype)

    def generate_replies(self, requests: Sequence[Request]) -> Iterator[tuple[int, Reply]]:
        from acing_cli.models.local import metadata

        tokenizer = metadata.load_tokenizer(self.model)
        prompts = [encode_request(tokenizer, request) for request in requests]
        metadata.check_context_length(self.model, max(map(len, prompts)), self.max_tokens)
        prefix = get_reasoning_prefix(tokenizer, prompts[0])
        if metadata.load_config(self.model).is_encoder_decoder:  # minimises padding
            order = sorted(range(len(prompts)), key=lambda index: -len(prompts[index]))
        else:  # puts prompts with a common prefix together
            order = sorted(range(len(prompts)), key=prompts.__getitem__)
        generations = self._generate_texts(
            [self._build_generation_request(requests[i], prompts[i], prefix) for i in order]
        )
        for index, generation in zip(order, generations, strict=True):
            reply = Reply(
                prefix + generation.text,
                "stop" if generation.is_finished else "truncated",
                len(prompts[index]),
                len(generation.tokens),
                self.model,
            )
            yield index, reply

    def _build_generation_request(
        self, request: Request, prompt: list[int], reasoning_prefix: str
    ) -> GenerationRequest:
        limit = request.stop_after_characters
        is_finished = partial(_exceeds_length, limit, reasoning_prefix) if limit else None
        return GenerationRequest(prompt, self.max_tokens, is_finished)

    def _generate_texts(self, requests: list[GenerationRequest]) -> Iterator[Generation]:
        from acing_cli.models.local import loading, metadata

        if self.dtype == "int8" and metadata.load_config(self.model).is_encoder_decoder:
            from acing_cli.models.local.int8_seq2seq import generate_int8

            return generate_int8(self.model, requests)
        model = loading.load_model(self.model, self.device, self.dtype)
        return model.generate(requests, self.batch_size, keeps_prefixes=True)


def _exceeds_length(character_count: int, reasoning_prefix: str, reply: str) -> bool:
    return len(strip_reasoning(reasoning_prefix + reply)) > character_count
