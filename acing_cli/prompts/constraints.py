"""What every candidate must keep of the user's instruction, and how long it may be."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from itertools import chain
from typing import Self

from acing_cli.core.errors import AcingError
from acing_cli.core.text import count_bytes
from acing_cli.prompts.insertion import find_insertion_offset, insert_lines
from acing_cli.prompts.kept_passages import (
    are_passages_in_place,
    restore_passages,
    undermines_passages,
)
from acing_cli.prompts.placeholders import find_placeholders

DEFAULT_MAX_BYTES = 600
_KEPT_PASSAGE = re.compile(r"<keep>(.*?)</keep>", re.DOTALL | re.IGNORECASE)
_MARKER = re.compile(r"</?keep>", re.IGNORECASE)
# A template's other variables, such as {{ user.name | title }} and {limit:.2f}, and its logic.
_EXPRESSION = re.compile(r"\{\{ *[A-Za-z_][^{}\n]{0,200}\}\}|\{[A-Za-z_]\w*[:!][^{}\s\"']{1,12}\}")
_STATEMENT = re.compile(r"\{%[^{}\n]{1,200}%\}")


def strip_markers(text: str) -> str:
    """Return `text` without `<keep>` and `</keep>`."""
    return _MARKER.sub("", text).strip()


def find_kept_passages(marked_text: str) -> tuple[str, ...]:
    """Return the non-empty passages between `<keep>` and `</keep>`."""
    return tuple(filter(None, map(str.strip, _KEPT_PASSAGE.findall(marked_text))))


@dataclass(frozen=True)
class InstructionConstraints:
    """The constraints on the candidates for one component of a prompt."""

    original: str  # the user's text, without its markers
    passages: tuple[str, ...]
    input_names: frozenset[str]  # placeholders that an example's input fills
    max_bytes: int
    is_default_limit: bool = False  # the user did not set `max_bytes`

    @classmethod
    def from_marked_text(
        cls,
        marked_text: str,
        input_names: frozenset[str] = frozenset(),
        max_bytes: int | None = None,
        key: str = "task.instruction",
    ) -> Self:
        """Read the `<keep>` markers of the user's text. `key` names its setting in errors."""
        if len(_MARKER.findall(marked_text)) != 2 * len(_KEPT_PASSAGE.findall(marked_text)):
            raise AcingError(f"{key}: each <keep> needs its own </keep>, without nesting.")
        original = strip_markers(marked_text)
        limit = max_bytes or max(DEFAULT_MAX_BYTES, 2 * count_bytes(original))
        constraints = cls(
            original, find_kept_passages(marked_text), input_names, limit, not max_bytes
        )
        if (required_bytes := count_bytes(constraints._restore_required_parts(""))) >= limit:
            raise AcingError(
                f"task.max_instruction_bytes is {limit}, but the kept passages and placeholder "
                f"lines of {key} alone take {required_bytes}."
            )
        return constraints

    def apply(self, candidate: str) -> str:
        """Return `candidate` with its required parts restored, or "" if it is rejected.

        An accepted text is returned unchanged by a second call.
        """
        given = strip_markers(candidate)
        if not given or given == self.original:
            return given
        text = self._restore_required_parts(given)
        is_rejected = (
            count_bytes(text) > self.max_bytes
            or _STATEMENT.findall(text) != _STATEMENT.findall(self.original)
            # A repeated placeholder repeats the input, which no worst case has allowed for.
            or self._count_inputs(text) - self._count_inputs(self.original)
            or not are_passages_in_place(text, self.original, self.passages)
            or any(undermines_passages(t, self.original, self.passages) for t in {given, text})
        )
        return "" if is_rejected else text

    def with_default_growth(self, added_bytes: int) -> Self:
        """Return a copy that lets the original grow by `added_bytes`, unless a limit was set."""
        if not self.is_default_limit:
            return self
        max_bytes = max(self.max_bytes, count_bytes(self.original) + added_bytes)
        return replace(self, max_bytes=max_bytes)

    def insert_text(self, text: str, addition: str, separator: str = "\n") -> str:
        """Add `addition` at the end of `text`, but before an input block that closes it."""
        offset = find_insertion_offset(text, self.input_names, self.passages)
        return insert_lines(text, offset, addition, separator)

    def add_markers(self, text: str) -> str:
        """Return `text` with its `<keep>` markers, for a later run to start from."""
        pattern = "|".join(map(re.escape, sorted(self.passages, key=len, reverse=True)))
        return re.sub(pattern, r"<keep>\g<0></keep>", text) if pattern else text

    def build_longest_text(self) -> str:
        """Return a text that renders at least as long as any accepted candidate."""
        inputs = "".join(f"{{{name}}}" for name in self._count_inputs(self.original).elements())
        return inputs + "x" * max(self.max_bytes, count_bytes(self.original))

    def get_required_parts(self) -> list[str]:
        """Return the kept passages, placeholders and template logic of the original."""
        return list(dict.fromkeys([*self.passages, *self._get_template_parts()]))

    def _get_template_parts(self) -> list[str]:
        placeholders = (s for s, name in find_placeholders(self.original) if not name.isdigit())
        others = (_EXPRESSION.findall(self.original), _STATEMENT.findall(self.original))
        return list(dict.fromkeys(chain(placeholders, *others)))

    def _restore_required_parts(self, text: str) -> str:
        lost_spellings = {name: s for s, name in find_placeholders(self.original) if s not in text}
        for spelling, name in set(find_placeholders(text)):
            if name in lost_spellings and spelling not in self.original:
                text = text.replace(spelling, lost_spellings[name])
        lines = self.original.splitlines()
        for part in self._get_template_parts():
            is_present = any(part in source for source in (text, *self.passages))
            if not is_present and not _STATEMENT.fullmatch(part):  # logic cannot be appended
                # A placeholder is restored with its line, which says what it is.
                line = next(line for line in lines if part in line)
                text = f"{text}\n\n{line.strip()}".strip()
        return restore_passages(text, self.original, self.passages).strip()

    def _count_inputs(self, text: str) -> Counter[str]:
        return Counter(name for _, name in find_placeholders(text) if name in self.input_names)
