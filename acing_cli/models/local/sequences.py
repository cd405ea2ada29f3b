"""The request and the result of generating one sequence, for every local generation path."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

REQUESTS_PER_CALL = 256  # to a library that returns them all at once; an interruption loses them


@dataclass(frozen=True)
class GenerationRequest:
    """A prompt and how to continue it. A `temperature` of 0 is greedy."""

    token_ids: Sequence[int]
    max_new_tokens: int
    is_finished: Callable[[str], bool] | None = None  # given the text so far
    soft_tokens: np.ndarray | None = None  # (tokens, hidden size), before `token_ids`
    temperature: float = 0.0
    top_p: float = 1.0
    seed: int = 0

    @property
    def prompt_length(self) -> int:
        return len(self.token_ids) + (0 if self.soft_tokens is None else len(self.soft_tokens))

    @property
    def max_length(self) -> int:
        return self.prompt_length + self.max_new_tokens


@dataclass
class Generation:
    """The continuation. `is_finished` is False if it was cut off at `max_new_tokens`."""

    tokens: list[int] = field(default_factory=list)
    text: str = ""
    is_finished: bool = False


class Detokenizer:
    """Turns generated tokens into text, and decides where a sequence ends."""

    def __init__(self, tokenizer: Any, model: Any = None) -> None:
        configured = model and model.generation_config.eos_token_id
        configured_ids = configured if isinstance(configured, list) else [configured]
        self._end_tokens = {*configured_ids, tokenizer.eos_token_id}
        self._tokenizer = tokenizer

    def append_token(self, generation: Generation, token: int, request: GenerationRequest) -> bool:
        """Extend `generation`, and return whether it needs no further token."""
        generation.tokens.append(token)
        if token in self._end_tokens:  # which are not always marked as special
            generation.is_finished = True
        else:
            generation.text = self._tokenizer.decode(generation.tokens, skip_special_tokens=True)
            generation.is_finished = bool(
                request.is_finished and request.is_finished(generation.text)
            )
        return generation.is_finished or len(generation.tokens) == request.max_new_tokens
