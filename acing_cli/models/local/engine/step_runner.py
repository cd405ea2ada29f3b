"""The device side of a step: from the scheduler's chunks to the next token of each sequence."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from acing_cli.models.local.engine import cuda_graphs
from acing_cli.models.local.engine.scheduler import Chunk, SequenceState
from acing_cli.models.local.engine.transformer import PackedTransformer, StepInputs
from acing_cli.models.local.sampling import create_sampler, select_tokens

CPU_STEP_TOKENS = 256  # larger activations fall out of the processor's caches
CPU_CHECKED_TOKEN_COUNTS = (1, 2, 5, 12, 33, 100, CPU_STEP_TOKENS)


class StepRunner:
    """On a GPU no method waits for the device: generated tokens stay there for the next step."""

    def __init__(self, transformer: PackedTransformer) -> None:
        self.transformer = transformer
        self._device = transformer.device
        self.is_asynchronous = self._device.type == "cuda"
        self._last_tokens = transformer.page_table.new_zeros(
            len(transformer.page_table), dtype=torch.long
        )
        self._compute_logits = transformer.compute_logits
        self.max_step_tokens = CPU_STEP_TOKENS
        if self.is_asynchronous:
            self.max_step_tokens = cuda_graphs.TOKEN_COUNTS[-1]
            with cuda_graphs.disable_split_k():
                capture = cuda_graphs.GraphRecorder().capture_graph
                static_runner = cuda_graphs.StaticShapeRunner(transformer, capture)
                self._compute_logits = static_runner.compute_logits
                self.is_batch_invariant = transformer.is_batch_invariant(cuda_graphs.TOKEN_COUNTS)
        else:
            self.is_batch_invariant = transformer.is_batch_invariant(CPU_CHECKED_TOKEN_COUNTS)

    def start_sequence(self, sequence: SequenceState) -> None:
        """Write an admitted sequence's row of the page table, and seed its sampler."""
        cache_indices = self._upload_array(sequence.cache_indices)
        self.transformer.page_table[sequence.slot, : len(cache_indices)] = cache_indices
        sequence.sampler = create_sampler(sequence.request, self._device)

    def run_step(self, chunks: Sequence[Chunk]) -> Callable[[], list[int]]:
        """Start a step. The returned function waits for a token for each chunk with an output."""
        sequences = [chunk.sequence for chunk in chunks if chunk.has_output]
        logits = self.compute_logits(chunks)
        tokens = select_tokens(logits, [sequence.sampler for sequence in sequences])
        self._last_tokens[self._upload_array([sequence.slot for sequence in sequences])] = tokens
        if not self.is_asynchronous:
            return tokens.tolist
        host_tokens = tokens.to("cpu", non_blocking=True)
        copied = torch.cuda.current_stream().record_event()

        def wait_for_tokens() -> list[int]:
            copied.synchronize()
            return host_tokens.tolist()

        return wait_for_tokens

    def compute_logits(self, chunks: Sequence[Chunk]) -> Tensor:
        """Logits of shape (chunks with an output, vocabulary)."""
        positions = [position for chunk in chunks for position in range(chunk.start, chunk.end)]
        cache_indices = [c.sequence.cache_indices[c.start : c.end] for c in chunks]
        output_indices = [c.token_index + c.end - c.start - 1 for c in chunks if c.has_output]
        inputs = StepInputs(
            embeddings=self._embed_chunks(chunks),
            positions=self._upload_array(positions),
            cache_indices=self._upload_array(np.concatenate(cache_indices)),
            tiles=self._upload_array([tile for chunk in chunks for tile in chunk.split_tiles()]),
            output_indices=self._upload_array(output_indices),
        )
        return self._compute_logits(inputs)

    def _embed_chunks(self, chunks: Sequence[Chunk]) -> Tensor:
        """The chunks that generate come first, and read their token from the previous step."""
        slots = [chunk.sequence.slot for chunk in chunks if not chunk.is_prompt]
        parts = [self.transformer.embed_tokens(self._last_tokens[self._upload_array(slots)])]
        for chunk in chunks[len(slots) :]:
            request = chunk.sequence.request
            soft_count = request.prompt_length - len(request.token_ids)
            if request.soft_tokens is not None and chunk.start < soft_count:
                soft_tokens = self._upload_array(request.soft_tokens[chunk.start : chunk.end], None)
                parts.append(soft_tokens.to(self.transformer.dtype))
            start = max(chunk.start - soft_count, 0)
            token_ids = request.token_ids[start : max(chunk.end - soft_count, 0)]
            parts.append(self.transformer.embed_tokens(self._upload_array(token_ids)))
        return torch.cat(parts)

    def _upload_array(self, values: Any, dtype: type | None = np.int64) -> Tensor:
        tensor = torch.from_numpy(np.asarray(values, dtype=dtype))
        if not self.is_asynchronous:
            return tensor
        return tensor.pin_memory().to(self._device, non_blocking=True)
