"""Linear layers in 8-bit integers for x86 processors, on oneDNN or FBGEMM.

A few channels of a language model's activations are hundreds of times the rest, and plain rounding
leaves nothing of the others. So both sides are first rotated by a Hadamard matrix, which spreads
those channels out and leaves the product unchanged (Ashkboos et al., QuaRot, 2024).
"""

import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from math import gcd

import torch
from torch import Tensor, nn

from acing_cli.models.local.kernels.packed_linear import TYPICAL_ROW_COUNT, pack_linear_layers

ROTATION_SIZE = 128  # channels that are rotated together
# AVX2 adds two products in 16 bits, with the activations shifted to be positive. This is the
# largest value for which that cannot overflow: 2 · 180 · 90 < 2¹⁵.
MAX_MAGNITUDE = 90


class Int8Linear(nn.Module):
    """Both kernels add the same integers, so they give the same result."""

    def __init__(self, layer: nn.Linear, quantizer: "ActivationQuantizer") -> None:
        super().__init__()
        weight, scales = _rotate_and_scale(layer.weight.detach().float())
        build_kernel = _build_onednn_kernel if has_vnni() else _build_fbgemm_kernel
        self.multiply = build_kernel(weight.round_().to(torch.int8), scales[:, 0])
        self.quantizer = quantizer
        self.weight = torch.empty(0)  # some models read the weight's dtype
        self.bias = layer.bias

    def forward(self, rows: Tensor) -> Tensor:
        scaled, scales = self.quantizer(rows)
        product = self.multiply(scaled).mul_(scales)
        return product if self.bias is None else product.add_(self.bias)


class ActivationQuantizer:
    """Sibling layers, such as those for queries, keys and values, reuse the last result."""

    def __init__(self) -> None:
        self._last: tuple[Tensor, Tensor, Tensor] | None = None  # one tuple, for thread safety

    def __call__(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        last = self._last
        if not last or last[0] is not rows:
            scaled, scales = _rotate_and_scale(rows)
            if has_vnni():  # FBGEMM does this itself
                scaled = scaled.add_(MAX_MAGNITUDE).round_().to(torch.uint8)
            self._last = last = rows, scaled, scales
        return last[1:]


@cache
def has_vnni() -> bool:
    """With these instructions oneDNN is twice as fast as FBGEMM; without, it can be far slower."""
    return bool(torch.cpu.get_capabilities().get("avx512_vnni"))


def _build_onednn_kernel(weight: Tensor, scales: Tensor) -> Callable[[Tensor], Tensor]:
    packed = torch.ops.onednn.qlinear_prepack(weight, [TYPICAL_ROW_COUNT, weight.shape[1]])
    zeros = torch.zeros(len(weight)).long()
    return lambda rows: torch.ops.onednn.qlinear_pointwise(
        rows, 1.0, MAX_MAGNITUDE, packed, scales, zeros, None, 1.0, 0, torch.float32, "none", [], ""
    )


def _build_fbgemm_kernel(weight: Tensor, scales: Tensor) -> Callable[[Tensor], Tensor]:
    zeros = torch.zeros(len(weight)).long()
    integers = torch._make_per_channel_quantized_tensor(weight, scales.double(), zeros, 0)
    packed = torch.ops.quantized.linear_prepack(integers, None)
    return lambda rows: torch.ops.quantized.linear_with_input_q_dq_qweight_dq_output_fp32(
        rows, 1.0, MAX_MAGNITUDE, packed
    )


def quantize_linear_layers(model: nn.Module) -> None:
    """Replace the linear layers of `model`. The rest of it becomes float32."""
    quantizer = ActivationQuantizer()

    def quantize_layer(name: str) -> None:
        model.set_submodule(name, Int8Linear(model.get_submodule(name), quantizer))  # type: ignore[arg-type]

    with warnings.catch_warnings(), ThreadPoolExecutor(torch.get_num_threads()) as threads:
        # torch plans to remove these tensors; `is_available` will then say so.
        warnings.filterwarnings("ignore", "torch.quantize_per_tensor")
        list(
            threads.map(
                quantize_layer, [n for n, m in model.named_modules() if type(m) is nn.Linear]
            )
        )
    model.float()


@cache
def is_available() -> bool:
    """Whether this processor and build of torch have the int8 operators."""
    try:
        quantize_linear_layers(layers := nn.Sequential(nn.Linear(2, 2, device="cpu")))
        layers(torch.ones(1, 2))
    except (AttributeError, RuntimeError):
        return False
    return True


def _rotate_and_scale(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Each row has its own scale, so that no row's result depends on its neighbours."""
    block = gcd(rows.shape[-1], ROTATION_SIZE)
    rotated = _build_rotation(block)(rows.reshape(-1, block)).view(rows.shape)
    largest = torch.maximum(rotated.amax(-1, keepdim=True), -rotated.amin(-1, keepdim=True))
    scales = largest.clamp_(min=1e-20).div_(MAX_MAGNITUDE)
    return rotated.div_(scales), scales


@cache
def _build_rotation(size: int) -> nn.Module:
    layers = nn.Sequential(nn.Linear(size, size, bias=False, device="meta"))
    layers[0].weight = nn.Parameter(_build_hadamard(size), requires_grad=False)
    pack_linear_layers(layers)
    return layers[0]


def _build_hadamard(size: int) -> Tensor:
    half = _build_hadamard(size // 2) if size > 1 else None
    pair = torch.tensor([[1.0, 1.0], [1.0, -1.0]]) / 2**0.5
    return torch.ones(1, 1) if half is None else torch.kron(pair, half)
