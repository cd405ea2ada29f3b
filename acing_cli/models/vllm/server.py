"""A decoder on a vLLM server that many jobs share. Only the embedding table is loaded here."""

import base64
import io
import threading
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from pydantic import PrivateAttr

from acing_cli.models.base import Reply, Request
from acing_cli.models.hub import ModelFiles
from acing_cli.models.openai.chat import OpenAIChat
from acing_cli.models.openai.server import ServerSettings
from acing_cli.models.prices import Price
from acing_cli.models.soft_decoder import GetReplies, PrefetchReplies, SoftPrompts
from acing_cli.models.stop_rules import StopRule
from acing_cli.models.vllm.decoding import CompletionRequest, VllmDecoderBase

_encoding_lock = threading.Lock()  # the first call loads the tokenizer and the embeddings


class VllmCompletions(OpenAIChat):
    """A request holds a latent, not its megabyte of embeddings, which are built as it is sent."""

    checks_input_tokens = False

    @property
    def address(self) -> str:
        return "vllm_server"

    def get_token_bounds(self, request: Request) -> tuple[int, int]:
        max_input_tokens, max_output_tokens = super().get_token_bounds(request)
        soft_prompt = request.parameters.get("soft")
        soft_token_count = soft_prompt["soft_tokens"] if soft_prompt else 0
        return max_input_tokens + soft_token_count, max_output_tokens

    def send_request(self, request: Request, role: str) -> Reply:
        completion = _from_request(request)
        with _encoding_lock:
            prompt = completion.encode_prompt(self.model)
        body: dict[str, Any] = {"model": self.model, **completion.sampling}
        if isinstance(prompt, list):
            body["prompt"] = prompt
        else:
            body["prompt_embeds"] = _serialize_embeddings(prompt)
        return self._post_completion("/completions", body, request, role)


class VllmServerDecoder(VllmDecoderBase, ServerSettings):
    """Each draw is a request, so it is capped, retried and journalled like any other."""

    # On a cluster, `base_url` changes with each allocation.
    identity_excluded_fields = ServerSettings.identity_excluded_fields | {"base_url"}

    base_url: str = "http://127.0.0.1:8000/v1"

    _get_replies: GetReplies = PrivateAttr()
    _prefetch_replies: PrefetchReplies = PrivateAttr()

    @property
    def files(self) -> ModelFiles:
        return ModelFiles(self.model, "embeddings")

    @property
    def completions(self) -> VllmCompletions:
        connection = self.model_dump(include={"model", *ServerSettings.model_fields})
        price = Price(input=0, output=0)
        return VllmCompletions(**connection, max_tokens=self.max_new_tokens, price=price)

    def check_ready(self, role: str) -> None:
        from acing_cli.models.vllm.embeddings import load_embedding_table

        self.completions.check_ready(role)
        super().check_ready(role)
        load_embedding_table(self.model)

    def with_request_handler(
        self, get_replies: GetReplies, prefetch_replies: PrefetchReplies
    ) -> Self:
        connected = self.model_copy()
        connected._get_replies = get_replies
        connected._prefetch_replies = prefetch_replies
        return connected

    def prefetch(self, prompts: SoftPrompts, seeds: Sequence[int], stop_rule: StopRule) -> None:
        completions = self._build_soft_requests(prompts, seeds, stop_rule)
        self._prefetch_replies(list(map(_to_request, completions)))

    def generate_completions(self, requests: list[CompletionRequest]) -> list[tuple[str, bool]]:
        replies = self._get_replies(list(map(_to_request, requests)))
        return [(reply.text, reply.finish == "stop") for reply in replies]


def _to_request(completion: CompletionRequest) -> Request:
    """The names of the parameters are part of stored keys."""
    soft = completion.soft_prompt and {
        "latents": completion.soft_prompt.latents.tolist(),
        "text": completion.soft_prompt.text,
        "projection_seed": completion.soft_prompt.projection_seed,
        "soft_tokens": completion.soft_prompt.soft_tokens,
        "centred": completion.soft_prompt.centred,
    }
    parameters = completion.sampling | {"soft": soft, "is_message": completion.is_message}
    return Request([{"role": "user", "content": completion.text}], parameters)


def _from_request(request: Request) -> CompletionRequest:
    sampling = dict(request.parameters)
    is_message = sampling.pop("is_message")
    soft = sampling.pop("soft")
    soft_prompt = soft and SoftPrompts(
        np.array(soft["latents"]),
        soft["text"],
        soft["projection_seed"],
        soft["soft_tokens"],
        soft["centred"],
    )
    return CompletionRequest(request.messages[0]["content"], sampling, soft_prompt, is_message)


def _serialize_embeddings(embeddings: Any) -> str:
    import torch

    torch.save(embeddings, buffer := io.BytesIO())
    return base64.b64encode(buffer.getvalue()).decode()
