"""Extraction of a text answer from a reply. Each extractor returns "" if there is no answer."""

import re
from collections.abc import Callable

from acing_cli.scoring.markdown import extract_fenced_answer, find_code_blocks

type Extractor = Callable[[str], str]

_ANSWER_LABEL = re.compile(
    r"\A[\s#]*+(?P<emphasis>\**+)(?:final answer|answer|output)"
    r"(?:(?P=emphasis)[:：]|[:：](?P=emphasis)|[:：](?=.*(?P=emphasis)))\s*+",
    re.IGNORECASE,
)
_WRAPPED_ANSWER = re.compile(
    r"""<answer> (.*?) </answer> (?: [ \t\r]*+ \n .* )?
    | <\|begin_of_box\|> (.*) <\|end_of_box\|>
    | \${0,2} \\boxed\{ (?: \\text\{ ([^{}]*) \} | ([^{}]*) ) \} \${0,2} \.?""",
    re.DOTALL | re.VERBOSE,
)


def extract_whole_reply(reply: str) -> str:
    """Return `reply` without a leading "Answer:" and without a fence around all of it."""
    text = _strip_answer_label(reply)
    blocks = find_code_blocks(text)
    is_fenced = len(blocks) == 1 and not blocks[0].before and not blocks[0].after
    return blocks[0].content.strip() if is_fenced else text


def extract_leading_block(reply: str) -> str:
    """Return the fenced block that opens `reply` if it is the only one, or else all of `reply`."""
    return extract_fenced_answer(_strip_answer_label(reply), allows_lead_in=False)


def extract_body(reply: str) -> str:
    """Return the fenced answer of `reply` without the prose around it, or else all of `reply`."""
    text = _strip_answer_label(reply)
    if text.count("<answer>") <= 1 and (wrapped := _WRAPPED_ANSWER.fullmatch(text)):
        text = wrapped[wrapped.lastindex or 0]
    return _strip_answer_label(extract_fenced_answer(text))


def extract_first_line(reply: str) -> str:
    """Return the first line of the reply's body."""
    text = extract_body(reply)
    if (blocks := find_code_blocks(text)) and not blocks[0].before:
        text = blocks[0].content.strip()
    return text.partition("\n")[0].strip()


def extract_last_line(reply: str) -> str:
    """Return the last line of `reply`, or of the fenced block that ends it."""
    text = reply.strip()
    if (blocks := find_code_blocks(text)) and not blocks[-1].after:
        text = blocks[-1].content.strip()
    return _strip_answer_label(text.rpartition("\n")[2])


def build_pattern_extractor(pattern: str) -> Extractor:
    """Return an extractor of the last match's first group, or of all of it if there is none."""
    compiled = re.compile(pattern, re.DOTALL)

    def extract_last_match(reply: str) -> str:
        matches = list(compiled.finditer(reply))
        return (matches[-1][min(compiled.groups, 1)] or "").strip() if matches else ""

    return extract_last_match


def _strip_answer_label(reply: str) -> str:
    text = reply.strip()
    if not (label := _ANSWER_LABEL.match(text)):
        return text
    is_emphasis_open = label[0].count("*") == len(label["emphasis"])  # **Answer: billing**
    answer = text[label.end() :]
    return answer.replace(label["emphasis"], "", 1) if is_emphasis_open else answer


EXTRACTORS: dict[str, Extractor] = {
    "whole": extract_whole_reply,
    "first_line": extract_first_line,
    "last_line": extract_last_line,
}
