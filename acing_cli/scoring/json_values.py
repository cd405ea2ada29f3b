"""The `json` and `json_fields` metrics: find the JSON answer in a reply, and compare values."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from acing_cli.core.text import clip_text
from acing_cli.scoring.markdown import find_code_blocks

MAX_CANDIDATE_COUNT = 200
MAX_REPORTED_FIELDS = 10
MAX_VALUE_BYTES = 120  # of a value that feedback quotes

INVALID = object()  # the result of parsing text that is not JSON

_OPENING = re.compile(r"[{\[]")
_JSON_PREFIX = re.compile(
    r"""\{ \s*+ (?: ["'“/] | [\w$.-]++\s*+: | \Z )
    | \[ (?![^()\[\]{}"']{0,40}\))  # an interval such as [0, 5) is prose
      \s*+ (?: ["'{\[] | (?:-?\d[\d.]*+|true|false|null)\s*+, | [\w.…]++,\s*+\{ | \Z )""",
    re.VERBOSE,
)
_STRUCTURE_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*+"?|[{}\[\]]', re.DOTALL)
_FINAL_LABEL = re.compile(
    r"\b(?:(?:final|corrected)\b[^\n.]*|(?:answer|result|output)(?: is)?\**:\**|answer is)"
    r"\s*(?:```\w*\s*)?\Z",
    re.IGNORECASE,
)


@dataclass(frozen=True, slots=True)
class _Candidate:
    source: str
    text: str  # `source`, or "" if it is malformed or truncated
    rank: tuple[bool, ...]


def parse_json(text: str) -> Any:
    """Return the value of `text` with exact `Decimal` numbers, or `INVALID`."""
    try:
        return json.loads(text, parse_int=Decimal, parse_float=Decimal)
    except (ValueError, ArithmeticError, RecursionError):
        return INVALID


def extract_json(reply: str) -> str:
    """Return the text of the JSON value that answers `reply`, or "".

    Only top-level values count, never a part of a malformed one. Of several values, one that is
    introduced as final outranks a fenced one, then one on its own lines, then an object. If
    different values share the best rank, the reply has no answer.
    """
    if parse_json(reply) is not INVALID:
        return reply.strip()
    fenced_texts = [block.content.strip() for block in find_code_blocks(reply)]
    candidates = list(_find_candidates(reply, fenced_texts[:MAX_CANDIDATE_COUNT]))
    if not candidates:
        return next((text for text in fenced_texts if parse_json(text) is not INVALID), "")
    best_rank = max(candidate.rank for candidate in candidates)
    first, *others = [candidate.text for candidate in candidates if candidate.rank == best_rank]
    return first if all(score_json(first, other) for other in others) else ""


def find_json_texts(reply: str) -> list[str]:
    """Return each top-level object and array of `reply`, including the malformed ones."""
    return [candidate.source for candidate in _find_candidates(reply, [])]


def extract_json_field(reply: str, path: str) -> str:
    """Return the value at a dotted `path` such as `result.labels.0`, or "".

    Numbers keep their spelling, and a list is formatted by `format_items`.
    """
    try:
        value = json.loads(extract_json(reply), parse_int=str, parse_float=str)
        for key in path.split("."):
            value = value[int(key) if isinstance(value, list) else key]
    except (ValueError, LookupError, TypeError, RecursionError):
        return ""
    if isinstance(value, list):
        return format_items([v if isinstance(v, str) else format_json(v) for v in value]) or "[]"
    return value if isinstance(value, str) and value else format_json(value)  # "" is an answer


def format_items(items: Sequence[str]) -> str:
    """Return `items` separated by commas, or as a JSON array if one of them has a comma itself."""
    return format_json(items) if any("," in item for item in items) else ", ".join(items)


def score_json(answer: str, target: str) -> float:
    """Return 1 if both texts hold equal JSON values, whatever the spacing and key order."""
    value = parse_json(answer)
    return float(value is not INVALID and are_equal_values(value, parse_json(target)))


def score_json_fields(answer: str, target: str) -> float:
    """Return the share of fields that are equal, among those of either text.

    Nested objects count by their leaves, and an array is one field.
    """
    value = parse_json(answer)
    if value is INVALID:
        return 0.0
    expected = parse_json(target)
    paths = _flatten_fields(value).keys() | _flatten_fields(expected).keys()
    return 1 - len(list_field_errors(value, expected)) / max(len(paths), 1)


def explain_json_difference(answer: str, target: str) -> str:
    """Return feedback that names the wrong, missing and unexpected fields."""
    value = parse_json(answer)
    if value is INVALID:
        return "The answer is not valid JSON."
    return join_errors(list_field_errors(value, parse_json(target)))


def list_field_errors(actual: Any, expected: Any) -> list[str]:
    """Return one sentence for each field in which the parsed values differ."""
    actual_fields = _flatten_fields(actual)
    expected_fields = _flatten_fields(expected)
    errors = []
    for path in expected_fields | actual_fields:
        name = ".".join(path) or "The value"
        actual_text = clip_text(format_json(actual_fields.get(path)), MAX_VALUE_BYTES)
        expected_text = clip_text(format_json(expected_fields.get(path)), MAX_VALUE_BYTES)
        if path not in actual_fields:
            errors.append(f"{name} is missing; expected {expected_text}.")
        elif path not in expected_fields:
            errors.append(f"{name} is unexpected.")
        elif not are_equal_values(actual_fields[path], expected_fields[path]):
            errors.append(f"{name} is {actual_text}; expected {expected_text}.")
    return errors


def join_errors(errors: list[str]) -> str:
    """Return the first `MAX_REPORTED_FIELDS` errors and the count of the others."""
    omitted_count = len(errors) - MAX_REPORTED_FIELDS
    summary = [f"{omitted_count} more errors."] if omitted_count > 0 else []
    return " ".join([*errors[:MAX_REPORTED_FIELDS], *summary])


def are_equal_values(first: Any, second: Any) -> bool:
    """Compare parsed values: 1.0 equals 1, but neither "1" nor true."""
    pending = [(first, second)]
    while pending:
        first, second = pending.pop()
        if type(first) is not type(second):
            return False
        if isinstance(first, dict) and first.keys() == second.keys():
            pending += [(first[key], second[key]) for key in first]
        elif isinstance(first, list) and len(first) == len(second):
            pending += zip(first, second, strict=True)
        elif isinstance(first, dict | list) or first != second:
            return False
    return True


def format_json(value: Any) -> str:
    """Serialise a value that `parse_json` returned."""

    def convert_decimal(number: Decimal) -> int | float:
        # Through text, because int(Decimal) has no limit on digits and takes quadratic time.
        return int(str(number)) if number.as_tuple().exponent == 0 else float(number)

    try:
        return json.dumps(value, ensure_ascii=False, default=convert_decimal)
    except (ValueError, RecursionError):  # too many digits, or too deep
        return "..."


def _flatten_fields(value: Any) -> dict[tuple[str, ...], Any]:
    fields = {}
    pending: list[tuple[tuple[str, ...], Any]] = [((), value)]
    while pending:
        path, value = pending.pop()
        if isinstance(value, dict) and (value or not path):
            pending += [((*path, key), item) for key, item in reversed(value.items())]
        else:
            fields[path] = value
    return fields


def _find_candidates(reply: str, fenced_texts: list[str]) -> Iterator[_Candidate]:
    decoder = json.JSONDecoder(parse_int=str)
    previous_end = 0
    index = 0
    for _ in range(MAX_CANDIDATE_COUNT):
        if not (opening := _OPENING.search(reply, index)):
            return
        start = opening.start()
        try:
            index = decoder.raw_decode(reply, start)[1]
            text = reply[start:index]
        except (ValueError, RecursionError):
            if not _JSON_PREFIX.match(reply, start):  # prose, such as {name} or [sic]
                index = start + 1
                continue
            index = _find_structure_end(reply, start)
            text = ""
        before = reply[previous_end:start]
        source = reply[start:index].strip()
        is_fenced = any(block.startswith(source) for block in fenced_texts)
        opens_line = not reply[:start].rpartition("\n")[2].strip()
        is_standalone = opens_line and not reply[index:].partition("\n")[0].strip()
        is_citation = bool(re.fullmatch(r"\[\d*\]", text)) and not (is_fenced or is_standalone)
        is_final = bool(_FINAL_LABEL.search(before[-80:]))
        previous_end = index
        rank = (not is_citation, is_final, is_fenced, is_standalone, opening[0] == "{")
        yield _Candidate(source, text, rank)


def _find_structure_end(text: str, start: int) -> int:
    """Return the index after the bracket that closes `text[start]`, or the length of `text`."""
    depth = 0
    for token in _STRUCTURE_TOKEN.finditer(text, start):
        depth += (token[0] in ("{", "[")) - (token[0] in ("}", "]"))
        if depth == 0:
            return token.end()
    return len(text)
