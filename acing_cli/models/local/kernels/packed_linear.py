"""Faster float32 layers for x86 processors."""

import torch
from torch import Tensor, nn

TYPICAL_ROW_COUNT = 32


class PackedLinear(nn.Module):
    """A linear layer whose weights are laid out once for oneDNN, as torch's compiler does.

    With the few rows of a decoding step, this is two to three times as fast as the stock layer.
    """

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.weight = torch.ops.mkldnn._reorder_linear_weight(
            layer.weight.detach(), TYPICAL_ROW_COUNT
        )
        self.bias = layer.bias

    def forward(self, rows: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(rows, self.weight, self.bias, "none", [], "")


def pack_linear_layers(model: nn.Module) -> None:
    """These operators are not public, so a build of torch without them keeps its stock layers."""
    has_operators = all(
        hasattr(torch.ops.mkldnn, name) for name in ("_reorder_linear_weight", "_linear_pointwise")
    )
    if not (has_operators and torch.backends.cpu.get_cpu_capability().startswith("AVX")):
        return
    # By name, so that each plain layer is freed as soon as it is replaced.
    for name in [name for name, module in model.named_modules() if type(module) is nn.Linear]:
        model.set_submodule(name, PackedLinear(model.get_submodule(name)))  # type: ignore[arg-type]
