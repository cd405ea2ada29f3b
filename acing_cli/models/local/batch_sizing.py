"""Batch sizes for the general path, with a backoff when memory runs out."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from acing_cli.core.errors import AcingError

MAX_CPU_BATCH_TOKENS = 8192
GPU_CACHE_FRACTION = 0.6  # of the free memory, for keys and values; activations need the rest


def map_batches[T](
    model: Any, lengths: Sequence[int], max_rows: int, process: Callable[[slice], T]
) -> Iterator[T]:
    """Yield `process(rows)` for consecutive slices. A batch that runs out of memory is halved."""
    start = 0
    while start < len(lengths):
        next_lengths = lengths[start : start + max_rows]
        size = max(1, min(_estimate_max_tokens(model) // max(next_lengths), len(next_lengths)))
        try:
            result: T | None = process(slice(start, start + size))
        except torch.OutOfMemoryError:
            result = None  # the traceback holds the tensors until this block ends
        if result is not None:
            yield result
            start += size
        elif size == 1:
            raise AcingError(
                f"{model.name_or_path} ran out of memory on one prompt of {lengths[start]:,} "
                "tokens. Shorten the inputs or choose a smaller model."
            )
        else:
            max_rows = size // 2
            torch.cuda.empty_cache()


def _estimate_max_tokens(model: Any) -> int:
    device = model.device
    if device.type != "cuda":
        return MAX_CPU_BATCH_TOKENS
    config = model.config.get_text_config()
    kv_head_count = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
    kv_width = config.hidden_size * kv_head_count / config.num_attention_heads
    token_bytes = 2 * config.num_hidden_layers * kv_width * model.dtype.itemsize
    cached_bytes = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    free_bytes = torch.cuda.mem_get_info(device)[0] + cached_bytes
    return int(GPU_CACHE_FRACTION * free_bytes / token_bytes)
