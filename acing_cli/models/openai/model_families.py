"""Request rules that follow from a model's name: sampling, reasoning and cache writes."""

import re
from typing import Any

# The output limit includes reasoning, so a model that always reasons needs room to answer.
MIN_REASONING_MAX_TOKENS = 2048

_GPT_NAME = re.compile(r"gpt-(\d)(?:\.(\d+))?(?:-|$)")
_O_SERIES_NAME = re.compile(r"o[134](?:-|$)")
_CLAUDE_NAME = re.compile(r"claude-[a-z]+-(\d)(?:[-.](\d)(?!\d))?")
_FIXED_EFFORT_VARIANT = re.compile(r"-(?:pro|chat)(?:-|$)")
_OPTIONAL_REASONING_GPT6 = re.compile(r"gpt-6-sol|.*-(?:luna|terra)")


def _parse_version(pattern: re.Pattern[str], model_name: str) -> tuple[int, int]:
    match = pattern.match(model_name)
    return (int(match[1]), int(match[2] or 0)) if match else (0, 0)


def get_gpt_version(model_name: str) -> tuple[int, int]:
    """Return (major, minor) for a name such as gpt-5.6-luna, and (0, 0) for other models."""
    return _parse_version(_GPT_NAME, model_name)


def has_paid_cache_writes(model_name: str) -> bool:
    """Return whether the model caches at breakpoints and charges for writes, as from gpt-5.6."""
    return get_gpt_version(model_name) >= (5, 6)


def adapt_parameters(model_name: str, parameters: dict[str, Any]) -> dict[str, Any]:
    """Return `parameters` changed so that the model accepts them.

    OpenAI's reasoning models accept a temperature only at reasoning effort `none`, and recent
    Claude models never do. Parameters without a temperature are valid, and stay unchanged.
    """
    if "temperature" not in parameters:
        return parameters
    without_temperature = {key: value for key, value in parameters.items() if key != "temperature"}
    max_tokens = max(parameters["max_tokens"], MIN_REASONING_MAX_TOKENS)
    if _parse_version(_CLAUDE_NAME, model_name) >= (4, 7):
        return without_temperature | {"max_tokens": max_tokens}
    version = get_gpt_version(model_name)
    if version < (5, 0) and not _O_SERIES_NAME.match(model_name):
        return parameters
    if "reasoning_effort" in parameters:
        return parameters if parameters["reasoning_effort"] == "none" else without_temperature
    if _FIXED_EFFORT_VARIANT.search(model_name):
        return without_temperature | {"max_tokens": max_tokens}
    if not _can_disable_reasoning(model_name, version):
        return without_temperature | {"max_tokens": max_tokens, "reasoning_effort": "low"}
    # Up to gpt-5.4, `none` is the default effort.
    return parameters if version < (5, 5) else parameters | {"reasoning_effort": "none"}


def _can_disable_reasoning(model_name: str, version: tuple[int, int]) -> bool:
    if version >= (6, 0):
        return bool(_OPTIONAL_REASONING_GPT6.match(model_name))
    return version >= (5, 1) and "-codex" not in model_name
