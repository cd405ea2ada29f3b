"""The forward pass of a Llama-style model on packed tokens, with transformers' own weights."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, rms_norm, silu

from acing_cli.models.local.engine.attention import attend_shared_keys, create_attention
from acing_cli.models.local.engine.tiles import PADDING_INDEX, Attention

SUPPORTED_MODEL_TYPES = frozenset({"llama", "mistral", "qwen2", "qwen3", "smollm3"})
STATIC_ROPE_TYPES = frozenset({"default", "linear", "llama3", "yarn"})
CHECKED_KEY_COUNT = 544

Projection = Callable[[Tensor], Tensor]


class StepInputs(NamedTuple):
    """The tokens of one step, from any number of sequences, without padding between them."""

    embeddings: Tensor  # (tokens, hidden size)
    positions: Tensor  # (tokens,)
    cache_indices: Tensor  # (tokens,): where each token's keys and values are stored
    tiles: Tensor  # (tiles, 5); see `tiles.Tile`
    output_indices: Tensor  # (outputs,): the tokens whose logits are needed


def is_supported(model: Any) -> bool:
    """Whether `PackedTransformer` computes the same function as `model`."""
    config = model.config
    devices = {parameter.device for parameter in model.parameters()}
    return (
        config.model_type in SUPPORTED_MODEL_TYPES
        and config.hidden_act == "silu"
        and config.rope_parameters["rope_type"] in STATIC_ROPE_TYPES
        and not getattr(config, "sliding_window", None)
        and not getattr(config, "quantization_config", None)
        and len(devices) == 1
        and model.device.type in ("cpu", "cuda")
    )


class PackedTransformer:
    """Owns the key-value cache, of `capacity` tokens, and the page table of `slot_count` rows."""

    def __init__(self, model: Any, capacity: int, slot_count: int) -> None:
        trunk = model.model
        self.embed_tokens = trunk.embed_tokens
        self.device: torch.device = model.device
        self.dtype: torch.dtype = trunk.embed_tokens.weight.dtype
        self.capacity = capacity
        self.max_length = min(capacity, model.config.max_position_embeddings)
        self._layers = [_Layer(layer, model.config) for layer in trunk.layers]
        self._norm = trunk.norm
        self._head = model.lm_head
        options: dict[str, Any] = {"device": self.device, "dtype": self.dtype}
        shape = (capacity + 1, 2, model.config.num_key_value_heads, self._layers[0].head_size)
        self._caches = torch.empty(len(self._layers), *shape, **options)
        self._caches[:, PADDING_INDEX] = 0
        self.page_table = torch.zeros(
            slot_count, self.max_length, dtype=torch.int32, device=self.device
        )
        positions = torch.arange(self.max_length, device=self.device)[None]
        cos, sin = trunk.rotary_emb(self._caches, positions)
        first_half, second_half = sin.chunk(2, dim=-1)
        self._cos = cos[0, :, None]
        self._signed_sin = torch.cat([-first_half, second_half], dim=-1)[0, :, None]

    def compute_logits(self, inputs: StepInputs) -> Tensor:
        """Store the tokens' keys and values, and return logits of shape (outputs, vocabulary)."""
        attention = create_attention(self.page_table, inputs.tiles)
        rotation = self._cos[inputs.positions], self._signed_sin[inputs.positions]
        states = inputs.embeddings
        for layer, cache in zip(self._layers, self._caches, strict=True):
            attended = layer.compute_attention(
                states, rotation, cache, inputs.cache_indices, attention
            )
            if layer is self._layers[-1]:
                if not len(inputs.output_indices):
                    return states.new_empty(0, len(self.embed_tokens.weight))
                states = states[inputs.output_indices]
                attended = attended[inputs.output_indices]
            states = layer.feed_forward(states, attended)
        return self._head(_apply_rms_norm(states, self._norm))

    def is_batch_invariant(self, token_counts: Sequence[int]) -> bool:
        """Whether the matrix kernels give a row the same bits at each of these batch sizes."""
        generator = torch.Generator().manual_seed(0)
        shape = (max(token_counts), self.embed_tokens.embedding_dim)
        states = torch.randn(shape, generator=generator).to(self.device, self.dtype)
        key_shape = (CHECKED_KEY_COUNT, *self._caches.shape[2:])
        keys_and_values = torch.randn(key_shape, generator=generator).to(self.dtype)
        layer = self._layers[0]

        def project_rows(rows: Tensor) -> list[Tensor]:
            projected = layer.project_qkv(rows)
            attended = projected.unflatten(1, (-1, layer.head_size))[:, : layer.head_count]
            if attended.is_cpu:  # the GPU's kernel has one shape
                attended = attend_shared_keys(attended, keys_and_values)[0]
            output = layer.feed_forward(rows, attended.flatten(1))
            return [projected, output, self._head(rows[-len(self.page_table) :])]

        expected = project_rows(states)
        return all(
            torch.equal(actual, whole[-len(actual) :])
            for count in token_counts
            for actual, whole in zip(project_rows(states[-count:]), expected, strict=True)
        )


class _Layer:
    def __init__(self, layer: Any, config: Any) -> None:
        self._layer = layer
        self._attention = attention = layer.self_attn
        self.head_count = config.num_attention_heads
        self.head_size = attention.head_dim
        self._kv_head_count = config.num_key_value_heads
        self.project_qkv = _fuse_projections([attention.q_proj, attention.k_proj, attention.v_proj])
        self._project_gate_up = _fuse_projections([layer.mlp.gate_proj, layer.mlp.up_proj])

    def compute_attention(
        self,
        states: Tensor,
        rotation: tuple[Tensor, Tensor],
        cache: Tensor,
        cache_indices: Tensor,
        attention: Attention,
    ) -> Tensor:
        heads = self.project_qkv(_apply_rms_norm(states, self._layer.input_layernorm))
        heads = heads.view(len(states), -1, self.head_size)
        queries = heads[:, : self.head_count]
        queries_and_keys = heads[:, : -self._kv_head_count]
        if hasattr(self._attention, "q_norm"):  # Qwen3
            keys = queries_and_keys[:, self.head_count :]
            queries.copy_(_apply_rms_norm(queries, self._attention.q_norm))
            keys.copy_(_apply_rms_norm(keys, self._attention.k_norm))
        if getattr(self._attention, "use_rope", True):  # SmolLM3 skips some layers
            cos, signed_sin = rotation
            swapped = queries_and_keys.unflatten(-1, (2, -1)).flip(-2).flatten(-2)
            queries_and_keys.mul_(cos).add_(swapped.mul_(signed_sin))
        cache[cache_indices] = heads[:, self.head_count :].unflatten(1, (2, -1))
        return attention(queries, cache).flatten(1)

    def feed_forward(self, states: Tensor, attended: Tensor) -> Tensor:
        states = self._attention.o_proj(attended).add_(states)
        normalized = _apply_rms_norm(states, self._layer.post_attention_layernorm)
        gate, up = self._project_gate_up(normalized).chunk(2, dim=-1)
        return self._layer.mlp.down_proj(_apply_silu(gate).mul_(up)).add_(states)


def _apply_rms_norm(states: Tensor, norm: Any) -> Tensor:
    return rms_norm(states, norm.weight.shape, norm.weight, norm.variance_epsilon)


def _apply_silu(gate: Tensor) -> Tensor:
    """The CPU kernel of `silu` rounds the tail of each thread's share otherwise; `exp` does not."""
    if gate.is_cuda:
        return silu(gate)
    denominator = gate.float().neg().exp_().add_(1)
    return torch.div(gate, denominator, out=denominator).to(gate.dtype)


def _fuse_projections(layers: Sequence[Any]) -> Projection:
    """One product for layers with the same input. Plain layers keep views of the fused weight."""
    if any(type(layer) is not nn.Linear for layer in layers):
        return lambda rows: torch.cat([layer(rows) for layer in layers], dim=-1)
    weight = torch.cat([layer.weight for layer in layers])
    bias = None if layers[0].bias is None else torch.cat([layer.bias for layer in layers])
    views = weight.split([layer.out_features for layer in layers])
    for layer, view in zip(layers, views, strict=True):
        layer.weight = nn.Parameter(view, requires_grad=False)
    return lambda rows: linear(rows, weight, bias)
