"""Which tokens go into each step: continuous batching with chunked prefill.

Every running sequence adds one token to a step. Prompts fill the rest of the step, in order of
admission (Yu et al., Orca, 2022; Agrawal et al., Sarathi, 2023).
"""

from collections import deque
from concurrent.futures import Future
from dataclasses import dataclass, field

import numpy as np

from acing_cli.models.local.engine.cache_allocator import CacheAllocator
from acing_cli.models.local.engine.tiles import TILE_SIZE, Tile
from acing_cli.models.local.sampling import Sampler
from acing_cli.models.local.sequences import Generation, GenerationRequest


@dataclass(eq=False)
class Job:
    """The requests of one call, of which at most `batch_size` run at a time."""

    batch_size: int
    keeps_prefixes: bool
    waiting: "deque[SequenceState]" = field(default_factory=deque)
    running_count: int = 0


@dataclass(eq=False)
class SequenceState:
    """One request's progress. `scheduled_count` is the number of positions sent to the device."""

    request: GenerationRequest
    job: Job
    future: "Future[Generation]" = field(default_factory=Future)
    generation: Generation = field(default_factory=Generation)
    sampler: Sampler | None = None
    slot: int = -1
    cache_indices: np.ndarray = field(default_factory=lambda: np.empty(0))
    scheduled_count: int = 0


@dataclass(frozen=True)
class Chunk:
    """The positions from `start` to `end` of a sequence, at `token_index` within a step."""

    sequence: SequenceState
    start: int
    end: int
    token_index: int

    @property
    def is_prompt(self) -> bool:
        return self.start < self.sequence.request.prompt_length

    @property
    def has_output(self) -> bool:
        return self.end >= self.sequence.request.prompt_length

    def split_tiles(self) -> list[Tile]:
        """Cut the chunk at multiples of `TILE_SIZE`."""
        first_boundary = (self.start // TILE_SIZE + 1) * TILE_SIZE
        starts = [self.start, *range(first_boundary, self.end, TILE_SIZE)]
        offset = self.token_index - self.start
        return [
            Tile(offset + start, end - start, self.sequence.slot, start, self.is_prompt)
            for start, end in zip(starts, [*starts[1:], self.end], strict=True)
        ]


class Scheduler:
    """Host-side state of the engine. Not thread-safe."""

    def __init__(self, capacity: int, slot_count: int, max_step_tokens: int) -> None:
        self.jobs: list[Job] = []
        self.running: list[SequenceState] = []
        self._current_job: Job | None = None
        self._capacity = capacity
        self._allocator = CacheAllocator(capacity)
        self._free_slots = list(range(slot_count))
        self._max_step_tokens = max_step_tokens

    def admit_sequences(self, can_mix_jobs: bool) -> list[SequenceState]:
        """Give a slot and cache rows to the waiting sequences that fit, oldest job first."""
        self.jobs = [job for job in self.jobs if job.waiting or job.running_count]
        if self.jobs and self.jobs[0] is not self._current_job:
            self._current_job = self.jobs[0]
            if not (can_mix_jobs or self._current_job.keeps_prefixes):
                self._allocator = CacheAllocator(self._capacity)
        admitted = []
        for job in self.jobs if can_mix_jobs else self.jobs[:1]:
            while job.waiting and self._free_slots and job.running_count < job.batch_size:
                if job.waiting[0].future.cancelled():
                    job.waiting.popleft()
                elif self._allocate_sequence(job.waiting[0]):
                    admitted.append(job.waiting.popleft())
                else:
                    return admitted
        return admitted

    def schedule_step(self) -> list[Chunk]:
        """The chunks of the next step. They count as sent from now on."""
        chunks: list[Chunk] = []
        token_count = 0
        # Prompts are encoded in order, so the sequences that are generating come first.
        for sequence in self.running:
            start = sequence.scheduled_count
            end = min(
                max(sequence.request.prompt_length, start + 1),
                len(sequence.cache_indices),
                start + self._max_step_tokens - token_count,
            )
            if end > start:
                chunks.append(Chunk(sequence, start, end, token_count))
                token_count += end - start
                sequence.scheduled_count = end
        return chunks

    def remove_sequence(self, sequence: SequenceState) -> None:
        """Free the slot and rows of a sequence whose prompt has been encoded."""
        self.running.remove(sequence)
        self._allocator.release_rows(sequence.cache_indices)
        self._free_slots.append(sequence.slot)
        sequence.job.running_count -= 1
        sequence.slot = -1

    def _allocate_sequence(self, sequence: SequenceState) -> bool:
        request = sequence.request
        shareable_prompt = tuple(request.token_ids) if request.soft_tokens is None else ()
        # The last generated token is never encoded.
        allocation = self._allocator.allocate_rows(request.max_length - 1, shareable_prompt)
        if allocation is None:
            return False
        sequence.cache_indices = allocation.cache_indices
        sequence.scheduled_count = allocation.reused_count
        sequence.slot = self._free_slots.pop()
        sequence.job.running_count += 1
        self.running.append(sequence)
        return True
