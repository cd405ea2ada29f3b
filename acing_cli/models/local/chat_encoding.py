"""Chat messages as the token ids that a local model reads."""

import json
from typing import Any

from acing_cli.core.errors import AcingError
from acing_cli.models.base import Request
from acing_cli.models.messages import Messages

# Some chat templates state today's date, which would change a prompt under its cache key.
_FIXED_DATE_MACRO = (
    "{%- macro strftime_now(layout) -%}{{- layout.replace('%Y', '2025').replace('%B', 'January')"
    ".replace('%b', 'Jan').replace('%m', '01').replace('%d', '01') -}}{%- endmacro -%}"
)
_TOOL_INSTRUCTION = (
    'To call one of these tools, reply with <tool_call>{"name": ..., "arguments": {...}}'
    "</tool_call>.\n"
)


def encode_request(tokenizer: Any, request: Request) -> list[int]:
    """The request's messages and tools. A template without tools gets them as a message."""
    tools = request.parameters.get("tools")
    if not tools:
        return encode_messages(tokenizer, request.messages)
    if _renders_tools(tokenizer):
        return encode_messages(tokenizer, request.messages, tools=tools)
    description = _TOOL_INSTRUCTION + "\n".join(json.dumps(tool) for tool in tools)
    first, *later = request.messages
    first = first | {"content": f"{description}\n\n{_get_text(first)}"}
    return encode_messages(tokenizer, [first, *later])


def encode_proposal_request(tokenizer: Any, text: str) -> list[int]:
    """One user message, with reasoning disabled: it would use up a proposal's few tokens."""
    return encode_messages(tokenizer, [{"role": "user", "content": text}], enable_thinking=False)


def encode_messages(tokenizer: Any, messages: Messages, **template_variables: Any) -> list[int]:
    """Apply the chat template or, if the model has none, join the messages' texts."""
    from jinja2 import TemplateError

    if not _renders_tools(tokenizer):
        messages = [{"role": m["role"], "content": _get_text(m)} for m in messages]
    options: dict[str, Any] = {}
    if tokenizer.chat_template:
        template = _FIXED_DATE_MACRO + tokenizer.get_chat_template()
        options = {"chat_template": template, **template_variables}
    elif getattr(tokenizer, "backend", "") != "mistral_common":  # which has its layout in code
        return tokenizer("\n\n".join(m["content"] for m in messages), verbose=False).input_ids
    try:
        encoded = tokenizer.apply_chat_template(messages, add_generation_prompt=True, **options)
    except (TemplateError, TypeError) as error:
        raise AcingError(f"{tokenizer.name_or_path} refuses these messages: {error}") from None
    return encoded["input_ids"]


def get_reasoning_prefix(tokenizer: Any, prompt: list[int]) -> str:
    """The opening tag that belongs before the reply, if the chat template has written it."""
    return "<think>" if tokenizer.decode(prompt[-4:]).rstrip().endswith("<think>") else ""


def _renders_tools(tokenizer: Any) -> bool:
    return bool(tokenizer.chat_template) and "tool_calls" in tokenizer.get_chat_template()


def _get_text(message: dict[str, Any]) -> str:
    content = message.get("content") or ""
    if isinstance(content, list):
        content = "".join(part.get("text", "") for part in content)
    calls = [json.dumps(call["function"]) for call in message.get("tool_calls") or ()]
    return content + "".join(f"<tool_call>{call}</tool_call>" for call in calls)
