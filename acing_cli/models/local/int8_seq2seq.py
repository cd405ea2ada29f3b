"""An encoder-decoder in 8-bit integers, run by CTranslate2."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import batched
from math import ceil
from pathlib import Path
from typing import Any

import ctranslate2
import torch
from huggingface_hub import cached_assets_path

from acing_cli.core.hashing import compute_digest
from acing_cli.models.hub import ModelFiles
from acing_cli.models.local.metadata import load_tokenizer, translate_load_errors
from acing_cli.models.local.sequences import (
    REQUESTS_PER_CALL,
    Detokenizer,
    Generation,
    GenerationRequest,
)

ROWS_PER_WORKER = 32


def generate_int8(name: str, requests: Sequence[GenerationRequest]) -> Iterator[Generation]:
    """Yield each request's greedy continuation, in order."""
    for batch in batched(requests, REQUESTS_PER_CALL):
        yield from _generate_batch(name, batch)


def _generate_batch(name: str, requests: Sequence[GenerationRequest]) -> list[Generation]:
    tokenizer = load_tokenizer(name)
    translator = _load_translator(name)
    detokenizer = Detokenizer(tokenizer)
    generations = [Generation() for _ in requests]
    translator.translate_batch(
        [tokenizer.convert_ids_to_tokens(request.token_ids) for request in requests],
        max_batch_size=min(ceil(len(requests) / translator.num_translators), ROWS_PER_WORKER),
        beam_size=1,
        max_input_length=0,  # the default silently truncates long inputs
        min_decoding_length=0,
        max_decoding_length=max(request.max_new_tokens for request in requests),
        callback=lambda step: detokenizer.append_token(
            generations[step.batch_id], step.token_id, requests[step.batch_id]
        ),
    )
    return generations


@lru_cache(maxsize=2)
def _load_translator(name: str) -> Any:
    """A batch for each core is faster than all cores on one batch."""
    worker_count = torch.get_num_threads()
    translator = ctranslate2.Translator(
        str(_convert_model(name)), compute_type="int8", inter_threads=worker_count, intra_threads=1
    )
    torch.set_num_threads(worker_count)  # CTranslate2 has set this thread's OpenMP count to one
    return translator


def _convert_model(name: str) -> Path:
    """Converted once, into Hugging Face's cache."""
    files = ModelFiles(name)
    source = files.download().resolve()
    modification_times = [(source / file).stat().st_mtime for file in files.list_weight_files()]
    target = cached_assets_path("acing", "int8") / compute_digest([str(source), modification_times])
    if not target.is_dir():
        with tempfile.TemporaryDirectory(dir=target.parent) as temporary_directory:
            with translate_load_errors(name):
                converter = ctranslate2.converters.TransformersConverter(str(source))
                converted = converter.convert(f"{temporary_directory}/model", quantization="int8")
            with suppress(OSError):  # another job converted it first
                Path(converted).rename(target)
    return target
