"""The GPU's attention kernel against the CPU's, in Triton's interpreter."""

import os
import subprocess
import sys
from importlib.util import find_spec

import pytest

PROGRAM = """
import torch
from acing_cli.models.local.engine.attention import create_attention
from acing_cli.models.local.engine.tiles import TILE_SIZE
from acing_cli.models.local.kernels.paged_attention import compute_attention

torch.manual_seed(0)
cache = torch.randn(601, 2, 2, 24)  # a head size that is no power of two
page_table = torch.randperm(600).view(3, 200).int()
tiles = torch.tensor([[0, 1, 2, 177, 0], [1, 5, 0, 43, 1], [6, 16, 0, 48, 1], [22, 3, 1, 0, 1]])
queries = torch.randn(25, 4, 24)
expected = create_attention(page_table, tiles)(queries, cache)
padded_tiles = torch.cat([tiles, torch.zeros_like(tiles)]).int()
actual = compute_attention(queries, cache, page_table, padded_tiles, TILE_SIZE)
print((actual - expected).abs().max().item())
"""


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("triton"), reason="Triton is not installed")
def test_the_triton_kernel_matches_the_cpu_attention():
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    command = [sys.executable, "-c", PROGRAM]
    process = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert process.returncode == 0, process.stderr
    assert float(process.stdout) < 1e-5
