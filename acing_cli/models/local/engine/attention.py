"""Causal attention over the paged cache, for the packed tokens of one step.

On a CPU, a token's keys are split at a boundary that depends on its position alone. The recent
keys are its sequence's own. The earlier ones are usually a prefix that many sequences share, so
all their queries become rows of one product, and the prefix is read once (Juravsky et al.,
Hydragen, 2024). The two parts are merged by their log-sum-exps.
"""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from acing_cli.models.local.engine.tiles import PADDING_INDEX, TILE_SIZE, Attention, Tile

BOUNDARY_STEP = 2 * TILE_SIZE
WINDOW_SIZE = 3 * BOUNDARY_STEP  # so an input of up to 64 tokens after a prefix shares all of it
ROW_MULTIPLE = 4  # matrix kernels round a remainder of fewer rows differently


def create_attention(page_table: Tensor, tiles: Tensor) -> Attention:
    """`page_table[slot, position]` is a cache row, and `tiles` has shape (tiles, 5)."""
    if not tiles.is_cuda:
        return _CpuAttention(page_table, [Tile(*row) for row in tiles.tolist() if row[1]])
    from acing_cli.models.local.kernels.paged_attention import compute_attention

    return lambda queries, cache: compute_attention(queries, cache, page_table, tiles, TILE_SIZE)


def attend_shared_keys(queries: Tensor, keys_and_values: Tensor) -> tuple[Tensor, Tensor]:
    """Attend from `queries` (tokens, heads, d) to all of (keys, 2, kv heads, d).

    Returns the output, shaped like `queries`, and the log-sum-exps (tokens, heads).
    """
    token_count = len(queries)
    group_size = queries.shape[1] // keys_and_values.shape[2]
    padding = next(
        n for n in range(ROW_MULTIPLE) if not (token_count + n) * group_size % ROW_MULTIPLE
    )
    output, log_sums = _compute_grouped_attention(
        pad(queries, (0, 0, 0, 0, 0, padding))[None], keys_and_values[None]
    )
    return output[:token_count], log_sums[:token_count]


class _CpuAttention:
    def __init__(self, page_table: Tensor, tiles: list[Tile]) -> None:
        self._windows = [
            _Windows(page_table, own_tiles, width)
            for is_prompt, width in ((True, TILE_SIZE), (False, 1))
            if (own_tiles := [tile for tile in tiles if tile.is_prompt == is_prompt])
        ]
        # Sequences that hold the same cache row have the same prefix up to it.
        tiles_by_last_row = defaultdict(list)
        for tile in tiles:
            if boundary := _get_boundary(tile):
                tiles_by_last_row[int(page_table[tile.slot, boundary - 1])].append(tile)
        groups_by_slot: dict[int, dict[int, Tensor]] = defaultdict(dict)  # to gather a slot once
        for group in tiles_by_last_row.values():
            groups_by_slot[group[0].slot][_get_boundary(group[0])] = _list_token_indices(group)
        self._prefixes = [
            (page_table[slot, : max(groups)], groups) for slot, groups in groups_by_slot.items()
        ]

    def __call__(self, queries: Tensor, cache: Tensor) -> Tensor:
        recent, earlier = queries.new_zeros(2, *queries.shape)
        # Not the default dtype, which transformers changes while another thread loads a model.
        recent_log_sums = torch.zeros(queries.shape[:2], dtype=torch.float32)
        earlier_log_sums = torch.full_like(recent_log_sums, -torch.inf)
        for windows in self._windows:
            indices = windows.token_indices
            recent[indices], recent_log_sums[indices] = windows.compute_attention(queries, cache)
        for cache_indices, groups in self._prefixes:
            gathered = cache.index_select(0, cache_indices)
            for boundary, indices in groups.items():
                earlier[indices], earlier_log_sums[indices] = attend_shared_keys(
                    queries[indices], gathered[:boundary]
                )
        inverse_weights = earlier_log_sums.sub_(recent_log_sums).exp_().add_(1)
        return recent.sub_(earlier).div_(inverse_weights[..., None]).add_(earlier)


class _Windows:
    """The recent keys of each tile. A tile is padded to its aligned block of `width` tokens."""

    def __init__(self, page_table: Tensor, tiles: list[Tile], width: int) -> None:
        self.token_indices = _list_token_indices(tiles)
        starts, counts, slots, positions, _ = torch.tensor(tiles).T[..., None]
        query_positions = positions - positions % width + torch.arange(width)
        offsets = query_positions - positions
        self._is_real = ((offsets >= 0) & (offsets < counts)).flatten()
        self._query_indices = starts + offsets.clamp(min=0).minimum(counts - 1)
        boundaries = torch.tensor([_get_boundary(tile) for tile in tiles])
        key_positions = boundaries[:, None] + torch.arange(WINDOW_SIZE)
        is_written = key_positions < positions + counts
        rows = page_table[slots, key_positions * is_written]
        self._cache_indices = rows.where(is_written, PADDING_INDEX).flatten()
        is_future = key_positions[:, None] > query_positions[..., None]
        self._mask = torch.where(is_future, -torch.inf, 0.0)  # (tiles, width, keys)
        self._grouped_mask: Tensor | None = None

    def compute_attention(self, queries: Tensor, cache: Tensor) -> tuple[Tensor, Tensor]:
        if self._grouped_mask is None:
            group_size = queries.shape[1] // cache.shape[2]
            self._grouped_mask = self._mask.repeat_interleave(group_size, 1)[:, None].to(queries)
        gathered = cache.index_select(0, self._cache_indices % len(cache))
        output, log_sums = _compute_grouped_attention(
            queries[self._query_indices],
            gathered.unflatten(0, (-1, WINDOW_SIZE)),
            self._grouped_mask,
        )
        return output[self._is_real], log_sums[self._is_real]


def _compute_grouped_attention(
    queries: Tensor, keys_and_values: Tensor, mask: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Attend from (batch, tokens, heads, d) to (batch, keys, 2, kv heads, d).

    The heads that share a key head become rows of one product. The results have one row for each
    token of the batch.
    """
    _, token_count, head_count, head_size = queries.shape
    keys, values = keys_and_values.permute(2, 0, 3, 1, 4)
    grouped = queries.unflatten(2, (keys.shape[1], -1)).transpose(1, 2).flatten(2, 3)
    # `scaled_dot_product_attention` calls this operator, and drops its log-sum-exps.
    output, log_sums = (
        each.unflatten(2, (token_count, -1)).transpose(1, 2)
        for each in torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(
            grouped, keys, values, attn_mask=mask
        )
    )
    return output.reshape(-1, head_count, head_size), log_sums.reshape(-1, head_count).float()


def _get_boundary(tile: Tile) -> int:
    """Return the position of the tile's first recent key."""
    return max((tile.position // BOUNDARY_STEP + 1) * BOUNDARY_STEP - WINDOW_SIZE, 0)


def _list_token_indices(tiles: Sequence[Tile]) -> Tensor:
    return torch.tensor([t.token_index + i for t in tiles for i in range(t.token_count)])
