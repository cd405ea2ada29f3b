"""The device and dtype in which a model runs, and the memory that it needs there."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import torch

from acing_cli.core.errors import AcingError
from acing_cli.models.local import memory
from acing_cli.models.local.kernels import int8_linear
from acing_cli.models.local.metadata import get_model_class, load_config, translate_load_errors

MEMORY_OVERHEAD = 1.15  # over the weights, for activations and the key-value cache
MAX_FLOAT32_MEMORY_FRACTION = 0.6
MIN_INT8_PARAMETERS = 300_000_000  # a smaller model loses more accuracy and gains little time
# The first marks its reasoning with special tokens; the others have no key-value cache.
SERVER_ONLY_MODEL_TYPES = {"gpt_oss", "mamba", "mamba2", "falcon_mamba"}
KNOWN_PARAMETER_COUNTS = {  # so that these are refused without any network
    "lmsys/vicuna-13b-v1.3": 13_015_864_320,
    "WizardLMTeam/WizardLM-13B-V1.2": 13_015_864_320,
}


@dataclass(frozen=True)
class Placement:
    """A device type and dtype, and the memory that the model needs with them."""

    device: str
    dtype: torch.dtype
    required_bytes: float

    @property
    def cache_tag(self) -> str:
        """Part of stored cache keys."""
        return f"('{self.device}', {self.dtype})"


def choose_placement(name: str, device: str, dtype: str) -> Placement:
    """Resolve "auto" in `device` and `dtype`. Only the model's config is downloaded."""
    model_type = "" if name in KNOWN_PARAMETER_COUNTS else load_config(name).model_type
    if model_type in SERVER_ONLY_MODEL_TYPES:
        raise AcingError(
            f"{name} is a {model_type} model, which acing can reach only through a server."
        )
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    fastest = accelerator.type if accelerator and accelerator.type in ("cuda", "mps") else "cpu"
    if device not in ("auto", "cpu", fastest):
        raise AcingError(f"This machine has no usable '{device}' device for {name}.")
    if device == "auto":
        device = "cpu" if dtype == "int8" else fastest
    if dtype == "int8" and not (device == "cpu" and int8_linear.is_available()):
        raise AcingError(
            f"dtype=int8 needs device=cpu and an x86 processor; choose another dtype for {name}."
        )
    torch_dtype = _choose_dtype(name, device) if dtype == "auto" else getattr(torch, dtype)
    return Placement(device, torch_dtype, _estimate_bytes(name, torch_dtype))


def _choose_dtype(name: str, device: str) -> torch.dtype:
    """This depends on the machine and never on its load, because the dtype changes the text."""
    if device != "cpu":  # a model trained in another dtype can overflow in float16
        is_float16 = name in KNOWN_PARAMETER_COUNTS or load_config(name).dtype == torch.float16
        return torch.float16 if is_float16 else torch.bfloat16
    capabilities = torch.cpu.get_capabilities()
    suits_int8 = _count_parameters(name) >= MIN_INT8_PARAMETERS and _is_mostly_linear(name)
    if suits_int8 and int8_linear.is_available() and not capabilities.get("amx_bf16"):
        return torch.int8
    # Without native instructions bfloat16 is several times slower, and only saves memory.
    has_bfloat16 = capabilities.get("avx512_bf16") or capabilities.get("amx_bf16")
    float32_limit = MAX_FLOAT32_MEMORY_FRACTION * memory.get_total_bytes()
    fits_float32 = _estimate_bytes(name, torch.float32) <= float32_limit
    return torch.float32 if fits_float32 and not has_bfloat16 else torch.bfloat16


def _estimate_bytes(name: str, dtype: torch.dtype) -> float:
    parameter_bytes = dtype.itemsize
    if dtype == torch.int8:  # it is converted from half precision, and the rest becomes float32
        parameter_bytes = 2 if _is_mostly_linear(name) else 4
    return _count_parameters(name) * parameter_bytes * MEMORY_OVERHEAD


def _count_parameters(name: str) -> int:
    return KNOWN_PARAMETER_COUNTS.get(name) or _build_meta_model(name).num_parameters()


def _is_mostly_linear(name: str) -> bool:
    """False for a mixture of experts, whose experts are plain tensors."""
    if name in KNOWN_PARAMETER_COUNTS:
        return True
    layers = (m for m in _build_meta_model(name).modules() if type(m) is torch.nn.Linear)
    return 2 * sum(layer.weight.numel() for layer in layers) > _count_parameters(name)


@cache
def _build_meta_model(name: str) -> Any:
    with translate_load_errors(name), torch.device("meta"):
        return get_model_class(name).from_config(load_config(name))
