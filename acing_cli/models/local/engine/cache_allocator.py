"""Allocation of the rows of the key-value cache, with reuse of prompt prefixes."""

from bisect import bisect_left, insort
from collections import OrderedDict
from dataclasses import dataclass

import numpy as np

MAX_CACHED_PROMPTS = 2048

TokenIds = tuple[int, ...]


@dataclass(frozen=True)
class Allocation:
    """The cache row of each position of a sequence. The first `reused_count` need no encoding."""

    cache_indices: np.ndarray
    reused_count: int


class CacheAllocator:
    """Reference-counted cache rows, one for each token.

    A prompt stays cached after its sequence ends, until its rows are needed. The least recently
    used prompt is evicted first. A prompt is reusable as soon as it is allocated, so the caller
    must encode prompts in allocation order.
    """

    def __init__(self, capacity: int) -> None:
        self._reference_counts = np.zeros(capacity, dtype=np.int32)
        self._cached: OrderedDict[TokenIds, np.ndarray] = OrderedDict()
        self._sorted_prompts: list[TokenIds] = []

    def allocate_rows(self, length: int, prompt: TokenIds = ()) -> Allocation | None:
        """Reserve `length` rows, or return None if the running sequences leave too few.

        `prompt` holds the leading token ids. It is empty if the prefix cannot be shared.
        """
        reused = self._find_prefix(prompt[:-1])  # the last token is encoded for its logits
        self._reference_counts[reused] += 1
        required_count = length - len(reused)
        while len(free := np.flatnonzero(self._reference_counts == 0)) < required_count:
            if not self._cached:
                self.release_rows(reused)
                return None
            self._evict_oldest()
        self._reference_counts[free[:required_count]] = 1
        cache_indices = np.concatenate([reused, free[:required_count]])
        if prompt and prompt not in self._cached:
            self._add_prompt(prompt, cache_indices[: len(prompt)])
        return Allocation(cache_indices, len(reused))

    def release_rows(self, cache_indices: np.ndarray) -> None:
        """Drop one reference to each row."""
        self._reference_counts[cache_indices] -= 1

    def _find_prefix(self, prompt: TokenIds) -> np.ndarray:
        """The rows of the longest cached prefix, which a neighbour in sorted order holds."""
        index = bisect_left(self._sorted_prompts, prompt)
        neighbours = self._sorted_prompts[max(index - 1, 0) : index + 1]
        matches = [(_count_common_tokens(prompt, other), other) for other in neighbours]
        length, match = max(matches, default=(0, ()))
        if not length:
            return np.empty(0, dtype=np.int64)
        self._cached.move_to_end(match)
        return self._cached[match][:length]

    def _add_prompt(self, prompt: TokenIds, cache_indices: np.ndarray) -> None:
        self._reference_counts[cache_indices] += 1
        self._cached[prompt] = cache_indices
        insort(self._sorted_prompts, prompt)
        if len(self._cached) > MAX_CACHED_PROMPTS:
            self._evict_oldest()

    def _evict_oldest(self) -> None:
        prompt, cache_indices = self._cached.popitem(last=False)
        del self._sorted_prompts[bisect_left(self._sorted_prompts, prompt)]
        self.release_rows(cache_indices)


def _count_common_tokens(first: TokenIds, second: TokenIds) -> int:
    mismatches = (i for i, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(mismatches, min(len(first), len(second)))
