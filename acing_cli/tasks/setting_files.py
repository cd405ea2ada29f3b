"""Read the task settings that may be files: texts, the response format and the tools."""

import json
import re
from pathlib import Path
from typing import Any

from acing_cli.core.errors import AcingError
from acing_cli.core.files import read_text
from acing_cli.datasets.tools import normalize_tools

_TEXT_FILE_NAME = re.compile(r"\S{1,200}\.(txt|md)")
_SCHEMA_KEYWORDS = {"properties", "items", "$schema", "$ref", "anyOf", "oneOf", "allOf", "enum"}
_SCHEMA_TYPES = ("object", "array", "string", "number", "integer", "boolean")


def read_text_setting(key: str, text: str | None, path: Path | None) -> str | None:
    """Return the value of `key` or the content of `key`_file; at most one may be set."""
    if path is None:
        if text and _TEXT_FILE_NAME.fullmatch(text):
            raise AcingError(f"{key} is the text itself; for a file, use {key}_file.")
        return text or None
    if text:
        raise AcingError(f"Set {key} or {key}_file, not both.")
    return read_nonempty_text(path, f"{key}_file")


def read_nonempty_text(path: Path, key: str) -> str:
    """Return the content of the file that the setting `key` names."""
    if not (text := read_text(path, key)):
        raise AcingError(f"{key}: {path} is empty.")
    return text


def read_response_format(setting: dict[str, Any] | Path | None) -> dict[str, Any] | None:
    """Return OpenAI's `response_format` for `setting`, which may be a bare JSON Schema."""
    if setting is None:
        return None
    value = _read_json(setting, "task.response_format") if isinstance(setting, Path) else setting
    if not isinstance(value, dict):
        raise AcingError(f"task.response_format: {setting} must hold a JSON object.")
    if not value or value.get("type") in ("text", "json_object") or "json_schema" in value:
        return value or None
    if "schema" in value:  # the inner object, or the Responses API's `text.format`
        named_schema = {key: item for key, item in value.items() if key != "type"}
    elif value.keys() & _SCHEMA_KEYWORDS or value.get("type") in _SCHEMA_TYPES:
        named_schema = {"schema": value}
    else:
        return value  # the grader's error lists the valid forms
    return {"type": "json_schema", "json_schema": {"name": "response"} | named_schema}


def read_tools(path: Path | None) -> list[dict[str, Any]]:
    """Return the tool definitions in `task.tools_file`, in OpenAI's chat format."""
    if path is None:
        return []
    try:
        return normalize_tools(_read_json(path, "task.tools_file"))
    except ValueError as error:
        raise AcingError(f"task.tools_file: {path}: {error}") from None


def _read_json(path: Path, key: str) -> Any:
    try:
        return json.loads(read_nonempty_text(path, key))
    except (ValueError, RecursionError) as error:
        raise AcingError(f"{key}: {path} is not JSON: {error}.") from None
