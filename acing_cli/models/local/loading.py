"""Loading each model once per process, and unloading idle ones when memory is short."""

import gc
import threading
from collections import OrderedDict

import torch
from transformers.activations import NewGELUActivation

from acing_cli.core.errors import AcingError
from acing_cli.models import hub
from acing_cli.models.local import memory
from acing_cli.models.local.kernels.int8_linear import quantize_linear_layers
from acing_cli.models.local.kernels.packed_linear import pack_linear_layers
from acing_cli.models.local.kernels.t5_cross_attention import absorb_cross_attention
from acing_cli.models.local.loaded_model import LoadedModel
from acing_cli.models.local.metadata import get_model_class, load_tokenizer, translate_load_errors
from acing_cli.models.local.placement import Placement, choose_placement

ModelKey = tuple[str, str, str]  # name, and the device and dtype as configured

_models: OrderedDict[ModelKey, LoadedModel] = OrderedDict()  # least recently used first
_lock = threading.RLock()


def load_model(name: str, device: str, dtype: str) -> LoadedModel:
    """The model, loaded at the first call. Thread-safe."""
    key = name, device, dtype
    with _lock:
        if key not in _models:
            placement = check_placement(*key)
            _unload_idle_models(placement)
            _models[key] = _load_weights(name, placement)
        _models.move_to_end(key)
        return _models[key]


def find_loaded_model(name: str, device: str, dtype: str) -> LoadedModel | None:
    """The model if it is already in memory."""
    return _models.get((name, device, dtype))


def check_placement(name: str, device: str, dtype: str) -> Placement:
    """Where the model runs or will run. Raises, before any download, if it cannot fit."""
    with _lock:
        if loaded := find_loaded_model(name, device, dtype):
            return loaded.placement
        placement = choose_placement(name, device, dtype)
        idle = [_models[key].placement for key in _list_idle_models(placement.device)]
        free_bytes = memory.get_free_bytes(placement.device) + sum(p.required_bytes for p in idle)
    if placement.required_bytes > free_bytes:
        raise AcingError(
            f"{name} does not fit this machine: it needs about "
            f"{placement.required_bytes / 2**30:.1f} GiB of memory on the {placement.device} "
            f"device, and {free_bytes / 2**30:.1f} GiB is free. Choose a smaller model."
        )
    return placement


def _load_weights(name: str, placement: Placement) -> LoadedModel:
    directory = hub.ModelFiles(name).download()
    with translate_load_errors(name):
        model, report = get_model_class(name).from_pretrained(
            directory,
            dtype="auto" if placement.dtype == torch.int8 else placement.dtype,
            device_map=_choose_device_map(placement),
            output_loading_info=True,
            trust_remote_code=False,
            use_kernels=False,  # they are executable code from the Hub
        )
    if report["missing_keys"]:  # transformers would fill them with random numbers
        raise AcingError(f"{name} is not a text generator: it lacks some of the weights.")
    model.name_or_path = name
    _fuse_activations(model)
    if placement.dtype == torch.int8:
        quantize_linear_layers(model)
    elif (placement.device, placement.dtype) == ("cpu", torch.float32):
        absorb_cross_attention(model)
        pack_linear_layers(model)
    return LoadedModel(model.eval().requires_grad_(False), load_tokenizer(name), placement)


def _fuse_activations(model: torch.nn.Module) -> None:
    """transformers computes this GELU in eight passes over the tensor, and torch in one."""
    for name, module in list(model.named_modules()):
        if isinstance(module, NewGELUActivation):
            model.set_submodule(name, torch.nn.GELU(approximate="tanh"))


def _choose_device_map(placement: Placement) -> str:
    """The engine needs the whole model on one GPU, so it is split only if it fits on none."""
    if placement.device != "cuda":
        return placement.device
    gpus = range(torch.cuda.device_count())
    free_bytes, negated_index = max((torch.cuda.mem_get_info(gpu)[0], -gpu) for gpu in gpus)
    return f"cuda:{-negated_index}" if placement.required_bytes <= free_bytes else "auto"


def _list_idle_models(device: str) -> list[ModelKey]:
    on_device = (key for key, model in _models.items() if model.placement.device == device)
    return [key for key in on_device if key[0] not in hub.in_use]


def _unload_idle_models(placement: Placement) -> None:
    """A sweep's earlier models stay loaded until a later one needs their memory."""
    for key in _list_idle_models(placement.device):
        if placement.required_bytes <= memory.get_free_bytes(placement.device):
            return
        del _models[key]
        gc.collect()
        torch.cuda.empty_cache()
