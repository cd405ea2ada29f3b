"""Chat messages in OpenAI's format: their text, their size and the prefix that they share."""

import json
from bisect import bisect_left
from collections.abc import Iterator
from typing import Any

from acing_cli.core.text import count_bytes

Message = dict[str, Any]
"""`role` and `content` (text, a list of parts or None), and possibly tool-call fields."""
Messages = list[Message]

TEMPLATE_TOKENS_PER_MESSAGE = 8
MAX_PREFIX_TRIM_CHARACTERS = 200


def get_content_text(content: Any) -> str:
    """Return the text of a message's `content`, without parts of other types."""
    if isinstance(content, list):
        return "".join(part["text"] for part in content if part.get("type") == "text")
    return content or ""


def count_json_bytes(value: Any) -> int:
    """Return the size of `value` as ASCII JSON, which is at least its size as UTF-8."""
    return len(json.dumps(value))


def count_max_tokens(message: Message) -> int:
    """Return an upper bound on the tokens of a text message: no token is shorter than a byte."""
    token_count = TEMPLATE_TOKENS_PER_MESSAGE
    for name, value in message.items():
        if name == "content" and isinstance(value, str):
            token_count += count_bytes(value)
        elif name != "role":
            token_count += count_json_bytes({name: value})
    return token_count


def count_shared_characters(messages: Messages, other_messages: Messages) -> int:
    """Return the length of the text prefix of `messages` that `other_messages` also has.

    The length counts characters of `content`, across messages. A prefix that ends inside a
    message is trimmed to a nearby line end, so that it does not depend on how a row begins.
    """
    shared_count = 0
    for message, other in zip(messages, other_messages, strict=False):
        text = message.get("content")
        other_text = other.get("content")
        if not (isinstance(text, str) and isinstance(other_text, str)):
            break
        if message == other:
            shared_count += len(text)
            continue
        if message["role"] == other["role"]:
            shared_count += _count_shared_lines(text, other_text)
        break
    return shared_count


def _count_shared_lines(text: str, other_text: str) -> int:
    shared_count = bisect_left(
        range(len(text)), True, key=lambda index: not other_text.startswith(text[: index + 1])
    )
    line_start = text.rfind("\n", 0, shared_count) + 1
    return line_start if shared_count - line_start <= MAX_PREFIX_TRIM_CHARACTERS else shared_count


def iterate_prefix(messages: Messages, prefix_length: int) -> Iterator[str]:
    """Yield the text that each leading message contributes to a prefix of that length."""
    for message in messages:
        if prefix_length <= 0:
            return
        yield message["content"][:prefix_length]
        prefix_length -= len(message["content"])
