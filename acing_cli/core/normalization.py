"""Canonical forms of answers and labels.

Only differences that cannot change an answer's meaning are removed: case, character width,
paired quotes and emphasis, and sentence punctuation. Signs, decimals, superscripts, operators and
the brackets of an expression stay.
"""

import re
import string
import unicodedata
from functools import cache

_LOOKALIKES = str.maketrans(
    {"…": "..."}
    | dict.fromkeys("−‐‑–", "-")
    | dict.fromkeys("\u00ad\u200b\u200e\u200f\u2060\ufe0f\ufeff", "")  # invisible characters
    | dict.fromkeys("‘’‚‹›", "'")
    | dict.fromkeys("“”„«»「」『』《》〈〉【】", '"')
)
_VULGAR_FRACTION = re.compile(r"(\d?)([¼-¾⅐-⅞])")
_SUBSCRIPT = re.compile(r"(?<=[a-z)])[₀-₉]+")  # H₂O equals H2O, but 10₂ is not 102

_WRAPPER = re.compile(
    r"""(?<![\w*(=\[{]) (?!(?<=[=<>]\ )['"])  # x = '5' keeps the quotes of its literal
    (?: (\*{1,3}|`{1,3}|'|_) (?=[^\s*_]) ([^\n]{0,300}?[^\s*]) \1
      | (") \s? ([^"\n]{1,1000}?) \s? " ) (?![\w*])""",
    re.VERBOSE,
)
# The other quote can be in the template or on another line. 5" keeps its inch mark.
_UNPAIRED_MARK = re.compile(r"""\A"(?=[^\W\d][^"]*\Z)|(?<=[^\W\d])"(?=\.?\Z)|(?<=\A[a-z])\)\Z""")
_WORDS = r"[^\W\d](?:[^\W\d]|[ '.-]){0,200}+"
_BRACKETED_WORDS = re.compile(rf"(?<!\S)(?:\(({_WORDS})\)|\[({_WORDS})\])(?=[.,;:!?]?(?!\S))")
_OPERATOR_WORD = re.compile(r"\b(?:and|or|not|xor|implies|plus|minus|times)\b")
_NUMERIC_TUPLE = re.compile(r"[(\[{][-\d.,; ]++[)\]}]")
_SPACE_AT_BRACKET = re.compile(
    r"(?<=[(\[{<])\s++|(?<!\s)\s++(?=[)\]}>])|(?<=[)\]}>])\s++(?=[(\[{<])"
)
_SEPARATOR = re.compile(
    r"""\s++ | [、。]
    | (?<![\d)\]]); | ;(?!\s*[-\d(\[])                    # [1, 2; 3, 4] keeps its semicolon
    | (?<!\d),(?!\s*[)\]]) | ,(?!\d|\s*[)\]])             # 1,200 and (1,) keep their commas
    | (?<=[^\W\d_]{2})[-_](?=[^\W\d_])                    # in_progress, but not x-y
    | (?<=[^\W\d_])[-_](?=[^\W\d_]{2})
    | (?:^|(?<=[^\W\d]{2}\s))[-—•]\s(?=[^\W\d]{2})        # a bullet, or a dash between words
    | \A\#{1,6}\s(?=[^\W\d]{2})                           # a Markdown heading
    | (?<=[^\W\d]{2}\s)[!?:](?!\S)                        # French punctuation""",
    re.VERBOSE | re.MULTILINE,
)
_TRAILING_PUNCTUATION = ".!?:।؟"
_ASCII_PUNCTUATION = str.maketrans("", "", string.punctuation)


def fold_width(text: str) -> str:
    """Replace full-width and half-width characters and ligatures by their ordinary forms.

    Unlike NFKC, this keeps superscripts and fractions: 10² must not become 102.
    """
    if text.isascii():
        return text
    return unicodedata.normalize("NFC", text.translate(_get_width_table()))


def fold_characters(text: str) -> str:
    """Fold the width and case of `text`, and replace typographic quotes and hyphens."""
    if text.isascii():
        return text.lower()
    folded = fold_width(text).replace("İ", "I").casefold().translate(_LOOKALIKES)
    folded = _VULGAR_FRACTION.sub(_expand_fraction, folded)
    return _SUBSCRIPT.sub(lambda match: unicodedata.normalize("NFKC", match[0]), folded)


def normalize_answer(text: str) -> str:
    """Return the canonical form of `text`: equal forms are the same answer."""
    folded = fold_characters(text).strip()
    if folded.isalnum():
        return folded
    plain = folded
    for _ in range(3):  # wrappers nest, as in **"billing"**
        plain, wrapper_count = _WRAPPER.subn(lambda match: match[2] or match[4], plain)
        if not wrapper_count:
            break
    plain = _UNPAIRED_MARK.sub("", plain)
    plain = _BRACKETED_WORDS.sub(_remove_brackets, plain)
    plain = _NUMERIC_TUPLE.sub(lambda match: re.sub("([,;]) *", r"\1 ", match[0]), plain)
    plain = _SPACE_AT_BRACKET.sub("", plain)
    words = map(_strip_sentence_punctuation, _SEPARATOR.split(plain))
    return " ".join(filter(None, words)) or folded


def normalize_as_published(text: str) -> str:
    """Apply the papers' normaliser, faults included: 3.14, 3.99 and -3.14 all become 3."""
    for phrase in (" and ", "Sentence 1:", "Sentence 2:"):
        text = text.replace(phrase, " ")
    first_sentence = text.strip().split("\n")[0].split(".")[0]
    return first_sentence.lower().replace("-", " ").translate(_ASCII_PUNCTUATION)


def _expand_fraction(match: re.Match[str]) -> str:
    """½ becomes 1/2, and 1½ becomes 1 1/2."""
    fraction = unicodedata.normalize("NFKC", match[2]).replace("⁄", "/")
    return f"{match[1]} {fraction}".lstrip()


def _remove_brackets(match: re.Match[str]) -> str:
    """Keep brackets that group operands, as in "not (a and b)"."""
    words = match[1] or match[2]
    is_whole_text = len(match.string) - len(match[0]) <= 1  # apart from one punctuation mark
    return match[0] if _OPERATOR_WORD.search(words) and not is_whole_text else words


def _strip_sentence_punctuation(word: str) -> str:
    stem = word.rstrip(_TRAILING_PUNCTUATION)
    if not stem:  # an operator or a path, such as .. or ?
        return word
    if stem[-1].isdigit() and word.endswith("..."):  # a repeating decimal or a sequence
        return word
    is_operand = stem[-1].isdigit() or stem[-1] == ")" or (len(stem) == 1 and stem.isascii())
    if is_operand and word[len(stem) :].startswith("!"):  # a factorial
        return word.rstrip(".?:")
    return stem.lstrip("¡¿")


@cache
def _get_width_table() -> dict[int, str]:
    spaces = [0xA0, *range(0x2000, 0x200B), 0x202F, 0x3000]
    code_points = [*spaces, 0xB5, *range(0xFB00, 0xFE00), *range(0xFE50, 0xFFEF)]
    return {point: unicodedata.normalize("NFKC", chr(point)) for point in code_points}
