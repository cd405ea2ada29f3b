"""Fenced code blocks in a model's reply, found by a CommonMark parser."""

import re
from dataclasses import dataclass, field
from functools import cache
from typing import Any

MAX_LEAD_IN_LENGTH = 200

# Models also write two forms that CommonMark does not take as a block: a fence that opens after
# text on the same line, and a fence that closes on the last line of the content.
_INLINE_OPENING = re.compile(r"\A([^`\n]*:)[ \t]*(?=```[\w+-]*[ \t]*\n)")
_INLINE_CLOSING = re.compile(r"(?<=[^`\s])(?=```[ \t]*(?:\n\n[^`]*)?\Z)")
_LEAD_IN_CUE = re.compile(
    r"[:：]\**\Z|\b(?:here(?:'s| is| are| it is| you go)|below|following|follows)\b"
    r"|\A(?:sure|certainly|of course)[.!]\Z",
    re.IGNORECASE,
)


@dataclass(frozen=True, slots=True)
class CodeBlock:
    """A fenced block, which is `lines[start:end]` of a text."""

    content: str
    language: str
    lines: list[str] = field(repr=False)
    start: int
    end: int

    @property
    def before(self) -> str:
        """All the text before the block."""
        return "\n".join(self.lines[: self.start]).strip()

    @property
    def after(self) -> str:
        """All the text after the block."""
        return "\n".join(self.lines[self.end :]).strip()


def find_code_blocks(text: str) -> list[CodeBlock]:
    """Return the fenced blocks of `text` in order. An unclosed block extends to the end."""
    if "```" not in text and "~~~" not in text:
        return []
    text = _INLINE_OPENING.sub("\\1\n", re.sub(r"\r\n?", "\n", text))
    if "\n" in text and text.count("```") == 2:
        text = _INLINE_CLOSING.sub("\n", text)
    lines = text.split("\n")
    return [
        CodeBlock(token.content.removesuffix("\n"), token.info.strip(), lines, *token.map)
        for token in _get_parser().parse(text)
        if token.type == "fence"
    ]


def extract_fenced_answer(text: str, *, allows_lead_in: bool = True) -> str:
    """Return the content of the only fenced block if that is the answer, or else all of `text`.

    The block is the answer if it opens the text or, with `allows_lead_in`, if it follows one
    short sentence such as "Here is the label:". Remarks after the block are dropped.
    """
    blocks = find_code_blocks(text)
    if len(blocks) == 1:
        lead_in = blocks[0].before
        if not lead_in or (allows_lead_in and _is_lead_in(lead_in)):
            return blocks[0].content.strip()
    return text.strip()


def _is_lead_in(text: str) -> bool:
    if "\n" in text or len(text) > MAX_LEAD_IN_LENGTH:
        return False
    return bool(_LEAD_IN_CUE.search(text))


@cache
def _get_parser() -> Any:
    from markdown_it import MarkdownIt

    parser = MarkdownIt("commonmark").disable(["html_block", "inline", "text_join"])
    parser.parse("text\n- item")  # compiles the rule lists before several threads share them
    return parser
