"""Testing whether the model behind a name is still the one that wrote some stored replies."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from difflib import SequenceMatcher
from math import comb

from acing_cli.core.text import split_words
from acing_cli.models.base import Reply

BLOCK_SIZE = 12  # requests that are sent again before the first decision
MAX_COMPARED = 48
MAX_CHECK_REQUESTS = 2 * MAX_COMPARED  # in one test
INTERIM_SIGNIFICANCE = 0.01
FINAL_SIGNIFICANCE = 0.05
MIN_UNOPPOSED_CHANGES = 3  # decisive at the end, if the model showed no noise at all
MAX_DIFFERING_SHARE = 0.4  # above this, noise can hide a large change

Resend = Callable[[list[str], bool], Mapping[str, Reply]]
"""(request keys, whether they were already sent again) -> fresh replies to those it can afford."""


@dataclass(frozen=True)
class Repeatability:
    """The result of sending earlier requests again.

    Attributes:
        compared_count: The requests that were sent again.
        differing_count: Those whose new reply differs from the earlier one.
        has_model_changed: Whether the differences exceed the model's own noise.
    """

    compared_count: int
    differing_count: int
    has_model_changed: bool


class DriftTest:
    """A sequential sign test of "stored and fresh replies come from the same distribution".

    A request whose fresh reply differs from the stored one is sent a second time. If the model is
    unchanged, the stored and the first fresh reply are exchangeable, so the second is closer to
    either with probability 1/2, however noisy the model is. After a change, it is closer to the
    fresh one.

    Attributes:
        has_changed: The decision, or None while the evidence is insufficient.
    """

    def __init__(self) -> None:
        self.has_changed: bool | None = None
        self.compared_count = 0
        self.differing_count = 0
        self._closer_to_fresh = 0
        self._closer_to_stored = 0
        self._unresolved_count = 0  # differences without a second reply

    @property
    def is_noisy(self) -> bool:
        """Whether so many replies differ that the test has little power."""
        return self.differing_count > MAX_DIFFERING_SHARE * self.compared_count

    def compare_replies(self, stored: Mapping[str, Reply], resend: Resend) -> dict[str, Reply]:
        """Send the requests of `stored` again, in blocks, until a decision; return the replies."""
        keys = list(stored)
        fresh: dict[str, Reply] = {}
        while keys and self.has_changed is None and not self._unresolved_count:
            block_size = BLOCK_SIZE - self.compared_count % BLOCK_SIZE
            first = resend(keys[:block_size], False)
            if not first:
                break
            keys = keys[block_size:]
            differing = [key for key in first if not is_same_answer(first[key], stored[key])]
            second = resend(differing, True) if differing else {}
            for key, reply in second.items():
                to_fresh = _compute_similarity(reply, first[key])
                to_stored = _compute_similarity(reply, stored[key])
                self._closer_to_fresh += to_fresh > to_stored
                self._closer_to_stored += to_stored > to_fresh
            self.compared_count += len(first)
            self.differing_count += len(differing)
            self._unresolved_count += len(differing) - len(second)
            fresh |= first
            self._update_decision()
        return fresh

    def conclude_test(self) -> bool:
        """Decide on the evidence so far, and return whether the model has changed."""
        if self.has_changed is None:
            is_noiseless = not self._closer_to_stored
            self.has_changed = self._compute_p_value() <= FINAL_SIGNIFICANCE or (
                is_noiseless and self._closer_to_fresh >= MIN_UNOPPOSED_CHANGES
            )
        return self.has_changed

    def _update_decision(self) -> None:
        if self._compute_p_value() <= INTERIM_SIGNIFICANCE:
            self.has_changed = True
        elif self._unresolved_count or self.compared_count % BLOCK_SIZE:
            return
        elif self._closer_to_fresh < max(self._closer_to_stored, 1):
            self.has_changed = False
        elif self.compared_count >= MAX_COMPARED:
            self.conclude_test()

    def _compute_p_value(self) -> float:
        count = self._closer_to_fresh + self._closer_to_stored
        return sum(comb(count, k) for k in range(self._closer_to_fresh, count + 1)) / 2**count


def is_same_answer(reply: Reply, other: Reply) -> bool:
    """Return whether two replies have the same text and tool calls."""
    return _serialize_answer(reply) == _serialize_answer(other)


def _serialize_answer(reply: Reply) -> str:
    calls = (f"{call.name} {call.arguments}" for call in reply.tool_calls)
    return "\n".join([reply.text.strip(), *calls])


def _compute_similarity(reply: Reply, other: Reply) -> float:
    """Return 2 for equal replies, and otherwise the overlap of their words, from 0 to 1."""
    if is_same_answer(reply, other):
        return 2
    words, other_words = (split_words(_serialize_answer(each)) for each in (reply, other))
    return SequenceMatcher(None, words, other_words).quick_ratio()
