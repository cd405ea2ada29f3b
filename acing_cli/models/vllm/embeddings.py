"""A model's input embeddings, without its other weights."""

from functools import cache
from typing import Any

import torch
from safetensors import safe_open

from acing_cli.core.errors import AcingError
from acing_cli.models.hub import EMBEDDING_WEIGHT_PATTERN, ModelFiles
from acing_cli.models.local.engine.transformer import SUPPORTED_MODEL_TYPES
from acing_cli.models.local.metadata import get_model_class, load_config


@cache
def load_embedding_table(name: str) -> Any:
    """The model's own input layer, since some architectures scale their rows. It gives float32."""
    weight = _read_embedding_weight(name)
    if load_config(name).model_type in SUPPORTED_MODEL_TYPES:  # saves seconds of imports
        table = torch.nn.Embedding.from_pretrained(weight)
        table.register_forward_hook(lambda module, inputs, rows: rows.float())
        return table
    from accelerate import init_empty_weights

    with init_empty_weights():
        table = get_model_class(name).from_config(load_config(name)).get_input_embeddings()
    table.weight = torch.nn.Parameter(weight.float(), requires_grad=False)
    return table


def _read_embedding_weight(name: str) -> torch.Tensor:
    files = ModelFiles(name, "embeddings")
    for path in (files.download() / file for file in files.list_weight_files()):
        if path.suffix == ".bin":
            tensors = torch.load(path, map_location="cpu", mmap=True, weights_only=True)
            keys = list(tensors)
            read_tensor = tensors.__getitem__
        else:
            file = safe_open(path, "pt")
            keys = file.keys()
            read_tensor = file.get_tensor
        for key in filter(EMBEDDING_WEIGHT_PATTERN.search, keys):
            return read_tensor(key)
    raise AcingError(f"Cannot find the embedding table among the weights of {name}.")
