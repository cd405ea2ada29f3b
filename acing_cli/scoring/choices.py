"""The `choice` metric: find the letter of the chosen option in a reply."""

import re

from acing_cli.core.normalization import fold_width
from acing_cli.scoring.markdown import extract_fenced_answer
from acing_cli.scoring.markers import find_marked_answers
from acing_cli.scoring.mentions import is_negated

DEFAULT_LAST_LETTER = "J"
MAX_MENTION_COUNT = 500  # an unmarked reply that names letters more often chooses none

_MARKUP = re.compile(r"\\(?:text|math)(?:bf|rm)?\b|[*`$]|\\[()]")
_ONLY_LETTER = re.compile(r"[\W_]*+([A-Za-z])[\W_]*+")
# "A" and "I" are also English words, but not before one of these.
_WORDS_AFTER_LETTER = "because|since|as|is|ist|or|and|but|fits|seems|given|based|due|with|for|in"
_CAPITAL = (
    r"(?<![A-Za-z\d°-])(?<![A-Za-z]['’])(?<![Vv]itamin )"
    rf"([B-HJ-Z]|[AI](?! (?!(?:{_WORDS_AFTER_LETTER})\b)[a-z]|['’][a-z]))"
    r"(?![A-Za-z\d#]|\+\+|-[A-Za-z]|\.[A-Za-z]\.)"
)
_OPTION_NOUN = r"(?i:option|choice|letter|opción|opção|opzione|вариант|选项)"
_MARKED_LETTER = re.compile(
    rf"""[\s"'(\[{{]*+(?i:the |la |l'|die )?(?:{_OPTION_NOUN} ?[(\[]?)?"""
    rf"(?:{_CAPITAL}|([a-z])(?=[)\]]|[^\w\n]*+(?:\n|\Z)))"
)
_OPENING_LETTER = re.compile(
    rf"\W*+(?:{_OPTION_NOUN} \(?)?([A-Za-z])(?=[)\].:,]\s|\s*\n| [-–—] | is (?:the|correct|right)"
    r"| because )"
)
_OPTION_LETTER = re.compile(rf"(?:\(|{_OPTION_NOUN} ?)([A-Z])(?![A-Za-z\d])")
_ANY_LETTER = re.compile(rf"(?!(?<![^\s])(?<![^.!?\n] )A [A-Z\d]){_CAPITAL}")  # not "A 5 kg mass"
_ALTERNATIVE = re.compile(
    r"[)\]]?(?:,? (?:or|oder|ou)(?: maybe| perhaps| possibly)? [(\[]?[A-Z](?![\w'’])"
    r"|(?:,? (?:and|und|o) | ?[/&+或和、] ?|[,;] )[(\[]?[A-Z](?=[)\].,]|\s*\Z|\n| are))"
)
_PRECEDING_ALTERNATIVE = re.compile(r"\b[A-Z]\)? (?:or|and) \(?\Z")
_OPTION_TEXT = re.compile(r": (?:no|false)\W*\Z", re.IGNORECASE)  # "B: No" quotes option B
_OPTION_LINE = re.compile(r"^[^\w\n]*+([A-Za-z])[).:] ", re.MULTILINE)
_CONCLUSION = re.compile(
    r"\b(?:so|thus|therefore|hence|leaves|choose|pick|select|go with|correct|right|best)\b", re.I
)
_SENTENCE_END = re.compile(r"[.!?。]\s|\n")


def extract_choice(reply: str, last_letter: str = DEFAULT_LAST_LETTER) -> str:
    """Return the chosen letter in upper case, or "" if the reply chooses none or several.

    In order of precedence: the last marked answer, a fenced letter, a letter that opens the reply,
    and the only letter up to `last_letter` that is not rejected or that ends the argument.
    """
    text = _MARKUP.sub("", fold_width(reply)).strip()
    if letter := parse_letter(text):
        return letter
    for marked in find_marked_answers(text):
        match = _MARKED_LETTER.match(marked.text)
        if match and not _is_rejected(match):
            return _get_single_letter(match)
    if letter := parse_letter(extract_fenced_answer(reply)):
        return letter
    lists_options = len(set(_OPTION_LINE.findall(text))) > 1
    match = _OPENING_LETTER.match(text)
    if match and not lists_options and not _is_rejected(match):
        return _get_single_letter(match)
    for pattern in (_OPTION_LETTER, _ANY_LETTER):
        mentions = list(pattern.finditer(text))
        if len(mentions) > MAX_MENTION_COUNT:
            break
        matches = [
            match
            for match in mentions
            if match[1] <= last_letter and not (_is_rejected(match) or _is_alternative(match))
        ]
        if len({match[1] for match in matches}) > 1:
            matches = [match for match in matches if _is_in_conclusion(match)]
        if len({match[1] for match in matches}) == 1:
            return _get_single_letter(matches[-1])
    return ""


def parse_letter(text: str) -> str:
    """Return the letter in upper case if `text` is one letter, such as "(b)", or else ""."""
    match = _ONLY_LETTER.fullmatch(text)
    return match[1].upper() if match else ""


def score_choice(answer: str, target: str) -> float:
    """Return 1 if `answer` chooses the letter that `target` is."""
    letter = parse_letter(target)
    return float(bool(letter) and extract_choice(answer, last_letter="Z") == letter)


def _get_single_letter(match: re.Match[str]) -> str:
    has_alternative = _ALTERNATIVE.match(match.string, match.end())
    return "" if has_alternative else match[match.lastindex or 0].upper()


def _is_alternative(match: re.Match[str]) -> bool:
    """Return whether the letter is the second of a pair, as in "between A and B"."""
    start = match.start(1)
    return bool(_PRECEDING_ALTERNATIVE.search(match.string, max(start - 10, 0), start))


def _is_rejected(match: re.Match[str]) -> bool:
    if match.start() == 0 and _OPTION_TEXT.match(match.string, match.end()):
        return False
    return is_negated(match.string, *match.span(match.lastindex or 0))


def _is_in_conclusion(match: re.Match[str]) -> bool:
    before = _SENTENCE_END.split(match.string[max(match.start() - 200, 0) : match.start()])[-1]
    after = _SENTENCE_END.split(match.string[match.end() : match.end() + 200])[0]
    return bool(_CONCLUSION.search(f"{before} {after}"))
