"""The `tool_call` metric: compare the names and arguments of tool calls."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from acing_cli.scoring.json_values import (
    INVALID,
    are_equal_values,
    extract_json,
    find_json_texts,
    format_json,
    join_errors,
    list_field_errors,
    parse_json,
)

NO_CALL_LABEL = "(no call)"

_TAGGED_CALL = re.compile(r"<tool_call>(.*?)(?:</tool_call>|\Z)", re.DOTALL)
_NAMED_CALL = re.compile(  # Llama's <function=NAME> and Mistral's [TOOL_CALLS]NAME[ARGS]
    r"(?:<function=|\[TOOL_CALLS\])([\w.-]++)(?:>|\[ARGS\])(.*?)(?=</function>|\[TOOL_CALLS\]|\Z)",
    re.DOTALL,
)
_FUNCTION_SYNTAX = re.compile(r"\[?[\w.]++\(.*\)\]?", re.DOTALL)
_ARGUMENTS_KEY = re.compile(r"""["']arguments["']\s*:""")
_WRAPPER_KEYS = ("function", "function_call", "functionCall")
_NAME_KEYS = ("name", "tool", "tool_name", "function")
_ANY_ARGUMENTS = object()  # a target that gives only the tool's name


@dataclass(frozen=True, slots=True)
class _Call:
    name: str
    arguments: Any

    def matches(self, expected: "_Call") -> bool:
        if self.name != expected.name or self.arguments is INVALID:
            return False
        if expected.arguments is _ANY_ARGUMENTS:
            return True
        return are_equal_values(self.stated_arguments, expected.arguments)

    @property
    def stated_arguments(self) -> Any:
        return {} if self.arguments is _ANY_ARGUMENTS else self.arguments


_MALFORMED = _Call("a malformed tool", INVALID)


def format_tool_calls(calls: Iterable[tuple[str, str]]) -> str:
    """Return (name, JSON arguments) pairs as one JSON text. Invalid arguments become a string."""
    items = []
    for name, arguments in calls:
        text = arguments.strip() or "{}"
        text = format_json(text) if parse_json(text) is INVALID else text
        items.append(f'{{"name": {format_json(name)}, "arguments": {text}}}')
    return f"[{', '.join(items)}]"


def score_tool_calls(answer: str, target: str, tool_names: frozenset[str] = frozenset()) -> float:
    """Return 1 if `answer` makes exactly the calls of `target`, in any order.

    A target that is one of `tool_names` expects that call with any arguments. Any other target
    that holds no call expects a reply without calls.
    """
    return float(not explain_tool_calls(answer, target, tool_names))


def explain_tool_calls(answer: str, target: str, tool_names: frozenset[str] = frozenset()) -> str:
    """Return feedback on the missing, unexpected and wrong calls, or "" if there are none."""
    unmatched_calls = _parse_calls(answer)
    missing_calls = []
    expected_calls = _parse_calls(target, tool_names)
    for expected in sorted(expected_calls, key=lambda call: call.arguments is _ANY_ARGUMENTS):
        match = next((call for call in unmatched_calls if call.matches(expected)), None)
        if match:
            unmatched_calls = [call for call in unmatched_calls if call is not match]
        else:
            missing_calls.append(expected)
    errors = []
    for expected in missing_calls:
        actual = next((call for call in unmatched_calls if call.name == expected.name), None)
        unmatched_calls = [call for call in unmatched_calls if call is not actual]
        if actual is None:
            errors.append(f"Expected a call to {expected.name}.")
        elif actual.arguments is INVALID:
            errors.append(f"The arguments of {actual.name} are not valid JSON.")
        else:
            differences = list_field_errors(actual.stated_arguments, expected.arguments)
            errors += [f"In {actual.name}: {difference}" for difference in differences]
    errors += [f"The call to {call.name} is unexpected." for call in unmatched_calls]
    return join_errors(errors)


def get_tool_label(text: str, tool_names: frozenset[str] = frozenset()) -> str:
    """Return the sorted names of the tools that `text` calls, as a class label."""
    return " + ".join(sorted(call.name for call in _parse_calls(text, tool_names))) or NO_CALL_LABEL


def is_valid_target(target: str) -> bool:
    """Return False for a call that cannot be read, which would otherwise mean "no call"."""
    if calls := _parse_calls(target):
        return all(call.arguments is not INVALID for call in calls)
    return bool(target) and not _FUNCTION_SYNTAX.fullmatch(target.strip())


def _parse_calls(text: str, tool_names: frozenset[str] = frozenset()) -> list[_Call]:
    """Read the calls in JSON and in the tags of local models' chat templates."""
    if text.strip() in tool_names:
        return [_Call(text.strip(), _ANY_ARGUMENTS)]
    if named_calls := _NAMED_CALL.findall(text):
        return [_Call(name, _parse_arguments(arguments)) for name, arguments in named_calls]
    if tagged_texts := _TAGGED_CALL.findall(text):
        return [call for part in tagged_texts for call in _parse_json_calls(part) or [_MALFORMED]]
    return _parse_json_calls(text)


def _parse_arguments(text: str) -> Any:
    return parse_json(extract_json(text)) if text.strip() else {}


def _parse_json_calls(text: str) -> list[_Call]:
    """Return the calls of every top-level JSON value, since each of them would be executed."""
    calls = []
    for source in find_json_texts(text):
        value = parse_json(source)
        if isinstance(value, dict):
            value = value.get("tool_calls") or [value]
        items = list(map(_parse_call, value if isinstance(value, list) else []))
        if any(items):
            calls += [call or _MALFORMED for call in items]
        elif _ARGUMENTS_KEY.search(source):
            calls.append(_MALFORMED)
    return calls


def _parse_call(item: Any) -> _Call | None:
    if not isinstance(item, dict):
        return None
    item = next((item[key] for key in _WRAPPER_KEYS if isinstance(item.get(key), dict)), item)
    name = next((item[key] for key in _NAME_KEYS if isinstance(item.get(key), str)), None)
    if name is None:
        return None
    keys = [key for key in ("arguments", "parameters", "args", "input") if key in item]
    if not keys:  # an object with other data, such as {"name": "Ada", "age": 36}, is no call
        return _Call(name, _ANY_ARGUMENTS) if item.keys() <= {"name", "id", "type"} else None
    arguments = {} if item[keys[0]] in (None, "", []) else item[keys[0]]
    return _Call(name, parse_json(arguments) if isinstance(arguments, str) else arguments)
