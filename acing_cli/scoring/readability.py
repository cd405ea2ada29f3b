"""The three readability scores that the ACING paper reports. They apply to English only."""

import re
import warnings


def compute_readability(instruction: str) -> dict[str, float] | None:
    """Return the Flesch, Flesch-Kincaid and Coleman-Liau scores, or None without Latin words."""
    with warnings.catch_warnings():  # readability 0.3.2 has an invalid escape in a word list
        warnings.simplefilter("ignore", SyntaxWarning)
        from readability import ColemanLiauIndex, FleschReadingEase, KincaidGradeLevel
        from readability.langdata import countsyllables_en

    if not (words := re.findall(r"[a-z][a-z']*", instruction.lower())):
        return None
    sentences = re.split(r"[.?!]\s|\n", instruction)
    sentence_count = sum(bool(re.search("[A-Za-z]", sentence)) for sentence in sentences) or 1
    syllable_count = sum(max(countsyllables_en(word), 1) for word in words)  # "the" counts as 0
    letter_count = sum(map(len, words))
    return {
        "flesch": round(FleschReadingEase(syllable_count, len(words), sentence_count), 1),
        "flesch_kincaid": round(KincaidGradeLevel(syllable_count, len(words), sentence_count), 1),
        "coleman_liau": round(ColemanLiauIndex(letter_count, len(words), sentence_count), 1),
    }
