"""Find rows that are nearly the same, and so are not independent evidence.

There are two levels. `canonicalize_input` looks at one row alone, so splits can be based on it.
`find_clusters` also compares rows with each other, and finds typos and small additions.
"""

import re
import unicodedata
import zlib
from collections import Counter
from collections.abc import Sequence

import numpy as np

from acing_cli.core.hashing import derive_rng
from acing_cli.core.text import UNSPACED_SCRIPTS

# Brackets, operators and other symbols stay: in code or mathematics they are the content.
_PUNCTUATION_TO_SPACE = bytes.maketrans(b'.,;:!?"', b" " * 7)  # faster than str.translate
_OTHER_PUNCTUATION = re.compile(
    "[¡¿«»“”„…–—。、「」『』।؟،\u2600-\u27bf\ufe0f\U0001f300-\U0001faff]"  # with emoji
)
_ZERO_WIDTH_OR_APOSTROPHE = re.compile("[’‘\u200b-\u200f\ufeff]")
_GREETINGS = frozenset(["hi", "hello", "hey", "re", "fw", "fwd", "please", "pls"])
_CLOSINGS = frozenset(["thanks", "thx", "cheers", "regards", "please", "pls"])
_WORD = re.compile(rf"[{UNSPACED_SCRIPTS}]{{1,2}}|[^\W{UNSPACED_SCRIPTS}]+")

MIN_SIMILARITY = 0.7  # Jaccard index
MIN_COMMON_WORD_ROWS = 20
MIN_COMMON_WORD_FRACTION = 0.05
# A pair with Jaccard index 0.7 shares a band with probability 1 - (1 - 0.7^3)^16 > 0.998.
BAND_COUNT = 16
HASHES_PER_BAND = 3


def canonicalize_input(text: str) -> str:
    """Remove case, width, spacing, sentence punctuation, emoji, greetings and closings."""
    folded = text.casefold()
    stripped = folded
    if not text.isascii():
        stripped = _ZERO_WIDTH_OR_APOSTROPHE.sub("", unicodedata.normalize("NFKC", folded))
        stripped = _OTHER_PUNCTUATION.sub(" ", stripped)
    words = stripped.encode().translate(_PUNCTUATION_TO_SPACE, b"'").decode().split()
    if not any(word[0].isalnum() for word in words):  # the punctuation is the content
        return " ".join(folded.split())
    while len(words) > 1 and words[0] in _GREETINGS:
        del words[0]
    while len(words) > 2 and (words[-1] in _CLOSINGS or words[-2:] == ["thank", "you"]):
        del words[-1 if words[-1] in _CLOSINGS else -2 :]
    return " ".join(words)


def find_clusters(canonical_inputs: Sequence[str], answers: Sequence[str]) -> list[str]:
    """Return the canonical input that represents each row's cluster.

    Two rows are linked if their canonical inputs are equal, or if they have the same answer and
    both their word sets and their sets of uncommon words reach `MIN_SIMILARITY`. The second
    condition keeps apart rows that share only a template. Clusters are the connected components.
    Candidate pairs come from MinHash with banding (Broder, 1997), so the time is linear.
    The result does not depend on the order of the rows.
    """
    rows = sorted(set(zip(canonical_inputs, answers, strict=True)))
    word_sets = [frozenset(_WORD.findall(text)) for text, _ in rows]
    row_counts = Counter(word for words in word_sets for word in words)
    max_row_count = max(MIN_COMMON_WORD_ROWS, MIN_COMMON_WORD_FRACTION * len(rows))
    common_words = {word for word, count in row_counts.items() if count > max_row_count}
    uncommon_sets = [words - common_words for words in word_sets]
    parents = {text: text for text, _ in rows}

    def find_root(text: str) -> str:
        while parents[text] != text:
            parents[text] = parents[parents[text]]
            text = parents[text]
        return text

    for first, second in _find_candidate_pairs(uncommon_sets, [answer for _, answer in rows]):
        if all(_is_similar(sets[first], sets[second]) for sets in (uncommon_sets, word_sets)):
            roots = (find_root(rows[first][0]), find_root(rows[second][0]))
            root, child = sorted(roots, key=lambda text: (compute_checksum(text), text))
            parents[child] = root
    return list(map(find_root, canonical_inputs))


def compute_checksum(text: str) -> int:
    """Return a fast 32-bit hash that is the same in every process."""
    return zlib.crc32(text.encode())


def _find_candidate_pairs(
    word_sets: Sequence[frozenset[str]], answers: Sequence[str]
) -> set[tuple[int, int]]:
    """Pair each row with the previous row that has the same answer and the same band."""
    indices = [index for index, words in enumerate(word_sets) if words]
    if not indices:
        return set()
    word_hashes = np.array([compute_checksum(w) for i in indices for w in word_sets[i]], np.uint64)
    starts = np.cumsum([0, *(len(word_sets[index]) for index in indices[:-1])])
    answer_hashes = np.array([compute_checksum(answers[index]) for index in indices], np.uint64)
    # Multiply-shift hashing: an odd multiplier, and arithmetic modulo 2^64.
    shape = (BAND_COUNT, HASHES_PER_BAND)
    multipliers = derive_rng("minhash").integers(2**64, size=shape, dtype=np.uint64) | np.uint64(1)
    row_indices = np.array(indices)
    pairs: set[tuple[int, int]] = set()
    for band in multipliers:
        keys = answer_hashes
        for multiplier in band:
            keys = keys * multiplier + np.minimum.reduceat(word_hashes * multiplier, starts)
        order = keys.argsort(kind="stable")
        is_match = keys[order][1:] == keys[order][:-1]
        ordered_indices = row_indices[order]
        firsts = ordered_indices[:-1][is_match].tolist()
        pairs.update(zip(firsts, ordered_indices[1:][is_match].tolist(), strict=True))
    return pairs


def _is_similar(first: frozenset[str], second: frozenset[str]) -> bool:
    shared_count = len(first & second)
    return shared_count >= MIN_SIMILARITY * (len(first) + len(second) - shared_count)
