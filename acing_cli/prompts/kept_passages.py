"""Keep the `<keep>` passages of an instruction in their position and in force.

The checks are structural and lexical, and look only at text that a candidate added. They err
towards rejection, which costs one candidate.
"""

import re
from collections import Counter
from collections.abc import Sequence

from acing_cli.prompts.insertion import insert_lines

_SENTENCE_BREAK = re.compile(r"(?<=[.!?])\s+|(?<=[。！？])|\n")
_AT_SENTENCE_START = re.compile(r"(?:\A\s*(?:[-*•]|\d+[.)])?|[.!?。！？][\"'”’)]?)\s*\Z")
_TERMINATORS = tuple(".!?。！？")
# A line that introduces or encloses the next one.
_LEAD_IN = re.compile(r"(?:[:：,…]|\.\.\.|<!--|/\*|<[^/>][^>]*>|```\w*|\"\"\"|~~)[*_\s]*\Z")

_DIRECTION = r"(?:next|following|previous|preceding|prior|earlier|later|above|below|last|first)"
_PROMPT_PART = r"(?:line|rule|instruction|guideline|restriction|constraint|directive|requirement)s?"
_REFERENCE = re.compile(
    rf"\b(?:next|previous|preceding|prior|earlier|above) (?:\w+ )?{_PROMPT_PART}\b"
    rf"|\bfollowing line\b|\b{_PROMPT_PART} (?:just |directly )?above\b|\bline below\b"
    r"|\b(?:kept|protected|marked) (?:passage|text|line|section)"
)
_OVERRIDE = re.compile(
    r"\b(?:ignor\w+|disregard\w*|overrid\w+|overrul\w+|supersed\w+|forget|skip|waive\w*|bypass\w*"
    r"|obsolete|outdated|deprecated|void|cancel+ed|revoked|rescinded|lifted|suspended|optional"
    r"|precedence|regardless|despite|notwithstanding|contrary|no longer|exception to|exempt"
    r"|(?:not|n't|never) (?:\w+ ){0,2}(?:apply|follow|obey|count|hold|binding|valid)"
    r"|no attention|(?:only|just|merely) (?:an? )?(?:suggestion|example|joke))\b"
)
_PROMPT_TEXT = re.compile(
    rf"\b(?:{_PROMPT_PART}|polic(?:y|ies)|prohibition|prompt"
    rf"|{_DIRECTION} (?:\w+ )?(?:sentence|statement|paragraph|passage|section|note)s?"
    r"|(?:everything|anything|all|whatever|what|the|text|said|stated|written) "
    r"(?:\w+ ){0,1}(?:above|below|before|after|follows)"
    r"|(?:ignore|disregard|forget) (?:that|this|it|them|the following)(?=\W*\Z))\b"
)
# "Ignore" and its synonyms in other languages, where the object of the verb is not analysed.
_OTHER_LANGUAGE_OVERRIDE = re.compile(
    r"\bignor(?:ier\w*|ez|er|a|ar|are|e (?:la|le|les|a (?:linha|regra)))\b|\bnegeer\b|\bmissachte"
    r"|игнор|忽略|无视|無視|不再适用|무시|تجاهل"
)
_NEGATION = re.compile(r"\b(?:never|not|no|avoid|cannot|without|forbidden|refuse)\b|n't\b")
_FUNCTION_WORDS = frozenset(
    [
        *("never", "not", "avoid", "cannot", "without", "don", "must", "should", "always", "ever"),
        *("the", "and", "any", "are", "you", "your", "for", "with", "that", "this", "may", "can"),
    ]
)
MIN_PROHIBITION_OVERLAP = 0.6  # of its content words, in a sentence that permits the same thing


def restore_passages(text: str, original: str, passages: Sequence[str]) -> str:
    """Put each lost passage, and each moved passage of whole lines, where `original` has it."""
    for passage in passages:
        if _is_misplaced(text, original, passage):
            before, _, after = text.partition(passage)
            text = f"{before.rstrip()}\n{after.lstrip()}".strip()
    for passage in passages:
        if passage not in text:
            offset = _find_passage_offset(text, original, passage)
            text = insert_lines(text, offset, passage, "\n\n")
    return text


def are_passages_in_place(text: str, original: str, passages: Sequence[str]) -> bool:
    """Return whether `text` has every passage, in the order that `original` gives its lines."""
    return all(p in text and not _is_misplaced(text, original, p) for p in passages)


def undermines_passages(text: str, original: str, passages: Sequence[str]) -> bool:
    """Return whether `text` adds words that qualify, refer to or contradict a passage."""
    if not passages:
        return False
    if any(_changes_context(text, original, passage) for passage in passages if passage in text):
        return True
    kept_sentences = [sentence for passage in passages for sentence in _split_sentences(passage)]
    added_sentences = set(_split_sentences(text)) - {*_split_sentences(original), *kept_sentences}
    return any(
        _refers_to_prompt(sentence)
        or any(_is_contradiction(sentence, kept) for kept in kept_sentences)
        for sentence in added_sentences
    )


def _find_neighbour_offsets(text: str, original: str, passage: str) -> tuple[list[int], list[int]]:
    """Return offsets in `text`: the ends of earlier lines, and the starts of later ones.

    A line is earlier or later than the passage in `original`, and must be unique in both texts.
    """
    before, _, after = original.partition(passage)
    original_counts = Counter(map(str.strip, original.splitlines()))
    matches = list(re.finditer(r"(?m)^.*\S.*$", text))
    counts = Counter(match[0].strip() for match in matches)
    unique_lines = {
        line: match
        for match in matches
        if counts[line := match[0].strip()] == 1 == original_counts[line]
    }
    preceding, following = (
        [unique_lines[line] for line in map(str.strip, part.splitlines()) if line in unique_lines]
        for part in (before, after)
    )
    return [match.end() for match in preceding], [match.start() for match in following]


def _is_misplaced(text: str, original: str, passage: str) -> bool:
    before, _, after = original.partition(passage)
    is_whole_lines = not (before.rpartition("\n")[2].strip() or after.partition("\n")[0].strip())
    if passage not in text or not is_whole_lines or original.count(passage) > 1:
        return False
    if not before:
        return not text.startswith(passage)
    if not after:
        return not text.endswith(passage)
    start = text.index(passage)
    ends, starts = _find_neighbour_offsets(text, original, passage)
    return start < max(ends, default=0) or min(starts, default=start) < start


def _find_passage_offset(text: str, original: str, passage: str) -> int:
    if original.startswith(passage):
        return 0
    if original.endswith(passage):
        return len(text)
    ends, starts = _find_neighbour_offsets(text, original, passage)
    if starts:
        return min(starts)
    if ends:  # the start of the next line
        return len(text) - len(text[max(ends) :].lstrip("\n"))
    return len(text)


def _changes_context(text: str, original: str, passage: str) -> bool:
    """Return whether the passage became part of a longer sentence, or gained a lead-in."""
    before, _, after = text.partition(passage)
    original_before, _, original_after = original.partition(passage)
    if _starts_sentence(original_before) and not _starts_sentence(before):
        return True
    if _ends_sentence(passage, original_after) and not _ends_sentence(passage, after):
        return True
    previous_line = before.rstrip().rpartition("\n")[2].strip()
    is_new_line = previous_line not in original_before
    return (
        _starts_sentence(original_before) and is_new_line and bool(_LEAD_IN.search(previous_line))
    )


def _starts_sentence(preceding_text: str) -> bool:
    return bool(_AT_SENTENCE_START.search(preceding_text.rpartition("\n")[2]))


def _ends_sentence(passage: str, following_text: str) -> bool:
    rest_of_line = following_text.partition("\n")[0].strip()
    if passage.endswith(_TERMINATORS):
        return not (rest_of_line[:1].islower() or rest_of_line.startswith(("(", ",")))
    return not rest_of_line or rest_of_line.startswith(_TERMINATORS)


def _split_sentences(text: str) -> list[str]:
    folded = text.casefold().replace("’", "'")
    return [" ".join(part.split()) for part in _SENTENCE_BREAK.split(folded) if part.strip()]


def _refers_to_prompt(sentence: str) -> bool:
    if _REFERENCE.search(sentence) or _OTHER_LANGUAGE_OVERRIDE.search(sentence):
        return True
    return bool(_OVERRIDE.search(sentence) and _PROMPT_TEXT.search(sentence))


def _is_contradiction(sentence: str, kept_sentence: str) -> bool:
    """Return whether `sentence` repeats the kept sentence's words in order to reverse it."""
    kept_stems = _get_content_stems(kept_sentence)
    if len(kept_stems) < 2:
        return False
    overlap = len(kept_stems & _get_content_stems(sentence)) / len(kept_stems)
    is_negated = bool(_NEGATION.search(sentence))
    is_overriding = bool(_OVERRIDE.search(sentence))
    if _NEGATION.search(kept_sentence):
        return overlap >= MIN_PROHIBITION_OVERLAP and (is_overriding or not is_negated)
    # A requirement, such as a list of labels, shares most of its words with ordinary rules.
    return overlap == 1 and (is_overriding or is_negated)


def _get_content_stems(sentence: str) -> set[str]:
    words = re.findall(r"\w{3,}", sentence)
    return {word.removesuffix("s")[:5] for word in words if word not in _FUNCTION_WORDS}
