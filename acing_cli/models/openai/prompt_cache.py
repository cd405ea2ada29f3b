"""Cache breakpoints, with which a provider stores a prompt once and reuses it for every row."""

from typing import Any

from acing_cli.core.hashing import compute_digest
from acing_cli.core.text import count_bytes
from acing_cli.models.base import Request
from acing_cli.models.messages import Messages, iterate_prefix

# Providers cache from 1,024 tokens, and a token of ordinary text has at least three bytes.
MIN_CACHED_PREFIX_BYTES = 3 * 1024

OPENAI_BREAKPOINT = {"prompt_cache_breakpoint": {"mode": "explicit"}}
ANTHROPIC_BREAKPOINT = {"cache_control": {"type": "ephemeral"}}


def compute_prefix_key(request: Request) -> str | None:
    """Return a hash of the request's shared prefix, or None if it is too short to be cached."""
    # Tool definitions and the response schema precede the messages in the model's input.
    schemas = [request.parameters.get(name) for name in ("tools", "response_format")]
    texts = list(iterate_prefix(request.messages, request.prefix_length))
    prefix_bytes = sum(map(count_bytes, texts)) + len(str(schemas))
    return (
        compute_digest([schemas, texts])
        if texts and prefix_bytes >= MIN_CACHED_PREFIX_BYTES
        else None
    )


def insert_breakpoint(request: Request, marker: dict[str, Any]) -> Messages:
    """Return the messages with `marker` on the content part that ends the shared prefix.

    The message that holds the end of the prefix becomes two parts with the same total text.
    """
    texts = list(iterate_prefix(request.messages, request.prefix_length))
    index = len(texts) - 1
    message = request.messages[index]
    parts = [{"type": "text", "text": texts[index], **marker}]
    if suffix := message["content"][len(texts[index]) :]:
        parts.append({"type": "text", "text": suffix})
    return [*request.messages[:index], message | {"content": parts}, *request.messages[index + 1 :]]
