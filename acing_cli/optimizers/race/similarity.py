"""Lexical similarity between examples, and between an edit and examples."""

import re
from collections.abc import Sequence

import numpy as np

from acing_cli.core.text import UNSPACED_SCRIPTS

MAX_TEXT_LENGTH = 4000
STEM_LENGTH = 6  # a prefix stands in for stemming, in any language
_TERM = re.compile(rf"[{UNSPACED_SCRIPTS}]+|[^\W{UNSPACED_SCRIPTS}]+")
_UNSPACED = re.compile(rf"[{UNSPACED_SCRIPTS}]")


def extract_terms(text: str) -> list[str]:
    """Return the distinct word stems of `text`; character bigrams where a script has no spaces."""
    terms = []
    for word in _TERM.findall(text[:MAX_TEXT_LENGTH].casefold()):
        if _UNSPACED.match(word):
            terms += [word[start : start + 2] for start in range(max(len(word) - 1, 1))]
        else:
            terms.append(word[:STEM_LENGTH] if word.isalpha() else word)
    return list(dict.fromkeys(terms))


class TermIndex:
    """Binary TF-IDF vectors of `texts`: a term weighs log(texts / texts that contain it)."""

    def __init__(self, texts: Sequence[str]) -> None:
        from scipy.sparse import csr_array  # a dry run does not need scipy

        self._columns: dict[str, int] = {}
        cells = [
            (row, self._columns.setdefault(term, len(self._columns)))
            for row, text in enumerate(texts)
            for term in extract_terms(text)
        ]
        rows, columns = np.array(cells, dtype=int).reshape(-1, 2).T
        self._text_counts = np.bincount(columns, minlength=len(self._columns))
        self._weights = np.log(len(texts) / self._text_counts)
        self._vectors = csr_array(
            (self._weights[columns], (rows, columns)), shape=(len(texts), len(self._columns))
        )

    def compute_similarities(self) -> np.ndarray:
        """Return the cosine similarities of the texts, (texts, texts), with a zero diagonal.

        Terms that occur in one text, such as identifiers, are left out.
        """
        vectors = self._vectors[:, np.flatnonzero(self._text_counts > 1)]
        products = (vectors @ vectors.T).toarray()
        # The floor keeps two texts that share only a common word from counting as identical.
        norms = np.sqrt(products.diagonal().clip(1))
        similarities = products / norms[:, None] / norms
        np.fill_diagonal(similarities, 0)
        return similarities.round(6)

    def compute_relevances(self, query: str) -> np.ndarray:
        """Return the TF-IDF product of `query` with each text, over the largest; zeros if none."""
        columns = [self._columns[term] for term in extract_terms(query) if term in self._columns]
        query_vector = np.zeros(len(self._columns))
        query_vector[columns] = self._weights[columns]
        products = self._vectors @ query_vector
        return (products / max(products.max(initial=0), 1)).round(6)
