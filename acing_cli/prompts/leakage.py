"""Detect an instruction that quotes a row, or a part of one that could identify it."""

import re
from collections import Counter
from collections.abc import Sequence

from acing_cli.datasets.example import Example

MAX_NGRAM_LENGTH = 5  # consecutive words that do not coincide by chance
MIN_INPUT_NGRAM_LENGTH = 3
MAX_ROWS_WITH_IDENTIFYING_NAME = 2
_PROPER_NAME = re.compile(r"(?<=[\w,:] )[A-Z]\w{2,}")  # a capital within a sentence

Ngram = tuple[str, ...]


class QuoteFinder:
    """Called with an instruction, returns whether it quotes one of `examples`.

    Words that occur in `ignored_text` never count as a quotation.
    """

    def __init__(self, examples: Sequence[Example], ignored_text: str = "") -> None:
        self._ngrams = {ngram for e in examples for ngram in get_identifying_ngrams(e)}
        self._ngrams -= get_ngrams(ignored_text)
        # A name that many rows have, such as the company's, identifies none of them.
        name_counts = Counter(n for e in examples for n in set(_PROPER_NAME.findall(e.input)))
        self._names = {
            n for n, count in name_counts.items() if count <= MAX_ROWS_WITH_IDENTIFYING_NAME
        }
        self._names -= set(_PROPER_NAME.findall(ignored_text))
        # One or two words occur by chance, so such an input counts only with its answer.
        self._short_examples = [
            set(_split_words(f"{example.input} {example.targets[0]}"))
            for example in examples
            if 0 < len(_split_words(example.input)) < MIN_INPUT_NGRAM_LENGTH
        ]

    def __call__(self, instruction: str) -> bool:
        words = set(_split_words(instruction))
        return (
            not self._ngrams.isdisjoint(get_ngrams(instruction))
            or not self._names.isdisjoint(re.findall(r"\w+", instruction))
            or any(example_words <= words for example_words in self._short_examples)
        )


def get_identifying_ngrams(example: Example) -> set[Ngram]:
    """Return the word n-grams whose presence in a text shows that it quotes `example`."""
    min_length_by_text = {example.targets[0]: MAX_NGRAM_LENGTH} | dict.fromkeys(
        [example.input, *example.columns.values()], MIN_INPUT_NGRAM_LENGTH
    )
    ngrams: set[Ngram] = set()
    for text, min_length in min_length_by_text.items():
        words = _split_words(text)
        ngrams |= _build_ngrams(words, max(min(len(words), MAX_NGRAM_LENGTH), min_length))
        ngrams |= {(word,) for word in words if _is_identifier(word)}
    return ngrams


def get_ngrams(text: str) -> set[Ngram]:
    """Return the word n-grams of `text`, of every length up to `MAX_NGRAM_LENGTH`."""
    words = _split_words(text)
    return set().union(*(_build_ngrams(words, n) for n in range(1, MAX_NGRAM_LENGTH + 1)))


def _split_words(text: str) -> list[str]:
    return re.findall(r"\w+(?:[@.\-]\w+)*", text.casefold())


def _build_ngrams(words: list[str], length: int) -> set[Ngram]:
    return {tuple(words[i : i + length]) for i in range(len(words) - length + 1)}


def _is_identifier(word: str) -> bool:
    """Addresses, account numbers, and a whole phrase of a script without spaces."""
    return (len(word) >= 5 and bool(re.search(r"[@\d]", word))) or (
        len(word) >= 6 and bool(re.match("[\u0e00-\u0e7f\u3040-\u9fff]", word))
    )
