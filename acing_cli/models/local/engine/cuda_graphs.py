"""The engine's step on a GPU: one CUDA graph for each of a few token counts."""

import warnings
from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from acing_cli.models.local.engine.tiles import PADDING_INDEX, TILE_SIZE, Tile
from acing_cli.models.local.engine.transformer import PackedTransformer, StepInputs

TOKEN_COUNTS = (16, 32, 64, 128, 192, 256, 384, 512)


StepFunction = Callable[[], Tensor]


class StaticShapeRunner:
    """Runs `PackedTransformer.compute_logits` on fixed buffers, padded to one of `TOKEN_COUNTS`."""

    def __init__(
        self, transformer: PackedTransformer, capture: Callable[[StepFunction], StepFunction]
    ) -> None:
        self._steps: dict[int, tuple[StepInputs, StepFunction]] = {}
        for token_count in reversed(TOKEN_COUNTS):  # smaller graphs reuse the largest's memory
            inputs = _create_padding(transformer, token_count)
            self._steps[token_count] = inputs, capture(partial(transformer.compute_logits, inputs))

    def compute_logits(self, inputs: StepInputs) -> Tensor:
        """Queue the step without waiting for it. The next step overwrites the returned tensor."""
        token_count = TOKEN_COUNTS[bisect_left(TOKEN_COUNTS, len(inputs.positions))]
        buffers, run_step = self._steps[token_count]
        buffers.cache_indices.fill_(PADDING_INDEX)
        buffers.tiles.zero_()
        for buffer, values in zip(buffers, inputs, strict=True):
            buffer[: len(values)] = values
        return run_step()[: len(inputs.output_indices)]


class GraphRecorder:
    """Captures CUDA graphs that share their memory, so they must never run concurrently."""

    def __init__(self) -> None:
        self._memory_pool = torch.cuda.graph_pool_handle()
        self._stream = torch.cuda.Stream()

    def capture_graph(self, function: StepFunction) -> StepFunction:
        """A function that replays the kernels of `function`, into the same output tensor."""
        function()  # compiles its kernels, which a capture cannot
        graph = torch.cuda.CUDAGraph()
        # In the default mode, another model's thread would invalidate the capture.
        with torch.cuda.graph(graph, self._memory_pool, self._stream, "thread_local"):
            output = function()

        def replay_graph() -> Tensor:
            graph.replay()
            return output

        return replay_graph


@contextmanager
def disable_split_k() -> Iterator[None]:
    """cuBLAS splits a product's sums by batch size, which changes the rounding of every row."""
    matmul: Any = torch.backends.cuda.matmul
    flags = [f"allow_{dtype}_reduced_precision_reduction" for dtype in ("fp16", "bf16")]
    previous = {flag: (getattr(matmul, flag), getattr(matmul, f"{flag}_split_k")) for flag in flags}
    library = torch.backends.cuda.preferred_blas_library()
    with warnings.catch_warnings(action="ignore"):  # torch calls this function experimental
        torch.backends.cuda.preferred_blas_library("cublaslt")
    try:
        for flag in flags:
            setattr(matmul, flag, (False, False))
        yield
    finally:
        for flag, value in previous.items():
            setattr(matmul, flag, value)
        torch.backends.cuda.preferred_blas_library(library)


def _create_padding(transformer: PackedTransformer, token_count: int) -> StepInputs:
    slot_count = len(transformer.page_table)
    tile_count = min(token_count, token_count // TILE_SIZE + 2 * slot_count)
    with transformer.device:
        return StepInputs(
            embeddings=transformer.embed_tokens(torch.zeros(token_count, dtype=torch.long)),
            positions=torch.zeros(token_count, dtype=torch.long),
            cache_indices=torch.full((token_count,), PADDING_INDEX),
            tiles=torch.zeros(tile_count, len(Tile._fields), dtype=torch.int32),
            output_indices=torch.zeros(min(token_count, slot_count), dtype=torch.long),
        )
