"""Where a decoder's continuation of "The instruction was to" ends."""

import re
from abc import ABC, abstractmethod

LEAD_IN = "The instruction was to"


class StopRule(ABC):
    """Decides when decoding can stop, and extracts the instruction from the continuation."""

    cache_tag: str  # part of stored cache keys
    stop_strings: tuple[str, ...]  # for vLLM: at most four, none before the instruction's end

    @abstractmethod
    def is_reached(self, continuation: str) -> bool:
        """True once no further token can change the result of `extract_instruction`."""

    @abstractmethod
    def extract_instruction(self, continuation: str) -> str:
        """The instruction, or "" if the continuation has none."""


class FirstSentence(StopRule):
    """The first sentence, as a command. Decimals, "e.g." and a quoted "?" do not end it."""

    cache_tag = "FirstSentence"
    stop_strings = (".\n", "?\n", "!\n")
    _OPENING = re.compile(r"[\s:\-*\"“]*(\d[.)](\s+|$))?")
    _END = re.compile(
        r"""\n | [。？！]
        | (?<![\s'"(])[?!]
        | (?<![\s'"(\d]) (?<!\b\w) (?<!\betc) (?<!\bvs) \.
        | (?<=\d)\.(?=\D) | (?<!\.\w)(?<=[\w'"])\.(?=\s+[A-Z])""",
        re.VERBOSE,
    )

    def is_reached(self, continuation: str) -> bool:
        return self._END.search(self._strip_opening(continuation)) is not None

    def extract_instruction(self, continuation: str) -> str:
        body = self._strip_opening(continuation)
        end = self._END.search(body)
        sentence = body[: end.end() if end else None].strip()
        opening = continuation[: len(continuation) - len(body)]
        if '"' in opening:  # the model quoted the instruction, or its first words
            sentence = sentence.replace('"', "", 1)
        if not re.search(r"\w", sentence):
            return ""
        return sentence[0].upper() + sentence[1:]

    def _strip_opening(self, continuation: str) -> str:
        return self._OPENING.sub("", continuation, count=1)


class ReleasedEnding(StopRule):
    """The papers' code keeps the lead-in, and cuts at any full stop."""

    cache_tag = "ReleasedEnding"
    stop_strings = ("Comment:", ".", "?", "!")
    _END = re.compile(r"Comment:|[.?!]")

    def is_reached(self, continuation: str) -> bool:
        return self._END.search(continuation) is not None

    def extract_instruction(self, continuation: str) -> str:
        return f"{LEAD_IN} {self._END.split(continuation)[0].strip()}".strip()
