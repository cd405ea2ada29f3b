"""Edits of a prompt: parsing them from a reply, applying them and reverting them."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher

from acing_cli.core.text import split_words
from acing_cli.prompts.constraints import InstructionConstraints
from acing_cli.prompts.prompt import Prompt
from acing_cli.scoring.reasoning import strip_reasoning
from acing_cli.search.proposal_parsing import parse_proposal

MIN_KEPT_SHARE = 0.75  # of the words; a change that keeps less is a rewrite
_REPLACEMENT = re.compile(r"<old>((?:(?!<old>).)*?)</old>[^<]{0,40}<new>(.*?)</new>", re.DOTALL)
_WRAPPER = re.compile(r"^```\w*\n(.*)\n```$|<(\w+)>(.*)</\2>", re.DOTALL | re.MULTILINE)
_FIRST_PERSON = r"\bI(?:['’]ve| have)? (?:only )?(?:add|chang|correct|fix|mend|revis|updat)ed\b"
_COMMENTARY = re.compile(  # about the edit, before or after it
    rf"\A[^\n]*(?:{_FIRST_PERSON}|\b(?:the|these) (?:mistakes|failures)\b)[^\n]*\n\n"
    rf"|\n\n[^\n]*{_FIRST_PERSON}.*"
    r"|\n\n\W*(?:(?:key |summary of )?changes(?: made)?|explanation|what changed)\W*[:\n].*",
    re.IGNORECASE | re.DOTALL,
)
_DAMAGE = re.compile(  # a stray tag, an elided passage, or an echo of the request
    r"</?(?:old|new|current)>|^\W*(?:\.\.\.|…)\W*$|^(?:Its reply|Right answer):"
    r"|[\[(][^\[(\n]{0,40}(?:unchanged|the same(?! \w)|as before|rest of)[^\[(\n]{0,40}[\])]",
    re.IGNORECASE | re.MULTILINE,
)
_SENTENCE_END = re.compile(r"[.!?。！？][\"'”’」)*`]*\Z")
_DEPENDENT_LINE = re.compile(r"\s|\d+[.)]|[`{}<|#]")

Replacement = tuple[str, str]
"""(old passage, new passage). An empty old passage adds the new one at the end."""


@dataclass(frozen=True)
class Edit:
    """Replacements in one component, which are checked and accepted together."""

    component: str
    replacements: tuple[Replacement, ...]

    @property
    def changed_text(self) -> str:
        """The words that it adds or removes."""
        words = []
        for old, new in self.replacements:
            old_words = split_words(old)
            new_words = split_words(new)
            changed = set(old_words) ^ set(new_words)
            words.append(
                " ".join(word for word in old_words + new_words if word in changed) if old else new
            )
        return "\n".join(words)

    def invert(self) -> "Edit":
        """Return the edit that undoes this one."""
        return Edit(self.component, tuple((new, old) for old, new in reversed(self.replacements)))

    def is_rewrite(self, prompt: Prompt) -> bool:
        """Return whether it removes so much of its component that any example may change."""
        removed_count = sum(_count_lost_words(old, new) for old, new in self.replacements)
        return removed_count > (1 - MIN_KEPT_SHARE) * len(split_words(prompt.texts[self.component]))

    def apply_to(
        self, prompt: Prompt, constraints: Mapping[str, InstructionConstraints]
    ) -> Prompt | None:
        """Return the edited prompt; None if a passage is absent or ambiguous, or for no change."""
        original = prompt.texts[self.component]
        text = original
        for old, new in self.replacements:
            if not old:
                # A rule that is already there moves to the end, past any that contradicts it.
                text = text.replace(f"\n{new}\n", "\n")
                if new not in text:
                    text = constraints[self.component].insert_text(text, new)
                continue
            # Models rewrap lines, so any whitespace matches any other.
            matches = list(re.finditer(r"\s+".join(map(re.escape, old.split())), text))
            if len(matches) != 1:
                return None
            before = text[: matches[0].start()]
            after = text[matches[0].end() :]
            if not new and before[-1:] in "\n" and after[:1] in "\n":
                before = before[:-1]  # a deleted line leaves no blank line
            text = before + new + after
        text = text.strip()
        if text == original or len(_DAMAGE.findall(text)) > len(_DAMAGE.findall(original)):
            return None
        return prompt.with_component(self.component, text)


def parse_edits(reply: str, component: str, text: str) -> list[Edit]:
    """Return the independent edits of `text` in `reply`.

    The reply holds <old>/<new> pairs, or else the whole new text, which is compared line by line.
    """
    reply = strip_reasoning(reply)
    replacements = [(old.strip(), new.strip()) for old, new in _REPLACEMENT.findall(reply)]
    if not replacements:
        replacements = _diff_texts(text, parse_whole_text(reply, text))
    independent: list[Replacement] = []
    for old, new in dict.fromkeys(replacements):
        independent += [(old, new)] if old else [("", rule) for rule in _split_rules(new)]
    return [Edit(component, (pair,)) for pair in independent if pair[0] != pair[1]]


def combine_edits(edits: Sequence[Edit]) -> Edit:
    """Return one edit with the replacements of `edits`, which share a component."""
    return Edit(edits[0].component, tuple(pair for edit in edits for pair in edit.replacements))


def parse_whole_text(reply: str, text: str) -> str:
    """Return the reading of `reply` that differs from `text` by the fewest words; "" if damaged."""
    reply = strip_reasoning(reply)
    proposal = parse_proposal(reply, text)
    readings = [proposal]
    readings += [(match[1] or match[3] or "").strip() for match in _WRAPPER.finditer(reply)]
    if not _COMMENTARY.search(text):
        readings += [_COMMENTARY.sub("", reading).strip() for reading in readings]
    closest = min(
        readings, key=lambda each: _count_lost_words(text, each) + _count_lost_words(each, text)
    )
    reading = closest if _keeps_most_words(text, closest) else proposal
    return reading if len(_DAMAGE.findall(reading)) <= len(_DAMAGE.findall(text)) else ""


def _diff_texts(text: str, new_text: str) -> list[Replacement]:
    if not new_text or not _keeps_most_words(text, new_text):
        return [(text, new_text)] if new_text else []
    if new_text.startswith(text) and _SENTENCE_END.search(text):
        return [("", new_text.removeprefix(text).strip())]
    lines = text.split("\n")
    new_lines = new_text.split("\n")
    replacements = []
    for kind, start, end, new_start, new_end in SequenceMatcher(
        None, lines, new_lines, False
    ).get_opcodes():
        old = "\n".join(lines[start:end]).strip()
        new = "\n".join(new_lines[new_start:new_end]).strip()
        if kind == "equal" or old == new:
            continue
        # An insertion within the text is anchored to the line before it.
        anchor = "\n".join(lines[:start]).strip().rpartition("\n")[2]
        if not old and start < len(lines) and anchor and text.count(anchor) == 1:
            old = anchor
            new = f"{anchor}\n{new}"
        replacements.append((old, new))
    return replacements


def _split_rules(addition: str) -> list[str]:
    """Return the lines of `addition` if each is a self-contained sentence; else all of it."""
    lines = [line.rstrip() for line in addition.split("\n") if line.strip()]
    if all(_SENTENCE_END.search(line) and not _DEPENDENT_LINE.match(line) for line in lines):
        return lines
    return [addition]


def _keeps_most_words(text: str, new_text: str) -> bool:
    return _count_lost_words(text, new_text) <= (1 - MIN_KEPT_SHARE) * len(split_words(text))


def _count_lost_words(text: str, new_text: str) -> int:
    return (Counter(split_words(text)) - Counter(split_words(new_text))).total()
