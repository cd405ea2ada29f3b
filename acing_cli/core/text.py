"""Text utilities."""

import re

UNSPACED_SCRIPTS = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, kana and Han write no spaces
_WORD = re.compile(rf"[{UNSPACED_SCRIPTS}]|[^\s{UNSPACED_SCRIPTS}]+")
_TERMINAL_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def count_bytes(text: str) -> int:
    """Return the length of `text` in UTF-8."""
    return len(text.encode())


def clip_text(text: str, max_bytes: int) -> str:
    """Return at most `max_bytes` of UTF-8, ending in an ellipsis if `text` was truncated."""
    if count_bytes(text) <= max_bytes:
        return text
    return text.encode()[: max_bytes - 3].decode(errors="ignore") + "..."


def split_words(text: str) -> list[str]:
    """Split on whitespace. In scripts without spaces, each character is a word."""
    return _WORD.findall(text)


def escape_control_characters(text: str) -> str:
    """Escape terminal control and bidirectional characters, so that `text` prints literally."""
    return _TERMINAL_CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def to_snake_case(class_name: str) -> str:
    """Convert `RandomSearch` to `random_search`."""
    return re.sub(r"(?<!^)(?=[A-Z])", "_", class_name).lower()
