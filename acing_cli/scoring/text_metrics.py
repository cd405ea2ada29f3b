"""Metrics that compare an answer with a target as text. Each returns a score from 0 to 1."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection
from functools import cache
from typing import Any

from acing_cli.core.normalization import fold_width, normalize_answer
from acing_cli.core.text import split_words
from acing_cli.scoring.json_values import format_json, join_errors, parse_json

NO_ITEMS = "none"  # the item that stands for an empty list

_BULLET = re.compile(r"^[ \t]*+(?:[-+*•]|\d++[.)])\s+", re.MULTILINE)
_LIST_HEADING = re.compile(r"\A[^\n,;]*:\**\n\s*+(?=[-+*•] |1[.)] )")
_WRAPPED_LIST = re.compile(r"(?:\[([^\[\]()]+)\]|\{([^{}]+)\}|\*\*([^*]+)\*\*|`([^`]+)`)\.?")
_ITEM_TOKEN = re.compile(
    r"[(\[{]|[)\]}]|(?<![\d,])\d{1,3}(?:,\d{3})++(?=\.\d|[;\n ]|, |\Z)|[,;\n、]|\b(?i:and)\b"
)
_OPENING_BRACKET = re.compile(r"[(\[]")


def score_exact(answer: str, target: str) -> float:
    """Return 1 if the canonical forms are equal.

    Brackets around words may be present on one side only, but `(a)` is not `[a]`.
    """
    answer_brackets = _OPENING_BRACKET.findall(fold_width(answer))
    target_brackets = _OPENING_BRACKET.findall(fold_width(target))
    if answer_brackets and target_brackets and answer_brackets != target_brackets:
        return 0.0
    return float(normalize_answer(answer) == normalize_answer(target))


def score_token_f1(answer: str, target: str) -> float:
    """Return the F1 score of the words of the canonical forms."""
    return compute_token_f1(normalize_answer(answer), normalize_answer(target))


def compute_token_f1(answer: str, target: str) -> float:
    """Return 2 |A ∩ T| / (|A| + |T|) for the multisets of the words as they are written."""
    answer_words = Counter(split_words(answer))
    target_words = Counter(split_words(target))
    shared_count = (answer_words & target_words).total()
    return 2 * shared_count / (answer_words.total() + target_words.total()) if shared_count else 0.0


def score_word_set(answer: str, target: str) -> float:
    """Return 1 if the canonical forms have the same words."""
    return compare_word_sets(normalize_answer(answer), normalize_answer(target))


def compare_word_sets(answer: str, target: str) -> float:
    """Return 1 if the texts have the same words as they are written, apart from "and"."""
    return float(set(answer.split()) - {"and"} == set(target.split()) - {"and"})


def score_item_set(answer: str, target: str) -> float:
    """Return 1 if the lists have the same items."""
    answer_items, target_items = _split_lists(answer, target)
    return float(answer_items == target_items)


def explain_item_difference(answer: str, target: str) -> str:
    """Return feedback that names the missing and the unexpected items."""
    answer_items, target_items = _split_lists(answer, target)
    errors = [f"{item!r} is missing." for item in sorted(target_items - answer_items)]
    errors += [f"{item[:80]!r} is unexpected." for item in sorted(answer_items - target_items)]
    return join_errors(errors)


def split_items(text: str) -> set[str]:
    """Return the canonical items of a JSON array, or of a list in prose."""
    return _split_lists(text, text)[0]


def _split_lists(answer: str, target: str) -> tuple[set[str], set[str]]:
    """Return the canonical items of each list.

    If both lists delimit their items, an item is kept whole, so "Smith, John" is one item.
    Otherwise commas and "and" also separate items.
    """
    lists = [_split_delimited_items(text) for text in (answer, target)]
    if not all(is_delimited for _, is_delimited in lists):
        lists = [([part for i in items for part in _split_prose(i)], False) for items, _ in lists]
    answer_items, target_items = (set(map(normalize_answer, items)) - {""} for items, _ in lists)
    return answer_items, target_items


def _split_delimited_items(text: str) -> tuple[list[str], bool]:
    """Return the items, and whether JSON, quotes, semicolons or line breaks delimit them."""
    for json_text in (text, f"[{text}]" if text.startswith('"') and '",' in text else ""):
        if isinstance(values := parse_json(json_text), list):
            items = [item if isinstance(item, str) else format_json(item) for item in values]
            return items or [NO_ITEMS], True
    text = _BULLET.sub("", _LIST_HEADING.sub("", fold_width(text).strip()))
    if wrapped := _WRAPPED_LIST.fullmatch(text):
        text = wrapped[wrapped.lastindex or 0]
    items = _split_prose(text, separators=(";", "\n"))
    return [item.strip().removeprefix("and ") for item in items], len(items) > 1


def _split_prose(text: str, separators: Collection[str] = (",", "、", "and")) -> list[str]:
    """Split `text` at `separators`, except inside brackets or a number."""
    items = []
    start = 0
    depth = 0
    for token in _ITEM_TOKEN.finditer(text):
        depth = max(depth + (token[0] in "([{") - (token[0] in ")]}"), 0)
        if token[0].lower() in separators and not depth:
            items.append(text[start : token.start()])
            start = token.end()
    return list(filter(str.strip, (*items, text[start:])))


def score_rouge(variant: str, answer: str, target: str) -> float:
    """Return the F-measure of Google's `rouge_score`, with Porter stemming."""
    return _get_rouge_scorer(variant).score(target, answer)[variant].fmeasure


@cache
def _get_rouge_scorer(variant: str) -> Any:
    from rouge_score.rouge_scorer import RougeScorer

    return RougeScorer([variant], tokenizer=_RougeTokenizer())


class _RougeTokenizer:
    """The library's tokens for ASCII words. Its own tokenizer deletes every other script."""

    def __init__(self) -> None:
        from rouge_score.tokenizers import DefaultTokenizer

        self._english = DefaultTokenizer(use_stemmer=True)

    def tokenize(self, text: str) -> list[str]:
        letters = "".join(c if unicodedata.category(c)[0] in "LMN" else " " for c in text.lower())
        return [
            token
            for word in split_words(letters)
            for token in (self._english.tokenize(word) if word.isascii() else [word])
        ]
