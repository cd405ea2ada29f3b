"""A labelled example, and the three splits of a task's examples."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from acing_cli.core.hashing import compute_digest
from acing_cli.core.text import clip_text

Message = dict[str, Any]  # in OpenAI's chat format; `content` is text or None

# The most of a row that a prompt shows.
MAX_SHOWN_INPUT_BYTES = 1000
MAX_SHOWN_TARGET_BYTES = 500

SPLIT_NAMES = ("exemplars", "validation", "test")


@dataclass(frozen=True, slots=True)
class Example:
    """One row of a task.

    Attributes:
        input: All of the input as readable text; for a conversation, its transcript.
        targets: The accepted answers. Exemplars show the first. Without a reference, `("",)`.
        columns: The input columns by lower-case name, which fill a template's placeholders.
        group: The value of `task.group`.
        origin: The file and row, for messages.
        row: Every column of the row as it was given, for the user's program and metric.
        messages: The conversation up to the turn that the model answers, or nothing.
        parameters: Request parameters that belong to this row, such as its `tools`.
        cluster: An identifier that near-duplicates share; read it through `cluster_id`.
    """

    input: str
    targets: tuple[str, ...]
    columns: dict[str, str] = field(default_factory=dict, hash=False)
    group: str | None = None
    origin: str = field(default="", compare=False)
    row: dict[Any, Any] = field(default_factory=dict, compare=False, repr=False)
    messages: tuple[Message, ...] = field(default=(), hash=False, repr=False)
    parameters: dict[str, Any] = field(default_factory=dict, hash=False, repr=False)
    cluster: str = field(default="", compare=False, repr=False)

    @property
    def key(self) -> str:
        """A hash of the input, which identifies the row across runs."""
        return compute_digest(self.input)

    @property
    def cluster_id(self) -> str:
        """Equal for near-duplicates, which are not independent evidence."""
        return self.cluster or self.key

    @property
    def clipped_pair(self) -> tuple[str, str]:
        """The input and the first target, as a prompt shows them."""
        return (
            clip_text(self.input, MAX_SHOWN_INPUT_BYTES),
            clip_text(self.targets[0], MAX_SHOWN_TARGET_BYTES),
        )

    def get_row(self) -> dict[Any, Any]:
        """Return a copy of `row`; for an example without one, its `input` and `target`."""
        return dict(self.row or {"input": self.input, **self.columns, "target": self.targets[0]})


@dataclass(frozen=True)
class Splits:
    """Disjoint sets of examples. A search never sees `test`, and never scores `exemplars`."""

    exemplars: Sequence[Example]  # shown to the decoder, and used as demonstrations
    validation: Sequence[Example]
    test: Sequence[Example]
    labels: tuple[str, ...] = ()  # for classification, those outside the test split

    def compute_hashes(self) -> dict[str, str]:
        """Return a digest of each split. These are stored, so their inputs must not change."""
        return {
            name: compute_digest(list(map(_serialize_example, getattr(self, name))))
            for name in SPLIT_NAMES
        }


def _serialize_example(example: Example) -> tuple[Any, ...]:
    fields = (example.input, example.targets, example.columns, example.group)
    return (*fields, example.messages, example.parameters) if example.messages else fields
