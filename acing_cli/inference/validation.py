"""Checks for replies which show that a run cannot give a true result."""

import re
from collections.abc import Callable

from acing_cli.core.text import count_bytes
from acing_cli.models.base import Reply, Request

ReplyValidator = Callable[[Reply], str | None]
"""Returns the reason to stop the run, or None if the reply is acceptable."""

MIN_CHECKED_TOKENS = 256  # no context is shorter
MIN_REPORTED_SHARE = 0.75  # of the lower bound on the input's tokens
CONTEXT_GRANULARITY = 512  # context lengths are multiples of this
CONTEXT_TOLERANCE = 8  # tokens by which a truncated input can miss such a multiple
MIN_SATURATED_REPLIES = 5
MIN_SATURATED_BYTE_RANGE = 32


def check_input_tokens(role: str, request: Request, reply: Reply) -> str | None:
    """Explain that the server read far fewer tokens than `request` holds, or return None.

    Ollama drops the start of an input that exceeds its context, and still answers with 200.
    """
    text = _join_messages(request)
    size = count_bytes(text)
    threshold = max(reply.input_tokens / MIN_REPORTED_SHARE, MIN_CHECKED_TOKENS)
    if not reply.metered or not reply.input_tokens or size / 4 <= threshold:
        return None
    # Tokenizers spend a token or more on a word, but can merge long runs of one character.
    collapsed_size = count_bytes(re.sub(r"(.)\1+", r"\1", text, flags=re.DOTALL))
    if max(len(text.split()), collapsed_size / 12) <= threshold:
        return None
    return _explain_truncation(role, reply.input_tokens, f"an input of {size:,} bytes")


class SaturationDetector:
    """Detects truncation that is too slight for `check_input_tokens`.

    Its sign is that inputs of different sizes all report the same, largest token count, and that
    this count is a plausible context length.

    Attributes:
        sizes: The input size in bytes of each request with that count, by key.
    """

    def __init__(self) -> None:
        self.sizes: dict[str, int] = {}
        self._max_tokens = 0

    def check_reply(self, role: str, key: str, request: Request, reply: Reply) -> str | None:
        """Record `reply`, and explain the truncation once there is enough evidence."""
        tokens = reply.input_tokens
        if not reply.metered or tokens < self._max_tokens:
            return None
        if tokens > self._max_tokens:
            self._max_tokens = tokens
            self.sizes = {}
        multiple, offset = divmod(tokens + CONTEXT_TOLERANCE, CONTEXT_GRANULARITY)
        if not multiple or offset > 2 * CONTEXT_TOLERANCE:
            return None
        self.sizes[key] = count_bytes(_join_messages(request))
        smallest = min(self.sizes.values())
        largest = max(self.sizes.values())
        if len(self.sizes) < MIN_SATURATED_REPLIES or largest - smallest < MIN_SATURATED_BYTE_RANGE:
            return None
        inputs = f"every input of {smallest:,} to {largest:,} bytes"
        return _explain_truncation(role, tokens, inputs)


def _explain_truncation(role: str, input_tokens: int, inputs: str) -> str:
    return (
        f"the server reported {input_tokens:,} input tokens for {inputs}, so it truncates inputs "
        f"to a context length of about {input_tokens:,}; raise the context length of {role}.model "
        "on the server (OLLAMA_CONTEXT_LENGTH for Ollama), or shorten the prompt and the rows"
    )


def _join_messages(request: Request) -> str:
    contents = (message.get("content") for message in request.messages)
    return "\n".join(content for content in contents if isinstance(content, str))
