"""Placeholders: `{name}` or `{{name}}`. Other braces, such as those of JSON, are plain text."""

import re
from collections.abc import Iterator, Mapping

_PLACEHOLDER = re.compile(r"\{\{ *(\w[\w .-]{0,80}?) *\}\}|\{(\w[\w .-]{0,80})\}")


def find_placeholders(text: str) -> Iterator[tuple[str, str]]:
    """Yield (spelling, name) for each placeholder. Like column names, names ignore case."""
    for match in _PLACEHOLDER.finditer(text):
        yield match[0], (match[1] or match[2]).casefold()


def find_placeholder_names(text: str) -> set[str]:
    """Return the names of the placeholders in `text`."""
    return {name for _, name in find_placeholders(text)}


def fill_placeholders(text: str, values: Mapping[str, str]) -> str:
    """Replace the placeholders named in `values`, in one pass, so that values stay unchanged."""
    return _PLACEHOLDER.sub(
        lambda match: values.get((match[1] or match[2]).casefold(), match[0]), text
    )
