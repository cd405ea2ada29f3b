"""Extraction of the proposed instruction from a chat model's reply."""

import re

from acing_cli.core.text import split_words
from acing_cli.models.stop_rules import LEAD_IN
from acing_cli.scoring.markdown import find_code_blocks
from acing_cli.scoring.reasoning import strip_reasoning

MIN_FENCED_WORDS = 3  # a shorter block within prose is a sample of the output format
_PROSE_LANGUAGES = {"", "text", "txt", "plain", "plaintext", "markdown", "md", "prompt"}
_KIND = r"(?:new|improved|revised|updated|better|corrected|final)"
_NOUN = r"(?:instruction|prompt|version|option)s?"
_LEAD_INS = re.compile(
    rf"""\A (?:sure|certainly|of\ course|okay)\b [^\n]{{0,120}}: [ \t]*\n
    | \A [*\#\ ]* (?:instruction|prompt) \** (?: :\** | \n )
    | ^ [*\#\ ]* {_KIND}\ (?:instruction|prompt) \** (?: :\** | \n )
    | ^ (?:\w[\w\ ]{{0,10}}[!,.]\ )? (?:here(?:'s|’s|\ is|\ are)|below\ is)
        [^\n:.]{{0,60}} \b{_NOUN}\b [^\n:.]{{0,80}} :""",
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)
_REMARK = re.compile(
    rf"\n\n(?:---\s*)?\W{{0,2}}(?:(?:this|these) (?:{_KIND} )?(?:{_NOUN}|changes?|revision) "
    r"(?:ensure|clarifie|clarify|make|help|addresse?|improve|provide|guide|emphasize|should)s?\b"
    r"|let me know|word count).*",
    re.IGNORECASE | re.DOTALL,
)
_BLOCK = re.compile(r"\A(?:```.*\n```|[\"“][^\"“”]*[\"”])(?=\n\n)", re.DOTALL)


def parse_proposal(reply: str, original: str = "") -> str:
    """Return the instruction in `reply`, without reasoning, wrappers or surrounding remarks.

    Tags, fences and remarks that the user's `original` prompt also has are kept.
    """
    text = strip_reasoning(reply)
    for tag in ("prompt", "instruction"):
        tagged = re.findall(
            rf"<{tag}>((?:(?!<{tag}>).)*?)</{tag}>", text, re.DOTALL | re.IGNORECASE
        )
        if tagged and f"<{tag}>" not in original.lower():
            text = tagged[-1].strip()
    text = _unwrap_code_block(text, original)
    if (remark := _REMARK.search(text)) and remark[0].strip()[:40] not in original:
        text = text[: remark.start()]
    if (lead_in := _LEAD_INS.search(text)) and lead_in[0].strip() not in original:
        text = text[lead_in.end() :].strip()
        if "options" in lead_in[0] and (first := re.match(r"1[.)] (.+)", text)):
            text = first[1]
        elif block := _BLOCK.match(text):
            text = block[0]
    text = re.sub(r"\A<current>|</current>\Z", "", text.strip())
    text = re.sub(r"\A[\"“]([^\"“”]*)[\"”]\Z", r"\1", _unwrap_code_block(text, original)).strip()
    return re.sub(rf"\A{LEAD_IN}:? +(.)", lambda match: match[1].upper(), text)


def _unwrap_code_block(text: str, original: str) -> str:
    """Return the content of the fenced block that holds the proposal, or else `text`.

    A block of code or data, or one that `original` contains, is part of the instruction.
    """
    blocks = find_code_blocks(text)
    if len(blocks) == 1 and not (blocks[0].before or blocks[0].after):
        return blocks[0].content.strip()
    proposals = [
        block.content.strip()
        for block in blocks
        if block.language.lower() in _PROSE_LANGUAGES
        and not block.content.lstrip().startswith(("{", "[", "<"))
        and (not block.before or len(split_words(block.content)) >= MIN_FENCED_WORDS)
    ]
    if not proposals or ("```" in original and any(each in original for each in proposals)):
        return text
    return proposals[-1]
