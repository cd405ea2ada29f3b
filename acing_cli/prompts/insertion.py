"""Where added text goes in an instruction: at its end, but before an input that closes it."""

import re
from collections.abc import Collection

from acing_cli.prompts.placeholders import find_placeholder_names

MAX_LINES_AFTER_INPUT = 3  # such as a closing tag and "Answer:"
_BLOCK_OPENER = re.compile(r"\s*(?:<[^/>][^>]*>|```\w*|\"\"\"|#+ .*|.{1,40}:)\s*")


def find_insertion_offset(
    text: str, input_names: Collection[str], passages: Collection[str]
) -> int:
    """Return the start of a closing block of `input_names`, or the end; never inside a passage."""
    offset = _find_input_block(text, input_names)
    for passage in sorted(passages, key=text.rfind, reverse=True):
        start = text.rfind(passage)
        if 0 <= start < offset < start + len(passage):
            offset = text.rfind("\n", 0, start) + 1
    return offset


def insert_lines(text: str, offset: int, addition: str, separator: str) -> str:
    """Insert `addition` at `offset`, with `separator` between it and the text on either side."""
    before = text[:offset].rstrip("\n")
    after = text[offset:]
    if after:
        after = max(text[len(before) : offset], separator, key=len) + after
    return (before and before + separator) + addition + after


def _find_input_block(text: str, input_names: Collection[str]) -> int:
    lines = list(re.finditer(r"(?m)^.*\S.*$", text))
    has_input = [not find_placeholder_names(line[0]).isdisjoint(input_names) for line in lines]
    if not any(has_input[-1 - MAX_LINES_AFTER_INPUT :]):
        return len(text)
    first = len(lines) - 1 - has_input[::-1].index(True)
    # The instruction's first line stays first, even if it ends in a colon.
    while first and (
        has_input[first - 1] or (first > 1 and _BLOCK_OPENER.fullmatch(lines[first - 1][0]))
    ):
        first -= 1
    return lines[first].start()
