"""The `contains` metric: find the phrases that a reply mentions and does not negate."""

import re
from collections.abc import Sequence
from functools import lru_cache

from acing_cli.core.normalization import fold_characters, normalize_answer
from acing_cli.core.text import UNSPACED_SCRIPTS
from acing_cli.scoring.number_parsing import MAGNITUDE

CONTEXT_LENGTH = 80  # characters on each side of a mention that can negate it

_CLAUSE_END = re.compile(
    r"[.,;:!?。、\n—→]| - |而是|\b(?:(?<!anything )but|however|so|thus|therefore|because|since|and"
    r"|which|sondern|aber|mais|sino|pero)\b"
)
_PARENTHESIS = re.compile(r"(?:(?<=not)|(?<=n't)), [^,.]{1,30},")  # "not, in my view, spam"
_ALTERNATIVES = re.compile(r"(?:, [\w-]+){0,5},(?= n?or )")  # "not fraud, malware, or spam"
_NEGATOR = (
    r"\b(?:not(?! only| just| surprisingly)|cannot|never|neither|nor|hardly|(?:is|does|do)nt"
    r"|nicht|kein\w{0,2}|pas|não|niet|geen|не)\b"
    r"|n't\b|\b(?:rather than|instead of|other than|anything but|far from|unlikely|no longer"
    r"|no (?:es|está|means|indications?|reason)|as opposed to|except|free (?:of|from)|wrong to"
    r"|nothing(?! but)|none of(?! the (?:above|other))|(?:i|we) doubt)\b"
)
_PRECEDING_NEGATION = re.compile(
    rf"(?:{_NEGATOR})(?:\W++\w++){{0,6}}\W*\Z"
    r"|\b(?:no|non|without)(?:[ _-](?:signs? of|evidence of|è|an?|any))?[ _-]\W*\Z"
    r"|(?:\b(?:rules? out|eliminate|exclude) |\banti-|(?<!\S)~~)\W*\Z"
    r"|(?:不是|不属于|不算|并非|没有|不|非)(?:一[个封条种篇])?\W*\Z"
)
_FOLLOWING_NEGATION = re.compile(
    r"""["'*)\]]*+(?:
        \ (?:is|are|was|(?:would|can)\ be|seems|ist|est|es)\ (?:also\ |clearly\ )?
            (?:wrong|incorrect|false|falsch|faux|fausse|incorrect[oa]|unlikely|ruled\ out
              |eliminated|excluded
              |not(?!\ only)(?:\ (?:the|it|correct|right|true|valid|applicable)\b|\W*\Z|[.,;])
              |nicht)
      | \ (?:isn't|doesn't\ (?:apply|fit)|does\ not\ (?:apply|fit)|fails)\b
      | -free\b
      | (?:[?:]|\ ?=|\ -)\ ?[*"]*(?:no|false|incorrect|wrong)[*"]*(?:[.,!}\n]|\Z)
      | (?:では|じゃ)(?:ない|ありません|なく) | 是?(?:错误|不对|不正确) | [이가]\ 아[니닙님])""",
    re.VERBOSE,
)
_WORD_CHARACTER = rf"[^\W{UNSPACED_SCRIPTS}]"
_NUMBER_CONTINUATION = rf"[.,/:^-]\d| \d+/\d|(?<!\d{{4}}) \d{{3}}\b|{MAGNITUDE}"
_UNDERSCORE_EMPHASIS = re.compile(r"(?<!\w)_([^\W_]++(?: [^\W_]++){0,5})_(?!\w)")
_WORD_SEPARATOR = r"""[\s,;:.!?、。_"'*`()-]+"""


def is_negated(text: str, start: int, end: int) -> bool:
    """Return whether the clause around `text[start:end]` negates or rejects that span."""
    before = fold_characters(text[max(start - CONTEXT_LENGTH, 0) : start])
    after = fold_characters(text[end : end + CONTEXT_LENGTH])
    clause = _CLAUSE_END.split(_ALTERNATIVES.sub("", _PARENTHESIS.sub(" ", before)))[-1]
    return bool(_PRECEDING_NEGATION.search(clause) or _FOLLOWING_NEGATION.match(after))


def find_first_mention(text: str, phrases: Sequence[str]) -> str | None:
    """Return the first of `phrases` that occurs in `text` as whole words and is not negated.

    Of phrases that start at the same index the longest counts, so "not spam" outranks "spam".
    """
    ordered_phrases, pattern = _compile_phrases(tuple(phrases))
    folded = _UNDERSCORE_EMPHASIS.sub(r"\1", fold_characters(text))
    for match in pattern.finditer(folded):
        if not is_negated(folded, *match.span()):
            return ordered_phrases[(match.lastindex or 1) - 1]
    return None


def score_contains(answer: str, target: str, labels: Sequence[str] = ()) -> float:
    """Return 1 if `answer` affirms `target` before any other of `labels`.

    Without the order, a reply that lists every label would always be correct.
    """
    mention = find_first_mention(answer, (target, *labels))
    return float(mention is not None and normalize_answer(mention) == normalize_answer(target))


@lru_cache(maxsize=1024)
def _compile_phrases(phrases: tuple[str, ...]) -> tuple[list[str], re.Pattern[str]]:
    ordered_phrases = sorted(phrases, key=lambda phrase: -len(normalize_answer(phrase)))
    patterns = (f"({_build_phrase_pattern(phrase)})" for phrase in ordered_phrases)
    return ordered_phrases, re.compile("|".join(patterns))


def _build_phrase_pattern(phrase: str) -> str:
    """Match whole words only: 3 is not found in 3.14, -3 or 3/4, nor C in C++."""
    normalized = normalize_answer(phrase)
    before = "" if re.match(f"[{UNSPACED_SCRIPTS}]", normalized) else rf"(?<!{_WORD_CHARACTER})"
    after = "" if re.search(rf"[{UNSPACED_SCRIPTS}]\Z", normalized) else rf"(?!{_WORD_CHARACTER})"
    if normalized[:1].isdigit():
        before += r"(?<![-^])(?<!\d[.,/:])(?<!\s\.)(?<!^\.)(?!(?<=\d )(?<!\d{4} )\d{3}\b)"
    continuation = _NUMBER_CONTINUATION if normalized[-1:].isdigit() else r"[+#]|-(?:[\s.,]|\Z)"
    after += f"(?!{continuation})"
    words = _WORD_SEPARATOR.join(map(re.escape, normalized.split()))
    as_written = re.escape(fold_characters(phrase).strip())
    return f"{before}(?:{words}|{as_written}){after}"
