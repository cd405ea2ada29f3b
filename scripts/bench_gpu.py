"""The decode engine against stock CUDA graphs, on Vicuna-13B's shape with random weights.

Random weights never end a sentence, so each draw is given a length like a real instruction's. A
cell requests its draws in batches of 12, as `acing` does, and scores nothing.
"""

import argparse
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
import transformers

from acing_cli.models.local.engine.decode_engine import DecodeEngine
from acing_cli.models.local.engine.factory import create_engine
from acing_cli.models.local.sequences import GenerationRequest

VICUNA_SHAPE = {
    "hidden_size": 5120,
    "intermediate_size": 13824,
    "num_hidden_layers": 40,
    "num_attention_heads": 40,
    "vocab_size": 32000,
}
TINY_SHAPE = VICUNA_SHAPE | {"hidden_size": 80, "intermediate_size": 64, "num_hidden_layers": 1}
SOFT_TOKEN_COUNT = 5
TEXT_TOKEN_COUNT = 75
MAX_NEW_TOKENS = 64
BATCH_SIZE = 12
CELL_COUNT = 12

Batch = list[GenerationRequest]


class CountingTokenizer:
    """Decodes each token to one character, and has no end token."""

    eos_token_id = None

    def decode(self, tokens: list[int], skip_special_tokens: bool) -> str:
        return "x" * len(tokens)


def draw_lengths(draw_count: int, seed: int) -> np.ndarray:
    """Shape (batches, BATCH_SIZE)."""
    lengths = np.random.default_rng(seed).lognormal(np.log(16), 0.5, draw_count)
    return lengths.clip(2, MAX_NEW_TOKENS).astype(int).reshape(-1, BATCH_SIZE)


def build_batches(config: Any, draw_count: int, seed: int) -> list[Batch]:
    rng = np.random.default_rng(seed)
    token_ids = rng.integers(config.vocab_size, size=TEXT_TOKEN_COUNT).tolist()

    def build_request(length: int) -> GenerationRequest:
        soft_tokens = rng.standard_normal((SOFT_TOKEN_COUNT, config.hidden_size), np.float32)
        return GenerationRequest(
            token_ids, MAX_NEW_TOKENS, lambda text: len(text) >= length, soft_tokens
        )

    return [list(map(build_request, lengths)) for lengths in draw_lengths(draw_count, seed)]


def run_cell(engine: DecodeEngine, batches: list[Batch], lookahead: int) -> list[list[int]]:
    """The tokens of each draw, with `lookahead` batches queued behind the awaited one."""
    pending: deque = deque()
    tokens = []
    for batch in [*batches, *[[]] * lookahead]:
        pending.append(engine.submit_requests(batch, BATCH_SIZE))
        if len(pending) > lookahead:
            tokens += [future.result().tokens for future in pending.popleft()]
    return tokens


def measure_stock(model: Any, draw_count: int) -> float:
    """Seconds, without compilation. On CUDA, a static cache makes transformers capture a graph."""
    shape = (BATCH_SIZE, SOFT_TOKEN_COUNT + TEXT_TOKEN_COUNT, model.config.hidden_size)
    prompts = torch.randn(shape).to(model.device, model.dtype)
    mask = torch.ones(shape[:2], dtype=torch.long, device=model.device)

    def generate(token_count: int) -> None:
        model.generate(
            inputs_embeds=prompts,
            attention_mask=mask,
            max_new_tokens=token_count,
            cache_implementation="static",
        ).cpu()

    for _ in range(2):
        generate(MAX_NEW_TOKENS)
    start_time = time.perf_counter()
    for lengths in draw_lengths(draw_count, seed=0):
        generate(int(lengths.max()))
    return time.perf_counter() - start_time


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=480, help="about what T = 165 takes")
    parser.add_argument("--tiny", action="store_true", help="check this script on a CPU")
    options = parser.parse_args()
    if not (options.tiny or torch.cuda.is_available()):
        return print("GPU decoding: not run, because there is no CUDA device")
    device, dtype = ("cpu", torch.float32) if options.tiny else ("cuda", torch.float16)
    shape = TINY_SHAPE if options.tiny else VICUNA_SHAPE
    config = transformers.LlamaConfig(**shape, eos_token_id=None)
    with torch.device(device):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype)
    model.eval().requires_grad_(False)
    stock_seconds = measure_stock(model, options.draws)
    print(f"Stock CUDA graphs: {stock_seconds:.1f} s for {options.draws} draws", flush=True)

    start_time = time.perf_counter()
    engine = create_engine(model, CountingTokenizer())
    assert engine
    print(f"Engine start: {time.perf_counter() - start_time:.1f} s")
    print(f"Batch-invariant kernels: {engine.is_batch_invariant}")
    cells = [build_batches(config, options.draws, seed) for seed in range(CELL_COUNT)]
    first_cell_tokens = []
    for cell_count, lookahead in (1, 0), (1, 1), (CELL_COUNT, 1):
        first_step = engine.step_count
        start_time = time.perf_counter()
        with ThreadPoolExecutor(cell_count) as pool:
            futures = [pool.submit(run_cell, engine, c, lookahead) for c in cells[:cell_count]]
            first_cell_tokens.append(futures[0].result())
        seconds = (time.perf_counter() - start_time) / cell_count
        is_unchanged = first_cell_tokens[-1] == first_cell_tokens[0]
        print(
            f"{cell_count:>2} cells, lookahead {lookahead}: {stock_seconds / seconds:.2f}x, "
            f"{seconds:.2f} s a cell, {engine.step_count - first_step} steps; "
            f"the first cell's tokens are unchanged: {is_unchanged}",
            flush=True,
        )
    return None


if __name__ == "__main__":
    main()
