"""A loaded task: everything that a run needs to know about it."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from heapq import nlargest
from typing import Any, Self

from acing_cli.core.hashing import compute_digest
from acing_cli.core.identity import serialize_identity
from acing_cli.core.text import count_bytes
from acing_cli.datasets.example import Example, Splits
from acing_cli.datasets.groups import Grouping
from acing_cli.prompts.constraints import InstructionConstraints
from acing_cli.prompts.leakage import QuoteFinder, get_identifying_ngrams, get_ngrams
from acing_cli.prompts.prompt import DEFAULT_COMPONENT, Demonstration, Prompt, format_demonstrations
from acing_cli.prompts.template import PromptTemplate
from acing_cli.scoring.grader import Grader

KEPT_PASSAGES_REVISION = 1  # of the rules in prompts/kept_passages.py


@dataclass(frozen=True)
class Problem:
    """A task's examples, template, grader and constraints, for one seed and protocol."""

    name: str
    splits: Splits
    template: PromptTemplate
    test_template: PromptTemplate  # differs from `template` only under the published protocol
    grader: Grader
    constraints_by_component: dict[str, InstructionConstraints]  # the primary component first
    get_group: Grouping
    shifted_tests: dict[str, list[Example]] = field(default_factory=dict)  # for the winner only
    overflow_test: list[Example] = field(default_factory=list)  # test rows that a cap has cut
    test_repetition: int = 0  # tests with different values share no cached reply
    follow_up_cue: str = ""  # ends the second request of a chain of thought
    seed_instructions: tuple[str, ...] = ()  # shown to a local decoder in place of exemplars
    description: str = ""
    has_targets: bool = True  # False if the rows have no reference answers
    human_instruction: str = ""  # a published baseline, which no optimiser or decoder sees
    parameters: dict[str, Any] = field(default_factory=dict)  # sent with each request
    exemplar_count: int = 5
    is_private: bool = True  # the rows are the user's own
    shows_validation: bool = False  # the decoder may be shown validation rows too
    has_user_metric: bool = False  # the metric may read any column of a row
    files: dict[str, str] = field(default_factory=dict)  # name -> SHA-256
    notes: list[str] = field(default_factory=list)

    @property
    def constraints(self) -> InstructionConstraints:
        """The constraints on the primary component."""
        return next(iter(self.constraints_by_component.values()))

    @property
    def instruction(self) -> str:
        """The user's text for the primary component, or ""."""
        return self.constraints.original

    @cached_property
    def initial_prompt(self) -> Prompt:
        """The user's prompt, which always competes. A component's text may be empty."""
        texts = {name: c.original for name, c in self.constraints_by_component.items()}
        return Prompt.from_components(texts)

    @property
    def baseline(self) -> tuple[str, str]:
        """The instruction that the winner is tested against, and its source."""
        if self._has_components:
            return self.instruction, "task.components"
        if self.instruction:
            return self.instruction, "task.instruction"
        if self.human_instruction:
            return self.human_instruction, "published human instruction"
        return "", "no instruction"

    @property
    def baseline_prompt(self) -> Prompt:
        """The prompt that the winner is tested against."""
        return self.to_prompt(self.baseline[0])

    def to_prompt(self, candidate: Prompt | str) -> Prompt:
        """Return `candidate`; a text replaces the primary component of the user's prompt."""
        if isinstance(candidate, Prompt):
            return candidate
        return self.initial_prompt.with_instruction(candidate)

    def apply_constraints(self, prompt: Prompt) -> Prompt | None:
        """Return `prompt` with each component's required parts restored, or None if rejected."""
        if prompt.texts.keys() != self.constraints_by_component.keys():
            return None
        components = []
        for name, constraints in self.constraints_by_component.items():
            given = prompt.texts[name]
            text = constraints.apply(given)
            if not text and (given or constraints.original):
                return None
            components.append((name, text))
        return replace(prompt, components=tuple(components))

    def with_default_growth(self, added_bytes: int) -> Self:
        """Return a copy whose components may grow by `added_bytes`, unless a limit was set."""
        constraints_by_component = {
            name: constraints.with_default_growth(added_bytes)
            for name, constraints in self.constraints_by_component.items()
        }
        return replace(self, constraints_by_component=constraints_by_component)

    def build_longest_prompt(self, demonstration_count: int = 0, reply_bytes: int = 0) -> Prompt:
        """Return a prompt whose requests are as long as those of any accepted candidate.

        Args:
            demonstration_count: The most demonstrations that a candidate has. They may be
                exemplars or validation rows, in either layout.
            reply_bytes: The longest reply that replaces a demonstration's target.
        """
        texts = {n: c.build_longest_text() for n, c in self.constraints_by_component.items()}
        rows = [*self.splits.exemplars, *self.splits.validation] if demonstration_count else []
        demonstrations = (_pad_reply(Demonstration.from_example(row), reply_bytes) for row in rows)
        longest = nlargest(demonstration_count, demonstrations, key=_count_demonstration_bytes)
        return Prompt.from_components(texts).with_demonstrations(longest, "turns")

    def get_parameters(self, example: Example) -> dict[str, Any]:
        """Return the request parameters for `example`. The task's override the row's."""
        return example.parameters | self.parameters

    @cached_property
    def quotes_example(self) -> QuoteFinder:
        """Called with a text, returns whether it quotes a row that the decoder may see."""
        return QuoteFinder(self._shown_examples, f"{self._user_text}\n{self.description}")

    @cached_property
    def decisive_length(self) -> int | None:
        """The length of the reply prefix that decides a score, or None if all of it counts."""
        if not self.grader.reads_reply_prefix:
            return None
        max_length = max(len(t) for example in self._scored_examples for t in example.targets)
        # Allows for "Answer:" and quotes. It is rounded, so that similar tasks share a cache.
        return 32 * (2 + max_length // 16)

    def is_confidential(self, instruction: str) -> bool:
        """Return whether `instruction` quotes one of the user's own rows."""
        return self.is_private and self._quotes_any_example(instruction)

    def hash_rows(self) -> str:
        """Return a digest of every column of the scored rows, any of which user code may read."""
        rows = (sorted(e.get_row().items(), key=lambda i: str(i[0])) for e in self._scored_examples)
        return compute_digest(serialize_identity(list(rows)))

    def get_identity(self) -> dict[str, Any]:
        """Return what the task's files contributed, however they were named or saved."""
        held_out = self.shifted_tests.get("held_out", [])
        overflow = [(e.input, e.targets, self.get_group(e)) for e in self.overflow_test]
        components = [
            [n, c.original, *c.passages] for n, c in self.constraints_by_component.items()
        ]
        has_passages = any(c.passages for c in self.constraints_by_component.values())
        has_rows = self.has_user_metric and bool(self.splits.test[0].row)
        # These keys are absent unless they apply, so that stored identities stay valid.
        optional = {
            "spare_test": overflow and compute_digest(overflow),
            "components": self._has_components and [*components, self.template.joined_components],
            "kept_passages_revision": has_passages and KEPT_PASSAGES_REVISION,
            "rows": has_rows and self.hash_rows(),
        }
        return {
            **self.splits.compute_hashes(),
            "instruction": [self.instruction, *self.constraints.passages],
            "messages": [self.template.system, self.template.user],
            "parameters": self.parameters,
            "held_out": compute_digest([(example.input, example.targets) for example in held_out]),
            **{key: serialize_identity(value) for key, value in optional.items() if value},
        }

    @cached_property
    def _quotes_any_example(self) -> QuoteFinder:
        """Covers the rows that the decoder may see, and any that the user's prompt quotes."""
        ngrams = get_ngrams(self._user_text)
        scored = [*self.splits.validation, *self.splits.test] if ngrams else []
        quoted = [e for e in scored if not ngrams.isdisjoint(get_identifying_ngrams(e))]
        return QuoteFinder([*self._shown_examples, *quoted])

    @property
    def _has_components(self) -> bool:
        return list(self.constraints_by_component) != [DEFAULT_COMPONENT]

    @property
    def _user_text(self) -> str:
        return "\n".join(self.initial_prompt.texts.values())

    @property
    def _shown_examples(self) -> list[Example]:
        return [*self.splits.exemplars, *(self.splits.validation if self.shows_validation else ())]

    @property
    def _scored_examples(self) -> list[Example]:
        held_out = self.shifted_tests.get("held_out", [])
        return [*self.splits.validation, *self.splits.test, *self.overflow_test, *held_out]


def _pad_reply(shown: Demonstration, reply_bytes: int) -> Demonstration:
    """Lengthen the reply, so that the demonstration is as long in turns as it can be inline."""
    inline_bytes = count_bytes(format_demonstrations([shown, Demonstration("", "")]))
    column_bytes = sum(count_bytes(text) for _, text in shown.columns) or count_bytes(shown.input)
    own_reply_bytes = count_bytes(shown.reply)
    padding = max(inline_bytes - column_bytes - own_reply_bytes, 0)
    padding += max(reply_bytes - own_reply_bytes, 0)
    return replace(shown, reply=shown.reply + " " * padding)


def _count_demonstration_bytes(shown: Demonstration) -> int:
    column_bytes = sum(count_bytes(text) for _, text in shown.columns)
    return max(count_bytes(shown.input), column_bytes) + count_bytes(shown.reply)
