"""Cells that hold a list of chat messages."""

import ast
import json
import re
import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

from acing_cli.datasets.example import Message

MAX_INSPECTED_CELLS = 100
# OpenAI's roles, and their names in ShareGPT and LangChain exports.
_ROLES = {
    **{role: role for role in ("system", "user", "assistant", "tool")},
    **{"developer": "system", "function": "tool", "human": "user"},
    **dict.fromkeys(["gpt", "ai", "bot", "model"], "assistant"),
}
_ROLE_KEYS = ("role", "from", "type")
_CONTENT_KEYS = ("content", "value", "tool_calls", "function_call")
_LIST_OF_OBJECTS = re.compile(r"""(?:\{\s*["']messages["']\s*:\s*)?\[\s*\{\s*["']""")


@dataclass(frozen=True)
class AssistantTurn:
    """An assistant's turn, as the reference answer of a row."""

    target: str  # its text, or its tool calls as JSON
    tool_names: tuple[str, ...] = ()


def parse_literal(text: str) -> Any:
    """Parse JSON, or the Python literal that pandas writes to CSV; return None for other text."""
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    with (
        suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError),
        warnings.catch_warnings(action="ignore"),  # about invalid escapes in arbitrary text
    ):
        return ast.literal_eval(text)
    return None


def is_conversation_column(cells: Iterable[object]) -> bool:
    """Return whether a cell of the column is a list of chat messages."""
    texts = (cell for cell in cells if isinstance(cell, str) and _LIST_OF_OBJECTS.match(cell))
    return any(
        _get_role(item) and any(key in item for key in _CONTENT_KEYS)
        for text in islice(texts, MAX_INSPECTED_CELLS)
        for item in (_parse_list(text) or [])[:2]
    )


def parse_messages(text: str, plain_role: str = "user") -> list[Message]:
    """Return the messages in a cell, in OpenAI's format. Other text is one `plain_role` message.

    Raises:
        ValueError: If the list is invalid. The message is a sentence for the user.
    """
    if not _LIST_OF_OBJECTS.match(text):
        return [{"role": plain_role, "content": text}] if text else []
    if (items := _parse_list(text)) is None:
        raise ValueError("the list of messages is not valid JSON; it may have been cut off.")
    messages = [_normalize_message(item, number) for number, item in enumerate(items, 1)]
    # The legacy function format has no call identifiers, but servers require them.
    pending_ids: list[str] = []
    for message in messages:
        if "tool_calls" in message:
            pending_ids = [call["id"] for call in message["tool_calls"]]
        elif message["role"] == "tool" and "tool_call_id" not in message and pending_ids:
            message["tool_call_id"] = pending_ids.pop(0)
    return messages


def split_reply(
    messages: Sequence[Message], prefers_tool_calls: bool
) -> tuple[list[Message], AssistantTurn | None]:
    """Return the messages before the assistant's answer to the last user message, and that answer.

    The answer is the assistant's last turn or, with `prefers_tool_calls`, its first tool call.
    """
    roles = [message["role"] for message in messages]
    start = max((i for i, role in enumerate(roles) if role == "user"), default=0)
    indices = [i for i in range(start, len(roles)) if roles[i] == "assistant"]
    if not indices:
        return list(messages), None
    call_indices = [i for i in indices if prefers_tool_calls and "tool_calls" in messages[i]]
    index = call_indices[0] if call_indices else indices[-1]
    return list(messages[:index]), _build_reply(messages[index])


def format_transcript(messages: Sequence[Message]) -> str:
    """Return a conversation as readable text; a single user message is just its content."""
    if len(messages) == 1 and messages[0]["role"] == "user":
        return messages[0]["content"].strip()
    lines = []
    for message in messages:
        if message["content"]:
            lines.append(f"{message['role']}: {message['content'].strip()}")
        for call in message.get("tool_calls", ()):
            function = call["function"]
            lines.append(f"assistant calls: {function['name']}({function['arguments']})")
    return "\n".join(lines)


def _parse_list(text: str) -> list[Any] | None:
    value = parse_literal(text)
    value = value.get("messages") if isinstance(value, dict) else value
    return value if isinstance(value, list) else None


def _get_role(item: object) -> str | None:
    names = (item[key] for key in _ROLE_KEYS if item.get(key)) if isinstance(item, dict) else ()
    return _ROLES.get(str(next(iter(names), "")).strip().casefold())


def _normalize_message(item: Any, number: int) -> Message:
    """Keep the fields that a request takes. Parquet fills absent fields with nulls."""
    if not (role := _get_role(item)):
        raise ValueError(f"message {number} needs a `role` of system, user, assistant or tool.")
    content = _get_text(item.get("content", item.get("value")), number)
    message: Message = {"role": role, "content": content}
    calls = item.get("tool_calls") or ([item["function_call"]] if item.get("function_call") else [])
    if not isinstance(calls, list):
        raise ValueError(f"the `tool_calls` of message {number} must be a list.")
    if calls:
        message["content"] = content or None
        message["tool_calls"] = [_normalize_call(c, number, i) for i, c in enumerate(calls)]
    key = "tool_call_id" if role == "tool" else "name"
    return message | ({key: str(item[key])} if item.get(key) else {})


def _get_text(content: Any, number: int) -> str:
    if isinstance(content, str | None):
        return (content or "").replace("\r\n", "\n")
    if not isinstance(content, list):  # a tool's result, or a structured answer
        return json.dumps(content, ensure_ascii=False, default=str)
    texts = []
    for part in content:
        text = part.get("text") if isinstance(part, dict) else part
        if not isinstance(text, str):
            kind = part.get("type") if isinstance(part, dict) else type(part).__name__
            raise ValueError(
                f"message {number} has a part of type '{kind}'; only text parts are supported."
            )
        texts.append(text)
    return _get_text("\n".join(texts), number)


def _normalize_call(call: Any, number: int, index: int) -> dict[str, Any]:
    function = (call.get("function") or call) if isinstance(call, dict) else None
    if not (isinstance(function, dict) and isinstance(function.get("name"), str)):
        raise ValueError(f"a tool call of message {number} has no function `name`.")
    arguments = function.get("arguments") or function.get("args") or {}
    if not isinstance(arguments, str):
        arguments = json.dumps(arguments, ensure_ascii=False, default=str)
    return {
        "id": str(call.get("id") or f"call{number:03}{index:02}"),
        "type": "function",
        "function": {"name": function["name"], "arguments": arguments},
    }


def _build_reply(message: Message) -> AssistantTurn:
    functions = [call["function"] for call in message.get("tool_calls", ())]
    if not functions:
        return AssistantTurn(message["content"].strip())
    calls = []
    for function in functions:
        if not isinstance(arguments := parse_literal(function["arguments"]), dict):
            raise ValueError(f"the arguments of the call to {function['name']} are no JSON object.")
        calls.append({"name": function["name"], "arguments": arguments})
    target = json.dumps(calls, ensure_ascii=False, default=str)
    return AssistantTurn(target, tuple(function["name"] for function in functions))
