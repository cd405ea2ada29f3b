"""A Triton kernel for causal attention over a paged cache (online softmax: Dao et al., 2022).

Keys are visited in blocks at fixed positions and never split between programs, so the result for
a token is bitwise the same in any batch.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

KEY_BLOCK_BYTES = 128  # a block holds 64 keys in half precision and 32 in float32


def compute_attention(
    queries: Tensor, cache: Tensor, page_table: Tensor, tiles: Tensor, tile_size: int
) -> Tensor:
    """Attend from `queries` (tokens, heads, d) to `cache` (rows, 2, kv heads, d).

    Each row of `tiles` starts with a token index, a token count, a slot and a position. Tokens
    that belong to no tile get undefined values.
    """
    queries = queries.contiguous()
    output = torch.empty_like(queries)
    _, head_count, head_size = queries.shape
    _attention_kernel[len(tiles), head_count](
        queries,
        cache,
        page_table,
        tiles,
        output,
        page_table.stride(0),
        tiles.stride(0),
        head_count,
        cache.shape[2],
        head_size,
        max(triton.next_power_of_2(head_size), 16),
        tile_size,
        KEY_BLOCK_BYTES // cache.element_size(),
        num_stages=2,
        enable_fp_fusion=True,  # Triton 3.9 warns unless this is stated
    )
    return output


@triton.jit
def _attention_kernel(  # type: ignore[no-untyped-def]
    queries,
    cache,
    page_table,
    tiles,
    output,
    page_table_stride: tl.constexpr,
    tile_stride: tl.constexpr,
    head_count: tl.constexpr,
    kv_head_count: tl.constexpr,
    head_size: tl.constexpr,
    padded_head_size: tl.constexpr,
    tile_size: tl.constexpr,
    key_block_size: tl.constexpr,
):
    tile = tiles + tl.program_id(0) * tile_stride
    token_count = tl.load(tile + 1)
    if token_count == 0:
        return
    cache_indices = page_table + tl.load(tile + 2) * page_table_stride
    first_position = tl.load(tile + 3)
    length = first_position + token_count
    head = tl.program_id(1)
    kv_head = head // (head_count // kv_head_count)
    rows = tl.arange(0, tile_size)
    channels = tl.arange(0, padded_head_size)[None, :]
    offsets = ((tl.load(tile) + rows)[:, None] * head_count + head) * head_size + channels
    is_query = (rows < token_count)[:, None] & (channels < head_size)
    query = tl.load(queries + offsets, mask=is_query, other=0.0)

    maximum = tl.full([tile_size], float("-inf"), tl.float32)
    denominator = tl.zeros([tile_size], tl.float32)
    numerator = tl.zeros([tile_size, padded_head_size], tl.float32)
    for start in range(0, length, key_block_size):
        positions = start + tl.arange(0, key_block_size)
        indices = tl.load(cache_indices + positions, mask=positions < length, other=0).to(tl.int64)
        pointers = cache + (indices[:, None] * 2 * kv_head_count + kv_head) * head_size + channels
        is_key = (positions < length)[:, None] & (channels < head_size)
        keys = tl.load(pointers, mask=is_key, other=0.0)
        values = tl.load(pointers + kv_head_count * head_size, mask=is_key, other=0.0)
        scores = tl.dot(query, tl.trans(keys), input_precision="ieee") * head_size**-0.5
        is_visible = positions[None, :] <= (first_position + rows)[:, None]
        scores = tl.where(is_visible, scores, float("-inf"))
        new_maximum = tl.maximum(maximum, tl.max(scores, axis=1))
        weights = tl.exp(scores - new_maximum[:, None])
        correction = tl.exp(maximum - new_maximum)
        denominator = denominator * correction + tl.sum(weights, axis=1)
        numerator = tl.dot(
            weights.to(values.dtype),
            values,
            numerator * correction[:, None],
            input_precision="ieee",
        )
        maximum = new_maximum
    attended = numerator / denominator[:, None]
    tl.store(output + offsets, attended.to(query.dtype), mask=is_query)
