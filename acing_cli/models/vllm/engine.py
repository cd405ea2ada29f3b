"""vLLM in this process, as decoder or black box. It is an optional extra."""

import gc
import os
from collections.abc import Iterator, Sequence
from functools import cache
from importlib.util import find_spec
from typing import Any, Literal

from pydantic import Field, JsonValue, PositiveInt

from acing_cli.core.errors import AcingError
from acing_cli.models import hub
from acing_cli.models.base import InProcessModel, Model, Reply, Request
from acing_cli.models.hub import ModelFiles, build_load_error
from acing_cli.models.local.chat_encoding import encode_request, get_reasoning_prefix
from acing_cli.models.local.sequences import REQUESTS_PER_CALL
from acing_cli.models.vllm.decoding import CompletionRequest, VllmDecoderBase

GPU_MEMORY_FRACTION = 0.9  # of the GPU, for all the models of a run

_engines: dict[str, Any] = {}


class EngineSettings(Model):
    """Arguments of `vllm.LLM`. The engine starts at its first use."""

    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    gpu_memory_utilization: float | None = Field(default=None, gt=0, le=1)
    max_model_len: PositiveInt | None = None
    engine_arguments: dict[str, JsonValue] = Field(default_factory=dict)

    def check_installed(self, role: str) -> None:
        """Raise unless vLLM is installed."""
        if not find_spec("vllm"):
            raise AcingError(f'{role}=vllm needs the extra: pip install ".[vllm]" in a clone.')

    def generate_outputs(
        self, prompts: Sequence[Any], samplings: Sequence[dict[str, Any]]
    ) -> list[Any]:
        """One completion for each prompt, which is token ids or embeddings."""
        engine = self._load_engine()
        config = engine.llm_engine.model_config
        if (longest := max(map(len, prompts))) >= config.max_model_len:
            raise AcingError(
                f"A prompt has {longest:,} tokens, but {self.model} reads fewer than "
                f"{config.max_model_len:,}. Shorten the inputs or raise max_model_len."
            )
        inputs = [
            {"prompt_token_ids": p}
            if isinstance(p, list)
            else {"prompt_embeds": p.to(config.dtype)}
            for p in prompts
        ]
        parameters = [_import_vllm().SamplingParams(**sampling) for sampling in samplings]
        return [row.outputs[0] for row in engine.generate(inputs, parameters, use_tqdm=False)]

    @property
    def memory_key(self) -> str:
        """A decoder and a black box with the same settings share an engine."""
        return str(self.model_dump(include=set(EngineSettings.model_fields)))

    def _load_engine(self) -> Any:
        if self.memory_key not in _engines:
            for idle_key in _engines.keys() - hub.in_use:
                del _engines[idle_key]
                gc.collect()  # an engine's finaliser ends its process
            fraction = self.gpu_memory_utilization or GPU_MEMORY_FRACTION / max(len(hub.in_use), 1)
            settings = self.model_dump(include={"dtype", "max_model_len"})
            settings |= {"gpu_memory_utilization": fraction, "enable_prompt_embeds": True}
            directory = str(ModelFiles(self.model).download())
            vllm = _import_vllm()
            try:
                _engines[self.memory_key] = vllm.LLM(directory, **settings | self.engine_arguments)
            except (RuntimeError, TypeError, ValueError, vllm.exceptions.VLLMError) as error:
                raise build_load_error(self.model, error) from None
        return _engines[self.memory_key]


class VllmDecoder(VllmDecoderBase, EngineSettings):
    """A decoder on a vLLM engine in this process."""

    identity_excluded_fields = frozenset({"gpu_memory_utilization"})

    def check_ready(self, role: str) -> None:
        self.check_installed(role)
        super().check_ready(role)

    def generate_completions(self, requests: list[CompletionRequest]) -> list[tuple[str, bool]]:
        prompts = [request.encode_prompt(self.model) for request in requests]
        outputs = self.generate_outputs(prompts, [request.sampling for request in requests])
        return [(output.text, output.finish_reason == "stop") for output in outputs]


class VllmBlackBox(InProcessModel, EngineSettings):
    """A greedy black box on a vLLM engine in this process."""

    identity_excluded_fields = frozenset({"gpu_memory_utilization"})

    model: str = "HuggingFaceTB/SmolLM2-1.7B-Instruct"

    @property
    def address(self) -> str:
        arguments = "".join(f",{k}={v}" for k, v in sorted(self.engine_arguments.items()))
        limit = f",max_model_len={self.max_model_len}" if self.max_model_len else ""
        return f"vllm:{self.dtype}{limit}{arguments}"

    @property
    def files(self) -> ModelFiles:
        return ModelFiles(self.model)

    def check_ready(self, role: str) -> None:
        from acing_cli.models.local import metadata

        self.check_installed(role)
        if metadata.load_config(self.model).is_encoder_decoder:
            raise AcingError(f"vLLM cannot run {self.model}, an encoder-decoder; use {role}=local.")

    def generate_replies(self, requests: Sequence[Request]) -> Iterator[tuple[int, Reply]]:
        from acing_cli.models.local import metadata

        tokenizer = metadata.load_tokenizer(self.model)
        greedy = {"temperature": 0, "max_tokens": self.max_tokens}
        for start in range(0, len(requests), REQUESTS_PER_CALL):
            batch = requests[start : start + REQUESTS_PER_CALL]
            prompts = [encode_request(tokenizer, request) for request in batch]
            prefix = get_reasoning_prefix(tokenizer, prompts[0])
            for index, output in enumerate(self.generate_outputs(prompts, [greedy] * len(prompts))):
                finish: Any = "stop" if output.finish_reason == "stop" else "truncated"
                counts = len(prompts[index]), len(output.token_ids)
                yield start + index, Reply(prefix + output.text, finish, *counts, self.model)


@cache
def _import_vllm() -> Any:
    os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")
    os.environ.setdefault("VLLM_LOGGING_LEVEL", "WARNING")
    # A forked engine cannot use CUDA, or OpenMP's threads, once this process has.
    os.environ.setdefault("VLLM_WORKER_MULTIPROC_METHOD", "spawn")
    import vllm.exceptions

    return vllm
