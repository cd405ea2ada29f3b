"""The `number` metric: find the numeric answer in a reply, and compare it by value.

A reply is scanned for maximal numeric expressions, so that a part of one (the 2 of 2^10, the 1.5
of 1.5 million) is never taken for the answer.
"""

import math
import re
from fractions import Fraction
from functools import lru_cache

from acing_cli.core.normalization import fold_width
from acing_cli.scoring.markdown import extract_fenced_answer
from acing_cli.scoring.markers import MAX_MARKED_LENGTH, find_marked_answers
from acing_cli.scoring.number_parsing import (
    LITERAL,
    MAGNITUDE,
    SUPERSCRIPT,
    VULGAR_FRACTION,
    Number,
    evaluate_expression,
    parse_number_words,
)

_SIMPLIFICATIONS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"(?<=\d)\*\*(?=\d)", "^"),
        (r"\\(?:text|math)(?:bf|rm|it)? ?\{([^{}]*)\}", r"\1"),
        (r"\\[dtc]frac", r"\\frac"),
        (r"\\frac ?(\d) ?(\d)", r"\\frac{\1}{\2}"),
        (r"\{,\}|٬|(?<=\d) , (?=\d{3}\b)", ","),
        ("٫", "."),
        ("⁄", "/"),
        (r"\^(?:\{\\circ\}|\\circ)", "°"),
        (r"(?:\\[,;: ]|[^\S\n])+", " "),
        (r"([$€£] ?[\d.,]{1,20})m\b", r"\1M"),
        (r"([$€£] ?[\d.,]{1,20})b\b", r"\1B"),
        (r"\b(?:[A-Z]{1,2}\$|(?:USD|EUR|GBP|CHF|INR)(?=\d))", ""),
        (r"\*\*|`|\\?[$€£¥₹]|\\[!()\[\]]|\\left|\\right|\\displaystyle|\\(?=%)", ""),
        (r"(?<!\S)([*_]{1,2})(\S{1,30}?)\1(?![\w*])", r"\2"),  # emphasis
        (r"(?<=[A-Za-z])(?<!\\pi)(?<![^A-Za-z][exyn])(?:\^\{-?\d\}|\^-?\d|⁻?[¹²³])", ""),  # m^2
        (r"[−–]|(?i:(?<!\d )\b(?:minus|negative) )(?=\.?\d)|(?:[负負]|零下|マイナス)(?=\d)", "-"),
        (r"(?<=\d) (?:percent\b|per cent\b|%)", "%"),
        (r"(?<=\d) and a half\b", " 1/2"),
        (r"(?<=\d) (?:times|multiplied by) (?=-?\d)", " * "),
        (r"(?<=\d) ?(?:divided by|\\over) (?=-?\d)", " / "),
        (r"(?<=\d) plus (?=-?\d)", " + "),
        (r"(?<=\d) minus (?=\d)", " + -"),
        (r"(?<=\d) (?:raised )?to the (?:power of |(?=\d+[a-z]{2} power))", "^"),
        (r"(?i)\bsquare root of (?=\d)", "√"),
        (r"(?<=\d) ?pi\b", "π"),
        (r"(?i)\bbetween (-?\d[\d.,]{0,20}) and (?=-?\d)", r"\1 to "),
        (r"(?<=\d), not -?\d++(?:[.,]\d++)*+(?=[.!]?(?:\s|\Z))", ""),
        (r"(?<=\d) ?out of ?\d+", ""),
        (r"(?i)\bfrom \d[\d.,]{0,20} to ", "to "),
    )
]
_BRACES = r"\{(?:[^{}]|\{(?:[^{}]|\{[^{}]{0,80}+\}){0,80}+\}){0,80}+\}"
_PARENTHESES = r"\((?=[^()]{0,80}[-+*/×÷^\\])(?:[\d .+*/×÷·^{}-]|\\[a-z]++){1,80}+\)"
_SYMBOL = (
    rf"(?:{VULGAR_FRACTION}|π|\\pi\b|√(?:{LITERAL}|\([^()]{{1,80}}\))"
    rf"|\\(?:frac|sqrt|binom|overline)(?:\[\d\])?(?:{_BRACES})++)"
)
_OPERAND = rf"(?:{LITERAL}|{_SYMBOL}|{_PARENTHESES})(?:{SUPERSCRIPT})?(?:{MAGNITUDE})*+"
_OPERATOR = r"(?: ?(?:[-+*/×÷·^~]|\\times|\\cdot|\\div) ?|:| ?x ?(?=\d)| (?:or|to|mod|choose) )"
_JUXTAPOSITION = (  # 2√3, 1 1/2, 2(3+4), 3万5千, 1 million 200 thousand
    rf"(?:\.?(?=\\overline)| ?(?={_SYMBOL})|(?: and)? (?=\d+/\d)|(?=\()|(?<=[百千万萬亿億천만억])"
    r"|(?:(?<=llion)|(?<=thousand)|(?<=hundred)) )"
)
_MIXED_UNITS = (  # 2 hours 30 minutes
    r"(?: ?(?:hours?|hrs?|h|minutes?|min|feet|foot|ft|pounds?|lbs?|dollars?)(?:,| and)? "
    r"(?=\d+ ?(?:min|sec|inch|in\b|ounce|oz|cent))"
    r"| ?(?:years?|weeks?|days?|kg|km|m)(?: and)? (?=\d+ ?(?:months?|days?|hours?|g|c?m)\b)"
    r"|(?:小时|時間)(?=\d+分))"
)
_CONTINUATION = rf"(?:\^{_BRACES}|(?:{_OPERATOR}-?|{_JUXTAPOSITION}|{_MIXED_UNITS}){_OPERAND})"
_TUPLE = r"[(\[]-?\d[\d.]*+(?:,(?!\d{3}\b) ?-?\d[\d.]*+)++[)\]]"  # has no single value
_EXPRESSION = re.compile(
    r"[A-Za-z]++(?:-?\d[\d.]*+)?"  # words, and identifiers such as B12, hold no number
    rf"|(?P<expression>{_TUPLE}|(?:(?<![A-Za-z\d)])[-+])?{_OPERAND}{_CONTINUATION}*+%?)"
)
# An operand of a variable, a function or an inequality is not the value of the whole.
_SYMBOLIC_PREFIX = re.compile(
    r"(?:(?<![A-Za-z])[a-z] ?[-+*/^]|\b(?:sqrt|log|ln|exp|sin|cos|tan)|[±≠≤≥^_]|\\(?:pm|[nlg]eq?)"
    r"|(?<!百)分之|\bnot|n['’]t|(?:more|less|fewer|greater) than|(?:half|third|quarter|root) of"
    r"|(?:\A|[\w ] )[<>]|[\d)] ?[+*/×])[ ({]*\Z"
)
_SYMBOLIC_SUFFIX = re.compile(
    r" ?[-+*/^] ?(?:[xyn]\b|\(|\Z)|[iy]\b|x(?: ?[-+^]|\W*\Z)"
    r"| (?:squared|cubed|factorial|halves|thirds|fourths|fifths|tenths|hundredths|thousandths)\b"
    r"| (?i:[a-z]{1,5}il[lhj]?i?(?:on|[oó]n|ard)\w*)"  # a magnitude that is not in the table
    r"|[‰₀-₉]|(?<=\d{3})(?:\.\.\.|…)|! ?=| is (?:wrong|incorrect)\b"
    r"| and (?:a|one|two|three)[ -](?:third|quarter|fourth|fifth)"
)
# In a box, text beside the number can only be a unit: no command, variable or absolute value.
_SYMBOLIC_BOX = re.compile(
    r"\\(?:[lr](?:floor|ceil)|sin|cos|tan|log|ln|infty|alpha|beta|theta|lambda)|\|"
    r"|\d(?: ?[-+*] ?[A-Za-z]|[a-fjnp-rtu-z])\b"
)
_OPENING_NUMBER = re.compile(
    rf"(-?{LITERAL}%?)\.?(?: ?\n\s*+(?=[^\W\d])|,? (?i:because|since)\b)"
    r"(?!(?s:.*)\b(?i:wait|actually|correction|so|therefore|thus)\b)"
)
_BOLD_NUMBER = re.compile(  # unless a calculation continues after it
    r"\*\*([-$€£]{0,2}\d[^*\n:]{0,30})\*\*"
    r"(?!.*(?:=|\b(?:total|so|thus|therefore|is|are|makes?|gives?|leaves?|leaving)\b).*\d)"
)
_VERIFICATION = re.compile(
    r"(?:\n|(?<=[.!]) )\W{0,4}(?:(?:let's|let me|to|quick|double|sanity)[ -])?"
    r"(?:check|verify|verification|proof|note)\b",
    re.IGNORECASE,
)
_EXPLANATION = re.compile(r"\n\n|\n\W{0,4}(?:explanation|reason)| (?:because|since) ", re.I)
_REMARK = re.compile(r"\s\((?=[^()]{0,200}(?:=|[^\W\d]{2}))[^()\\]{0,200}\)|(?<=[\d.]) ?\[\d\]")
_FACTORIAL = re.compile(r"\d+!")  # only by itself: in a sentence, "!" is punctuation
_SCORE = re.compile(r"(\d{1,3}(?:\.\d+)?) ?/ ?(\d{1,3})")
_RATING_WORD = re.compile(
    r"\b(?:rat(?:ed|ing)|(?:rate|give) (?:it|this)|scores?|stars?|grade)\b", re.IGNORECASE
)
_RATIO_WORD = re.compile(r"\b(?:probability|chance|fraction|ratio)\b", re.I)


def extract_number(reply: str, rating_scale: int | None = None) -> str:
    """Return the numeric expression that answers `reply`, or "".

    In order of precedence: the last marked answer, a fenced number, a number that precedes its
    explanation, the only bold number of the last line, the last number. "4/5" is a fraction,
    unless the reply calls it a rating or its denominator is `rating_scale`.
    """
    text = _simplify_notation(reply)
    expression = _find_marked_expression(text)
    if expression is None:
        expression = _find_last_expression(_select_statement(reply, text))
    if (score := _SCORE.fullmatch(expression)) and float(score[1]) <= int(score[2]):
        is_rating = _RATING_WORD.search(text) and not _RATIO_WORD.search(text)
        if is_rating or "." in score[1] or int(score[2]) == rating_scale:
            return score[1]
    return expression


def score_number(answer: str, target: str) -> float:
    """Return 1 if both texts state the same number. 50% equals both 50 and 0.5."""
    answer_expression = _find_only_expression(answer)
    target_expression = _find_target_expression(target)
    answer_value = evaluate_expression(answer_expression.removesuffix("%"))
    target_value = evaluate_expression(target_expression.removesuffix("%"))
    if answer_value is None or target_value is None:
        return 0.0
    percent_count = answer_expression.endswith("%") - target_expression.endswith("%")
    scaled_target = target_value * Fraction(100) ** percent_count
    return float(_are_equal(answer_value, target_value) or _are_equal(answer_value, scaled_target))


def parse_target(target: str) -> Number | None:
    """Return the value of a target: its only number, or the marked one of a worked solution.

    A target with a decimal comma has no value, since "3,5" can also be a list.
    """
    expression = _find_target_expression(target).removesuffix("%")
    return (
        None
        if re.search(r",(?!\d{3}(?!\d)|\d\d,)", expression)
        else evaluate_expression(expression)
    )


def infer_rating_scale(targets: set[str]) -> int | None:
    """Return 5, 10 or 100 if the targets are at least three integers from 0 to that maximum."""
    if len(targets) < 3 or not all(re.fullmatch(r"\d{1,3}", target) for target in targets):
        return None
    maximum = max(map(int, targets))
    return maximum if maximum in (5, 10, 100) else None


def _simplify_notation(text: str) -> str:
    text = fold_width(text)
    for pattern, replacement in _SIMPLIFICATIONS:
        text = pattern.sub(replacement, text)
    return text.strip()


def _select_statement(reply: str, simplified_reply: str) -> str:
    """Return the simplified part of an unmarked reply that states its result."""
    fenced_text = extract_fenced_answer(reply)
    if fenced_text != reply.strip():
        fenced_text = _simplify_notation(fenced_text)
        if _EXPRESSION.fullmatch(fenced_text) and _find_expressions(fenced_text):
            return fenced_text
    if opening := _OPENING_NUMBER.match(simplified_reply):
        return opening[1]
    last_line = reply.strip().rpartition("\n")[2][-MAX_MARKED_LENGTH:]
    bold_matches = list(_BOLD_NUMBER.finditer(last_line))
    if len(bold_matches) == 1:
        bold_text = _simplify_notation(bold_matches[0][1])
        complete_texts = map(_get_complete_text, _find_expressions(_simplify_notation(last_line)))
        if (expression := _find_only_expression(bold_text)) and expression in complete_texts:
            return expression
    return simplified_reply


def _find_expressions(text: str) -> list[re.Match[str]]:
    return [match for match in _EXPRESSION.finditer(text) if match["expression"]]


def _get_complete_text(match: re.Match[str]) -> str:
    """Return the matched expression, or "" if it is a part of a symbolic one."""
    before = match.string[max(match.start() - 20, 0) : match.start()]
    has_suffix = _SYMBOLIC_SUFFIX.match(match.string, match.end())
    return "" if has_suffix or _SYMBOLIC_PREFIX.search(before) else match[0]


def _find_marked_expression(text: str) -> str | None:
    """Return None if no marker introduces a number, and "" if its number is not usable."""
    described_answer = None
    for marked in find_marked_answers(text):
        matches = _find_expressions(marked.text)
        if marked.is_boxed:
            if matches or not marked.text:
                value = marked.text.rpartition("=")[2]
                return "" if _SYMBOLIC_BOX.search(value) else _find_only_expression(value)
        elif matches and _is_stated_directly(matches[0]):
            first_line = marked.text.partition("\n")[0]
            return "" if _is_list(first_line) else _get_complete_text(matches[0])
        elif not described_answer:
            statement = _EXPLANATION.split(marked.text, maxsplit=1)[0]
            is_solution = "=" in statement or re.match(r"(?:1[.)]|first\b|step\b)", statement, re.I)
            described_answer = _find_last_expression(marked.text if is_solution else statement)
    return described_answer or None


def _is_stated_directly(match: re.Match[str]) -> bool:
    """Return whether the text opens with its result, and not with a calculation or a list."""
    before = match.string[: match.start()]
    after = match.string[match.end() :]
    if not re.fullmatch(r"(?:about|approximately|[a-z] ?=)?[\s\"'(\[{≈~]*", before):
        return False
    is_calculation = re.match(r"(?: [^\W\d]+){0,3} ?(?:[=≈]|\\approx|[+*×/] ?\d)", after)
    return not is_calculation and not (match[0] == "1" and re.match(r"[.)] .*\n+2[.)] ", after))


def _find_last_expression(text: str) -> str:
    """Return the last number outside a final verification and outside remarks in parentheses."""
    if _is_list(text) or _FACTORIAL.fullmatch(text):
        return ""
    statement = _strip_verification(text)
    if matches := _find_expressions(_REMARK.sub("", statement)) or _find_expressions(text):
        return _get_complete_text(matches[-1])
    value = parse_number_words(text)
    return "" if value is None else str(value)


def _strip_verification(text: str) -> str:
    """Remove one final sentence that checks or annotates the result."""
    statement, *checks = _VERIFICATION.split(text)
    continues = re.search(r"[.!] \S|\n\S|\b(?:so|thus|therefore)\b", "".join(checks))
    return statement if len(checks) == 1 and not continues else text


def _is_list(text: str) -> bool:
    item = r"-?\d[\d.]*+"
    return bool(re.fullmatch(rf"[(\[{{]?{item}(?:(?:, |; | and ){item})++[)\]}}]?\.?", text))


def _find_only_expression(text: str) -> str:
    matches = _find_expressions(_simplify_notation(text))
    return (
        _get_complete_text(matches[0])
        if len(matches) == 1 and not _FACTORIAL.fullmatch(text.strip())
        else ""
    )


@lru_cache(maxsize=4096)
def _find_target_expression(target: str) -> str:
    marked = _find_marked_expression(_simplify_notation(target))
    return _find_only_expression(target) if marked is None else marked


def _are_equal(first: Number, second: Number) -> bool:
    if isinstance(first, float) or isinstance(second, float):
        try:
            return math.isclose(first, second, rel_tol=1e-12)
        except OverflowError:
            return False
    return first == second
