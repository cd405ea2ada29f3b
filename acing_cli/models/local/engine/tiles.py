"""The description of a step that the attention kernels of both devices read.

A step's tokens are grouped in tiles: consecutive tokens of one sequence, within one aligned block
of `TILE_SIZE` positions. The arithmetic for a token depends on its position alone, and never on
the other tokens of the step or on how much of its prompt was cached.
"""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

TILE_SIZE = 16
PADDING_INDEX = -1  # the cache's last row, which belongs to no sequence

Attention = Callable[[Tensor, Tensor], Tensor]
"""Queries (tokens, heads, d) and a layer's cache (rows, 2, kv heads, d) -> (tokens, heads, d)."""


class Tile(NamedTuple):
    """The field order is that of the columns of the `tiles` tensor."""

    token_index: int  # of its first token, within the step
    token_count: int
    slot: int  # its sequence's row of the page table
    position: int  # of its first token, within the sequence
    is_prompt: int
