"""Creating the engine for a loaded model, within a memory bound."""

import logging
from typing import Any

import torch

from acing_cli.models.local.engine.decode_engine import DecodeEngine
from acing_cli.models.local.engine.self_check import check_engine
from acing_cli.models.local.engine.step_runner import StepRunner
from acing_cli.models.local.engine.transformer import PackedTransformer, is_supported
from acing_cli.models.local.sequences import Detokenizer

MAX_CACHE_TOKENS = 32_768
MIN_CPU_CACHE_TOKENS = 8192
CPU_CACHE_BYTES = 2**31  # the operating system commits only the rows that are written
GPU_CACHE_FRACTION = 0.5  # of the free memory; another model may follow
SLOT_COUNT = 256

_logger = logging.getLogger(__name__)


@torch.no_grad()
def create_engine(model: Any, tokenizer: Any) -> DecodeEngine | None:
    """The engine for `model`, or None if the general path must serve it."""
    if not is_supported(model):
        return None
    try:
        with torch.cuda.device(model.device.index if model.device.type == "cuda" else -1):
            runner = StepRunner(PackedTransformer(model, _choose_capacity(model), SLOT_COUNT))
            read_lag = int(runner.is_asynchronous)
            engine = DecodeEngine(runner, Detokenizer(tokenizer, model), read_lag)
            if model.device.type == "cuda":
                check_engine(model, runner, engine)
    except Exception as error:
        if model.device.type != "cuda":
            raise
        # Triton needs a C compiler and a recent GPU, and the cache needs free memory.
        cause = str(error).strip().partition("\n")[0]
        _logger.warning("%s runs without CUDA graphs: %s", model.name_or_path, cause)
        return None
    return engine


def _choose_capacity(model: Any) -> int:
    """The number of tokens in the key-value cache."""
    config = model.config
    values_per_layer = 2 * config.num_key_value_heads * model.model.layers[0].self_attn.head_dim
    token_bytes = config.num_hidden_layers * values_per_layer * model.dtype.itemsize
    if model.device.type == "cpu":
        return min(max(CPU_CACHE_BYTES // token_bytes, MIN_CPU_CACHE_TOKENS), MAX_CACHE_TOKENS)
    torch.cuda.empty_cache()
    free_bytes = torch.cuda.mem_get_info(model.device)[0]
    return min(int(GPU_CACHE_FRACTION * free_bytes / token_bytes), MAX_CACHE_TOKENS)
