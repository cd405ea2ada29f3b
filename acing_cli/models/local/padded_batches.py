"""The state of a padded batch between tokens, for causal and encoder-decoder models."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers import DynamicCache
from transformers.cache_utils import DynamicLayer
from transformers.modeling_outputs import BaseModelOutput

CPU_TOKENS_PER_PASS = 256  # larger activations fall out of the processor's caches
CPU_ENCODER_TOKENS_PER_PASS = 512
MIN_SAVED_TOKENS = 32


class CausalBatch:
    """`prompts` holds `attention_mask` and `input_ids` or `inputs_embeds`, padded left."""

    def __init__(self, model: Any, prompts: dict[str, Tensor], max_new_tokens: int) -> None:
        self.model = model
        self.inputs = dict(prompts)
        self.mask = self.inputs.pop("attention_mask")
        self.positions = (self.mask.cumsum(dim=1) - 1).clamp(min=0)
        self.cache = DynamicCache(config=model.config)
        capacity = self.mask.shape[1] + max_new_tokens
        self.cache.layers = [
            _InPlaceLayer(capacity) if type(layer) is DynamicLayer else layer
            for layer in self.cache.layers
        ]
        # Sharing leaves padding inside a row, which breaks attention that counts columns.
        has_sliding_window = any(type(layer) is not _InPlaceLayer for layer in self.cache.layers)
        counts_columns = has_sliding_window or model.config.model_type in ("gpt_neo", "mpt")
        if "input_ids" in prompts and not counts_columns:
            self._share_prefixes()

    def _share_prefixes(self) -> None:
        """Encode each distinct prefix once. The padding moves to between prefix and suffix."""
        ids = self.inputs["input_ids"]
        padding = (self.mask == 0).sum(dim=1, keepdim=True)
        columns = torch.arange(ids.shape[1]).to(ids)
        left_aligned = ids.gather(1, (columns + padding).clamp(max=len(columns) - 1))
        length = _choose_prefix_length(left_aligned[:, : len(columns) - int(padding.max()) - 1])
        if not length:
            return
        prefixes, prefix_indices = left_aligned[:, :length].unique(dim=0, return_inverse=True)
        self.inputs = {"input_ids": prefixes}
        self.mask = torch.ones_like(prefixes)
        self.positions = self.mask.cumsum(dim=1) - 1
        self.compute_logits()
        self.cache.batch_select_indices(prefix_indices)
        self.inputs = {"input_ids": ids[:, length:]}
        self.mask = ((columns < length) | (columns >= length + padding)).long()
        self.positions = (self.mask.cumsum(dim=1) - 1)[:, length:]

    def compute_logits(self) -> Tensor:
        """Encode the pending tokens, and return logits of shape (rows, vocabulary)."""
        row_count, pending_count = self.positions.shape
        width = max(CPU_TOKENS_PER_PASS // row_count, 1) if self.mask.is_cpu else pending_count
        starts = range(0, pending_count, width)
        for start in starts[:-1]:
            self._encode_columns(self.model.base_model, slice(start, start + width))
        return self._encode_columns(
            self.model, slice(starts[-1], pending_count), logits_to_keep=1
        ).logits[:, -1]

    def _encode_columns(self, module: Any, columns: slice, **options: int) -> Any:
        cached_count = self.mask.shape[1] - self.positions.shape[1]
        return module(
            **{name: tensor[:, columns] for name, tensor in self.inputs.items()},
            attention_mask=self.mask[:, : cached_count + columns.stop],
            position_ids=self.positions[:, columns],
            cache=self.cache,
            use_cache=True,
            **options,
        )

    def select_rows(self, slots: Tensor) -> None:
        """Keep only these rows, in this order."""
        self.cache.reorder_cache(slots)  # type: ignore[arg-type]
        self.mask = self.mask[slots]
        self.positions = self.positions[slots]

    def append_tokens(self, tokens: Tensor) -> None:
        """Make `tokens`, of shape (rows, 1), the next input."""
        self.inputs = {"input_ids": tokens}
        self.mask = torch.cat([self.mask, torch.ones_like(self.mask[:, :1])], dim=1)
        self.positions = self.positions[:, -1:] + 1


def _choose_prefix_length(rows: Tensor) -> int:
    """The prefix length that saves the most tokens; 0 if it is not worth another pass."""
    if not rows.numel():
        return 0
    distinct = rows.unique(dim=0)  # in sorted order
    repeats = (distinct[1:] == distinct[:-1]).cumprod(dim=1).sum(dim=0) + len(rows) - len(distinct)
    saved = repeats * torch.arange(1, rows.shape[1] + 1, device=rows.device)
    return int(saved.argmax()) + 1 if saved.max() >= MIN_SAVED_TOKENS else 0


class EncoderDecoderBatch:
    """`prompts` holds `attention_mask` and `input_ids`, padded right."""

    def __init__(self, model: Any, prompts: dict[str, Tensor]) -> None:
        self.model = model
        self.mask = prompts["attention_mask"]
        self.encoded = _encode_in_slices(model.get_encoder(), prompts["input_ids"], self.mask)
        config = model.generation_config
        start = config.decoder_start_token_id
        prefix = [config.bos_token_id if start is None else start, config.forced_bos_token_id]
        tokens = torch.tensor([t for t in prefix if t is not None], device=self.mask.device)
        self.tokens = tokens.expand(len(self.mask), -1)
        self.cache: Any = None

    def compute_logits(self) -> Tensor:
        """Encode the pending tokens, and return logits of shape (rows, vocabulary)."""
        output = self.model(
            encoder_outputs=BaseModelOutput(self.encoded),
            attention_mask=self.mask,
            decoder_input_ids=self.tokens,
            cache=self.cache,
            use_cache=True,
        )
        self.cache = output.cache
        return output.logits[:, -1]

    def select_rows(self, slots: Tensor) -> None:
        """Keep only these rows, in this order."""
        self.cache.reorder_cache(slots)
        self.mask = self.mask[slots]
        self.encoded = self.encoded[slots.to(self.encoded.device)]

    def append_tokens(self, tokens: Tensor) -> None:
        """Make `tokens`, of shape (rows, 1), the next input."""
        self.tokens = tokens


def _encode_in_slices(encoder: Any, token_ids: Tensor, mask: Tensor) -> Tensor:
    """On a CPU, a few rows at a time and without their common padding. Rows are longest first."""
    row_count = max(CPU_ENCODER_TOKENS_PER_PASS // mask.shape[1], 1) if mask.is_cpu else len(mask)
    parts = []
    for ids, own_mask in zip(token_ids.split(row_count), mask.split(row_count), strict=True):
        length = int(own_mask.sum(dim=1).max())
        output = encoder(input_ids=ids[:, :length], attention_mask=own_mask[:, :length])
        parts.append(pad(output.last_hidden_state, (0, 0, 0, mask.shape[1] - length)))
    return torch.cat(parts)


class _InPlaceLayer(DynamicLayer):
    """Preallocated keys and values; the stock layer copies all of them at every token."""

    def __init__(self, capacity: int) -> None:
        super().__init__()
        self.capacity = capacity

    def update(
        self, key_states: Tensor, value_states: Tensor, *args: Any, **kwargs: Any
    ) -> tuple[Tensor, Tensor]:
        start = self.get_seq_length()
        end = start + key_states.shape[2]
        new = (key_states, value_states)
        if not self.is_initialized:
            self.lazy_initialization(*new)
            self.buffers = [s.new_empty(*s.shape[:2], self.capacity, s.shape[3]) for s in new]
        for buffer, states in zip(self.buffers, new, strict=True):
            buffer[:, :, start:end] = states
        self.keys, self.values = keys, values = [buffer[:, :, :end] for buffer in self.buffers]
        return keys, values

    def batch_select_indices(self, indices: Tensor) -> None:
        keys, values = (
            states[indices.to(states.device)]
            for states in (self.keys, self.values)
            if states is not None
        )
        self.is_initialized = False
        self.update(keys, values)

    def reorder_cache(self, beam_idx: Tensor) -> None:
        length = self.get_seq_length()
        sources = beam_idx.tolist()
        moved = [slot for slot, source in enumerate(sources) if slot != source]
        for buffer in self.buffers:
            buffer[moved] = buffer[[sources[slot] for slot in moved]]
        self.buffers = [buffer[: len(sources)] for buffer in self.buffers]
        self.keys, self.values = (buffer[:, :, :length] for buffer in self.buffers)
