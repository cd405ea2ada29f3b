"""Explicit answer markers in a reply, such as "Answer:" and `\\boxed{}`."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

_ANSWER_NOUNS = (
    "answer|antwort|lösung|réponse|respuesta|resposta|risposta|antwoord|svar(?:et)?|odpowiedź|cevap"
    "|jawaban|đáp án|ответ|відповідь|उत्तर|الإجابة|الجواب"
)
_COPULAS = r"is|would be|must be|should be|ist|lautet|est|es|är|er|jest|é|è|adalah|là"
_ADJECTIVES = "finale?|correcte?|correcta|correta|corretta"
_LABEL = re.compile(
    rf"""(?: \b (?: {_ANSWER_NOUNS} | (?:correct|right|best)\ (?:option|choice) | final\ result
                | choice(?=\**:) )
             (?:\ (?:{_ADJECTIVES}))?
             (?: \ (?:{_COPULAS})\b [*_]*+ \ ?:? | [*_"]*+ \ ?[:=] | [*_]*+ (?=\n) )
           | (?:答案|答え|正解|回答|정답|答(?=:)) \**+ (?: [是为為はは은는] | : )++
           | <answer>
           | ^\#\#\#\# (?=\ ?\S+[ \t]*$)
        ) [\s*_]*+""",
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)
# "The wrong answer is 7" and "to check the answer: ..." introduce no answer.
_DISQUALIFIER = re.compile(
    r"\b(?:wrong|incorrect|tempting|previous|falsche|check(?:ing)?|verify(?:ing)?|if|whether)"
    r"(?: (?:the|our|my|this))? \Z",
    re.IGNORECASE,
)
_BOX = re.compile(r"\\(?:boxed|fbox) ?\{|<\|begin_of_box\|>")
_BOX_DELIMITER = re.compile(r"[{}]|<\|end_of_box\|>")
MAX_MARKED_LENGTH = 4000
MAX_MARKER_COUNT = 20  # limits the time spent on a reply that repeats itself


@dataclass(frozen=True, slots=True)
class MarkedAnswer:
    """The `text` that a marker introduces: a box's content, or what follows a label."""

    text: str
    is_boxed: bool


def find_marked_answers(reply: str) -> Iterator[MarkedAnswer]:
    """Yield the marked answers of `reply`, the last first."""
    markers = [*_LABEL.finditer(reply), *_BOX.finditer(reply)]
    for marker in sorted(markers, key=re.Match.start, reverse=True)[:MAX_MARKER_COUNT]:
        following = reply[marker.end() : marker.end() + MAX_MARKED_LENGTH]
        if marker.re is _BOX:
            yield MarkedAnswer(_read_box(following), is_boxed=True)
        elif not _DISQUALIFIER.search(reply[max(marker.start() - 20, 0) : marker.start()]):
            yield MarkedAnswer(following.partition("</answer>")[0], is_boxed=False)


def _read_box(text: str) -> str:
    """Return `text` up to the delimiter that closes the box, or "" if it was truncated."""
    depth = 1
    for delimiter in _BOX_DELIMITER.finditer(text):
        depth += 1 if delimiter[0] == "{" else -1
        if depth == 0:
            return text[: delimiter.start()].strip()
    return ""
