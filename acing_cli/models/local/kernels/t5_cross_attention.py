"""T5's cross-attention without projecting the encoder's states.

q · (K e) is (Kᵀ q) · e, and Σ w (V e) is V (Σ w e). So K and V are applied once for each generated
token, and not for each input token, as in DeepSeek-V2's latent attention (2024). A reply is
usually much shorter than its prompt.
"""

from typing import Any

from torch import Tensor, einsum, nn
from torch.nn.functional import scaled_dot_product_attention


class AbsorbedCrossAttention(nn.Module):
    """Replaces a `T5Attention` whose keys and values come from the encoder. It needs no cache."""

    def __init__(self, attention: Any) -> None:
        super().__init__()
        self.q = attention.q
        self.o = attention.o
        # Each is (heads, head size, hidden size).
        self._key_weight = attention.k.weight.detach().unflatten(0, (attention.n_heads, -1))
        self._value_weight = attention.v.weight.detach().unflatten(0, (attention.n_heads, -1))

    def forward(
        self, hidden_states: Tensor, mask: Tensor | None, key_value_states: Tensor, **_: Any
    ) -> tuple[Tensor, None, None]:
        """Return the output, and None for the position bias and the weights."""
        queries = self.q(hidden_states).unflatten(-1, self._key_weight.shape[:2])
        absorbed = einsum("bthd,hdm->bthm", queries, self._key_weight)
        states = key_value_states[:, None]
        attended = scaled_dot_product_attention(
            absorbed.flatten(1, 2)[:, None],
            states,
            states,
            None if mask is None else mask[:, :, :1],  # it is the same for every query
            scale=1.0,
        )
        values = einsum("bthm,hdm->bthd", attended.reshape(absorbed.shape), self._value_weight)
        return self.o(values.flatten(2)), None, None


def absorb_cross_attention(model: Any) -> None:
    """Replace the cross-attention layers of `model`, if it is a T5."""
    if model.config.model_type == "t5":
        for block in model.decoder.block:
            block.layer[1].EncDecAttention = AbsorbedCrossAttention(block.layer[1].EncDecAttention)
