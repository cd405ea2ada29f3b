"""The value of a numeric expression. Rational values are exact."""

import math
import re
import threading
import unicodedata
from fractions import Fraction
from functools import lru_cache
from typing import Any

type Number = Fraction | float

MAX_EXPRESSION_LENGTH = 200
MAX_POWER_BITS = 10_000

MAGNITUDES = {
    name: factor
    for factor, names in {
        12: "dozen",
        10**2: "hundred 百",
        10**3: "thousand tausend mil mille тысяч тысячи тыс k K 千 천",
        10**4: "万 萬 만",
        10**5: "lakh lakhs",
        10**6: "million millions millionen millón millones milhões milioni mio млн миллион "
        "миллиона миллионов milhão miljoen mn M",
        10**7: "crore crores",
        10**8: "亿 億 억",
        10**9: (
            "billion billions milliard milliards milliarde milliarden mrd млрд "
            "bilhão bilhões miljard bn B"
        ),
        10**12: "trillion trillions",
    }.items()
    for name in names.split()
}
_MAGNITUDE_WORDS = "|".join(name for name in MAGNITUDES if len(name) > 1)
# A one-letter magnitude must touch its number: "5k" is 5000, but "300 K" is a temperature.
MAGNITUDE = (
    rf"(?:[ -]?(?i:{_MAGNITUDE_WORDS})\b|[kKMB](?![A-Za-z])| ?[百千万萬亿億천만억](?![克米瓦卡]))"
)
LITERAL = (
    r"(?:(?:\d{1,3}+(?:[ _]\d{3}(?![\d/]))++|\d++)(?:[.,']\d++)*+|(?<![\w.])\.\d++)"
    r"(?:[eE][-+]?\d++)?"
)
VULGAR_FRACTION = "[¼-¾⅐-⅞]"
SUPERSCRIPT = "[⁰¹²³⁴-⁹⁻]+"

_LITERAL_FORMATS = [
    re.compile(rf"(?P<integer>{integer})(?:{point}(?P<decimals>\d+))?")
    for integer, point in (
        (r"\d*", r"\."),
        (r"(?!0)\d{1,3}(?:,\d{3})+|\d{1,2}(?:,\d\d)+,\d{3}", r"\."),  # 1,200.5 and 1,00,000
        (r"\d{1,3}(?:[ '_]\d{3})+", "[.,]"),  # 1 200,5
        (r"\d{1,3}(?:\.\d{3})+|\d+", ","),  # 1.200,5 and 2,5
    )
]
_FRACTION = re.compile(
    rf"""(?: (?P<whole>\d+) (?: \ and\ |[ -]|(?=\\)) )?
    (?: (?P<numerator>{LITERAL}) \ ?[/÷]\ ? (?P<denominator>{LITERAL})
      | \\frac \{{ (?P<upper>-?{LITERAL}) \}} \{{ (?P<lower>{LITERAL}) \}} )""",
    re.VERBOSE,
)
_SCALED_TERM = re.compile(rf" ?(.+?)((?:{MAGNITUDE})++|\Z)")
# Ranges, dates, times, ratios, hexadecimal numbers and tuples are not evaluated.
_NOT_ARITHMETIC = re.compile(
    r"\A[\d.,]+ ?- ?[\d.,]+\Z|\d-\d+-\d|\d/\d+/\d|[:~]|\A0x|\A[(\[]-?[\d.]+,[-\d., ]+[)\]]\Z"
)
_LATEX_REPLACEMENTS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (SUPERSCRIPT, lambda match: "^" + unicodedata.normalize("NFKC", match[0])),
        ("−", "-"),
        (r"\^(-?[\d.]+)", r"^{\1}"),
        (r"\^\(([^()]*)\)", r"^{\1}"),
        (r"√([\d.]+|\([^()]*\))", r"\\sqrt{\1}"),
        ("[×·*x]", r"\\times "),
        ("÷", "/"),
        ("π", r"\\pi "),
        (r"(?<=\d),(?=\d{3}(?!\d))", ""),
        (r"(?<=\d),(?=\d)", "."),
    )
]
_UNITS = (
    "zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|thirteen|fourteen|fifteen"
    "|sixteen|seventeen|eighteen|nineteen"
)
_TENS = "twenty|thirty|forty|fifty|sixty|seventy|eighty|ninety"
_NUMBER_WORDS = re.compile(rf"[\s\"']*+(?:({_TENS})[ -]?)?({_UNITS})?\W*+")
_LATEX_COMMANDS = {"frac", "sqrt", "times", "cdot", "div", "pi"}
_LATEX_LOCK = threading.Lock()  # the ANTLR parsers share mutable prediction tables


@lru_cache(maxsize=4096)
def evaluate_expression(expression: str) -> Number | None:
    """Return the value of all of `expression`, or None if it has no single real value."""
    if not 0 < len(expression) <= MAX_EXPRESSION_LENGTH:
        return None
    try:
        if (value := _parse_signed_number(expression)) is not None:
            return value
        return _evaluate_latex(expression)
    except (ArithmeticError, ValueError):
        return None


def parse_number_words(text: str) -> int | None:
    """Return the value of `text` if all of it is an English numeral from zero to ninety-nine."""
    match = _NUMBER_WORDS.fullmatch(text.lower())
    if not match or not any(match.groups()):
        return None
    tens = _TENS.split("|").index(match[1]) + 2 if match[1] else 0
    return 10 * tens + _UNITS.split("|").index(match[2] or "zero")


def _parse_signed_number(text: str) -> Fraction | None:
    """Parse forms such as "-1 1/2", "1.5 million" and "3万5千"."""
    sign = -1 if text.startswith("-") else 1
    total = Fraction(0)
    for term, magnitudes in _SCALED_TERM.findall(text[1:] if text[:1] in "+-" else text):
        if (value := _parse_term(term)) is None:
            return None
        for match in re.findall(MAGNITUDE, magnitudes):
            name = match.strip(" -")
            value *= MAGNITUDES.get(name) or MAGNITUDES[name.lower()]
        # A smaller term is added (1 million 200 thousand), and a larger one is no number.
        if total and value >= total:
            raise ValueError(f"The terms of {text!r} do not decrease.")
        total += value
    return sign * total


def _parse_term(text: str) -> Fraction | None:
    if re.fullmatch(LITERAL, text):
        return _parse_literal(text)
    if match := re.fullmatch(rf"(\d*) ?({VULGAR_FRACTION})", text):
        return int(match[1] or 0) + Fraction(unicodedata.numeric(match[2])).limit_denominator(10)
    if match := _FRACTION.fullmatch(text):
        numerator = match["numerator"] or match["upper"]
        sign = -1 if numerator.startswith("-") else 1
        denominator = _parse_literal(match["denominator"] or match["lower"])
        return int(match["whole"] or 0) + sign * _parse_literal(numerator.lstrip("-")) / denominator
    return None


def _parse_literal(text: str) -> Fraction:
    """Raise ValueError for digits that follow no convention of grouping, such as 1.2.3."""
    mantissa, _, exponent = text.lower().partition("e")
    for literal_format in _LITERAL_FORMATS:
        if match := literal_format.fullmatch(mantissa):
            digits = re.sub(r"\D", "", match["integer"]) + (match["decimals"] or "")
            scale = int(exponent or 0) - len(match["decimals"] or "")
            return Fraction(int(digits) * _compute_power(Fraction(10), Fraction(scale)))
    raise ValueError(f"{text!r} is not a number.")


def _evaluate_latex(expression: str) -> Number | None:
    if _NOT_ARITHMETIC.search(expression):
        return None
    for pattern, replacement in _LATEX_REPLACEMENTS:
        expression = pattern.sub(replacement, expression)
    # The parser evaluates commands such as \binom and \sum eagerly, which can take unbounded time.
    if not set(re.findall(r"[^\W\d_]+", expression)) <= _LATEX_COMMANDS:
        return None
    if re.search(r"\d \d|\d\.\d+\.\d", expression):
        return None
    with _LATEX_LOCK:
        from latex2sympy2_extended import latex2sympy

        try:
            tree = latex2sympy(expression, normalization_config=None)
        except Exception:  # the parser raises plain Exception for a syntax error
            return None
    return _evaluate_tree(tree)


def _evaluate_tree(node: Any) -> Number:
    """Evaluate a SymPy expression. SymPy's own evaluation has no limit on 9^9^9."""
    if node.is_Rational or node.is_Float:
        return Fraction(str(node))
    if node.is_NumberSymbol:
        return float(node)
    operands = [_evaluate_tree(argument) for argument in node.args]
    if node.is_Add:
        return sum(operands, Fraction(0))
    if node.is_Mul:
        return math.prod(operands, start=Fraction(1))
    if node.is_Pow:
        return _compute_power(*operands)
    raise ValueError(f"{type(node).__name__} is not an arithmetic operation.")


def _compute_power(base: Number, exponent: Number) -> Number:
    if isinstance(base, Fraction) and isinstance(exponent, Fraction) and exponent.denominator == 1:
        bit_count = max(abs(base.numerator), base.denominator).bit_length()
        if bit_count * abs(exponent) > MAX_POWER_BITS:
            raise OverflowError(f"The power has more than {MAX_POWER_BITS} bits.")
        return base**exponent.numerator
    return math.pow(base, exponent)
