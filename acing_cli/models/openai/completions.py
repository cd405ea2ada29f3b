"""Parsing a completion's JSON into a `Reply`."""

import json
from collections.abc import Mapping
from typing import Any

from acing_cli.models.base import FinishReason, Reply, ToolCall
from acing_cli.models.messages import get_content_text
from acing_cli.models.openai.endpoint import Endpoint
from acing_cli.models.openai.errors import classify_invalid_completion
from acing_cli.models.prices import convert_to_nanodollars

_UNFINISHED_REASONS = {"error", "abort"}


def parse_completion(
    content: Any,
    headers: Mapping[str, str],
    model_name: str,
    token_bounds: tuple[int, int],
    endpoint: Endpoint,
    role: str,
) -> Reply:
    """Return the reply in a decoded chat or text completion, or raise `RequestError`.

    A completion without token counts is charged `token_bounds`.
    """
    try:
        return _build_reply(content, model_name, token_bounds, endpoint)
    except (ValueError, LookupError, TypeError, AttributeError):
        raise classify_invalid_completion(content, headers, endpoint, role) from None


def _build_reply(
    completion: Any, model_name: str, token_bounds: tuple[int, int], endpoint: Endpoint
) -> Reply:
    choice = completion["choices"][0]
    # Gemini omits the message if it was filtered, or if reasoning used all output tokens.
    message = choice.get("message") or {"content": choice.get("text")}
    reason = choice.get("finish_reason") or ""
    text = endpoint.sanitize_text(get_content_text(message.get("content")))
    tool_calls = _parse_tool_calls(message, endpoint)
    is_finished = text or tool_calls or reason or message.get("refusal")
    if reason in _UNFINISHED_REASONS or not is_finished:
        raise ValueError(f"generation did not finish: finish_reason={reason!r}")

    is_filtered = reason.startswith("content_filter")  # Gemini appends a category
    finish: FinishReason = "stop"
    if is_filtered or message.get("refusal") or reason == "refusal":
        finish = "refused"
    elif reason == "length":
        finish = "truncated"

    usage = completion.get("usage") or {}
    token_counts = _parse_token_counts(usage)
    input_tokens, output_tokens = token_counts or token_bounds
    cached_tokens, cache_write_tokens = _parse_cache_counts(usage) if token_counts else (0, 0)
    provider = completion.get("provider")
    has_reasoning = bool(message.get("reasoning_content") or message.get("reasoning"))
    return Reply(
        text=text,
        finish=finish,
        input_tokens=input_tokens,
        output_tokens=output_tokens,
        model=endpoint.sanitize_text(str(completion.get("model") or model_name)),
        metered=token_counts is not None,
        tool_calls=tool_calls,
        cached_tokens=cached_tokens,
        cache_write_tokens=cache_write_tokens,
        nanodollars=_parse_charge(usage) if provider or endpoint.is_router else None,
        provider=endpoint.sanitize_text(provider) if isinstance(provider, str) else None,
        error=endpoint.sanitize_text(f"finish_reason was {reason!r}") if is_filtered else None,
        reasoning_only=has_reasoning and finish == "stop" and not (text.strip() or tool_calls),
    )


def _parse_tool_calls(message: dict[str, Any], endpoint: Endpoint) -> tuple[ToolCall, ...]:
    calls = [call.get("function") or call["custom"] for call in message.get("tool_calls") or ()]
    if not calls and message.get("function_call"):  # the deprecated form
        calls = [message["function_call"]]
    tool_calls = []
    for call in calls:
        arguments = call.get("arguments", call.get("input")) or "{}"
        if not isinstance(arguments, str):  # some servers decode them
            arguments = json.dumps(arguments, ensure_ascii=False)
        name = endpoint.sanitize_text(call["name"])
        tool_calls.append(ToolCall(name, endpoint.sanitize_text(arguments)))
    return tuple(tool_calls)


def _parse_token_counts(usage: dict[str, Any]) -> tuple[int, int] | None:
    input_tokens = usage.get("prompt_tokens")
    output_tokens = usage.get("completion_tokens")
    if not (isinstance(input_tokens, int) and isinstance(output_tokens, int) and input_tokens > 0):
        return None
    # Gemini charges for reasoning that appears only in the total.
    return input_tokens, max(output_tokens, (usage.get("total_tokens") or 0) - input_tokens, 0)


def _parse_cache_counts(usage: dict[str, Any]) -> tuple[int, int]:
    """Return the tokens read from and written to the cache; together at most `prompt_tokens`."""
    details = usage.get("prompt_tokens_details") or {}
    cached_tokens = min(max(int(details.get("cached_tokens") or 0), 0), usage["prompt_tokens"])
    cache_write_tokens = max(int(details.get("cache_write_tokens") or 0), 0)
    return cached_tokens, min(cache_write_tokens, usage["prompt_tokens"] - cached_tokens)


def _parse_charge(usage: dict[str, Any]) -> int | None:
    """Return OpenRouter's `usage.cost` in nanodollars, plus the charge to the user's own key."""
    usd = usage.get("cost")
    if not (isinstance(usd, int | float) and usd >= 0):
        return None
    if usage.get("is_byok"):
        usd += (usage.get("cost_details") or {}).get("upstream_inference_cost") or 0
    return convert_to_nanodollars(usd)
