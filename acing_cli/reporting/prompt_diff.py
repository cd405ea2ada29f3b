"""The differences between the user's prompt and a candidate."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher, unified_diff
from typing import Any, Literal

from acing_cli.core.text import UNSPACED_SCRIPTS
from acing_cli.storage.result_fields import ResultFields

CONTEXT_LINE_COUNT = 1
MAX_WORD_DIFF_CHARACTERS = 20_000  # matching takes quadratic time
MIN_WORD_SIMILARITY = 0.5  # below it, marks on single words are harder to read than both texts

_TOKEN = re.compile(rf"[{UNSPACED_SCRIPTS}]|[^\s{UNSPACED_SCRIPTS}]+[ \t]*|\s")

type Segment = tuple[Literal["equal", "deleted", "inserted", "omitted"], str]


@dataclass(frozen=True)
class ComponentChange:
    """One component's text in the user's prompt and in the winner, without demonstrations."""

    name: str
    before: str  # empty if the user gave no prompt
    after: str


def get_component_changes(fields: ResultFields) -> list[ComponentChange]:
    """Return an entry for each component of the winner, changed or not."""
    baseline = fields["baseline"]
    after = dict(fields.get("prompt", {}).get("components", ())) or {"": fields["instruction"]}
    before = baseline.get("components") or {next(iter(after)): baseline["instruction"]}
    if baseline["source"] in ("published human instruction", "no instruction"):
        before = {}
    return [ComponentChange(name, before.get(name, ""), text) for name, text in after.items()]


def get_demonstrations(fields: ResultFields) -> list[dict[str, Any]]:
    """Return the winner's demonstrations, each with its `input` and `reply`."""
    return fields.get("prompt", {}).get("demonstrations", [])


def diff_lines(before: str, after: str) -> list[str]:
    """Return the lines of a unified diff, without its file header."""
    lines = unified_diff(before.splitlines(), after.splitlines(), lineterm="", n=CONTEXT_LINE_COUNT)
    return list(lines)[2:]


def diff_words(before: str, after: str) -> list[Segment]:
    """Return the changed lines with their context, as segments that mark the changed words."""
    before_lines = [f"{line}\n" for line in before.splitlines()]
    after_lines = [f"{line}\n" for line in after.splitlines()]
    if before == after and len(before_lines) <= CONTEXT_LINE_COUNT:
        return [("equal", "".join(before_lines))]
    segments: list[Segment] = []
    shown_end = 0

    def omit_lines_before(index: int) -> None:
        if index > shown_end:
            count = index - shown_end
            segments.append(("omitted", f"({count} unchanged line{'s' * (count > 1)})\n"))

    matcher = SequenceMatcher(None, before_lines, after_lines)
    for hunk in matcher.get_grouped_opcodes(CONTEXT_LINE_COUNT):
        omit_lines_before(hunk[0][1])
        for _, start, shown_end, after_start, after_end in hunk:
            old = "".join(before_lines[start:shown_end])
            segments += _diff_block(old, "".join(after_lines[after_start:after_end]))
    omit_lines_before(len(before_lines))
    return [segment for segment in segments if segment[1]]


def _diff_block(before: str, after: str) -> Iterator[Segment]:
    if before == after:
        yield "equal", before
        return
    if len(before) + len(after) <= MAX_WORD_DIFF_CHARACTERS:
        before_tokens = _TOKEN.findall(before)
        after_tokens = _TOKEN.findall(after)
        matcher = SequenceMatcher(None, before_tokens, after_tokens, autojunk=False)
        if matcher.ratio() >= MIN_WORD_SIMILARITY:
            for tag, start, end, after_start, after_end in matcher.get_opcodes():
                yield "equal" if tag == "equal" else "deleted", "".join(before_tokens[start:end])
                if tag != "equal":
                    yield "inserted", "".join(after_tokens[after_start:after_end])
            return
    yield "deleted", before
    yield "inserted", after
