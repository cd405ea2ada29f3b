"""The CPU's split attention against the definition."""

import pytest
import torch

from acing_cli.models.local.engine.attention import create_attention
from acing_cli.models.local.engine.tiles import TILE_SIZE, Tile

SLOT_COUNT = 6
MAX_LENGTH = 320


def build_step(seed):
    """Sequences that share prefixes of random lengths; unused cache rows hold NaN."""
    torch.manual_seed(seed)
    page_table = torch.randperm(SLOT_COUNT * MAX_LENGTH).view(SLOT_COUNT, -1).int()
    cache = torch.full((page_table.numel() + 1, 2, 2, 8), torch.nan)
    cache[-1] = 0
    tiles = []
    token_count = 0
    for slot in range(SLOT_COUNT):
        position = int(torch.randint(MAX_LENGTH - TILE_SIZE, ()))
        shared_count = max(position - int(torch.randint(100, ())), 0)
        page_table[slot, :shared_count] = page_table[0, :shared_count].clone()
        is_prompt = slot % 2
        count = int(torch.randint(TILE_SIZE - position % TILE_SIZE, ())) + 1 if is_prompt else 1
        cache[page_table[slot, : position + count]] = torch.randn(position + count, 2, 2, 8)
        tiles.append(Tile(token_count, count, slot, position, is_prompt))
        token_count += count
    return page_table, tiles, torch.randn(token_count, 6, 8), cache


@pytest.mark.parametrize("seed", range(20))
def test_split_attention_equals_softmax_over_all_earlier_keys(seed):
    page_table, tiles, queries, cache = build_step(seed)
    actual = create_attention(page_table, torch.tensor(tiles))(queries, cache)
    for tile in tiles:
        for offset in range(tile.token_count):
            rows = cache[page_table[tile.slot, : tile.position + offset + 1]]
            keys, values = rows.repeat_interleave(3, dim=2).unbind(1)
            index = tile.token_index + offset
            weights = (torch.einsum("hd,khd->hk", queries[index], keys) / 8**0.5).softmax(-1)
            expected = torch.einsum("hk,khd->hd", weights, values)
            torch.testing.assert_close(actual[index], expected)


def test_attention_ignores_the_default_dtype():
    page_table, tiles, queries, cache = build_step(0)
    expected = create_attention(page_table, torch.tensor(tiles))(queries, cache)
    torch.set_default_dtype(torch.bfloat16)
    try:
        actual = create_attention(page_table, torch.tensor(tiles))(queries, cache)
    finally:
        torch.set_default_dtype(torch.float32)
    assert torch.equal(actual, expected)
