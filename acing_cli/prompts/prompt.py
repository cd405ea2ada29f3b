"""The value that a search optimises: named text components and demonstrations."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

from acing_cli.core.errors import AcingError, suggest_name
from acing_cli.core.text import clip_text
from acing_cli.datasets.example import MAX_SHOWN_INPUT_BYTES, MAX_SHOWN_TARGET_BYTES, Example

DemoLayout = Literal["inline", "turns"]

DEFAULT_COMPONENT = "instruction"
MAX_DEMONSTRATION_REPLY_BYTES = 2000


@dataclass(frozen=True, slots=True)
class Demonstration:
    """A solved example in a prompt. Its text is never searched for placeholders."""

    input: str
    reply: str
    columns: tuple[tuple[str, str], ...] = ()  # fill the template under `demo_layout="turns"`

    @classmethod
    def from_example(cls, example: Example, reply: str | None = None) -> Self:
        """Show `example` with its first target, or with `reply`, such as correct reasoning.

        All text is clipped, so that a demonstration's size is bounded.
        """
        columns = tuple(
            (name, clip_text(text, MAX_SHOWN_INPUT_BYTES))
            for name, text in sorted(example.columns.items())
        )
        shown_reply = (
            clip_text(example.targets[0], MAX_SHOWN_TARGET_BYTES)
            if reply is None
            else clip_text(reply.strip(), MAX_DEMONSTRATION_REPLY_BYTES)
        )
        return cls(clip_text(example.input, MAX_SHOWN_INPUT_BYTES), shown_reply, columns)


@dataclass(frozen=True, slots=True)
class Prompt:
    """An immutable, hashable prompt. Equal prompts render to equal requests.

    The first component is the primary one: optimisers that work on text edit it, and inline
    demonstrations are inserted into it. `PromptTemplate` renders a prompt as messages.
    """

    components: tuple[tuple[str, str], ...]  # (name, text)
    demonstrations: tuple[Demonstration, ...] = ()
    demo_layout: DemoLayout = "inline"

    def __post_init__(self) -> None:
        if not self.demonstrations:  # the layout has no effect, so it must not affect equality
            object.__setattr__(self, "demo_layout", "inline")

    @classmethod
    def from_text(cls, instruction: str) -> Self:
        """Return the prompt that consists of one instruction."""
        return cls(((DEFAULT_COMPONENT, instruction),))

    @classmethod
    def from_components(cls, components: Mapping[str, str]) -> Self:
        """Return the prompt with these texts by name; the first is the primary component."""
        return cls(tuple(components.items()))

    @property
    def instruction(self) -> str:
        """The primary component's text, without demonstrations."""
        return self.components[0][1]

    @property
    def texts(self) -> dict[str, str]:
        """Each component's text by name, without demonstrations."""
        return dict(self.components)

    @property
    def is_single_instruction(self) -> bool:
        """Whether `instruction` is the whole prompt."""
        return len(self.components) == 1 and not self.demonstrations

    def with_instruction(self, text: str) -> Self:
        """Return a copy whose primary component is `text`."""
        return self.with_component(self.components[0][0], text)

    def with_component(self, name: str, text: str) -> Self:
        """Return a copy whose existing component `name` is `text`."""
        texts = self.texts
        if name not in texts:
            raise AcingError(f"The prompt has no component '{name}'. {suggest_name(name, texts)}")
        return replace(self, components=tuple((texts | {name: text}).items()))

    def with_demonstrations(
        self, demonstrations: Iterable[Demonstration], demo_layout: DemoLayout | None = None
    ) -> Self:
        """Return a copy with exactly these demonstrations, by default in the current layout."""
        return replace(
            self, demonstrations=tuple(demonstrations), demo_layout=demo_layout or self.demo_layout
        )

    def to_record(self) -> dict[str, Any]:
        """Return the stored JSON form. Components are pairs, because their order matters."""
        return {
            "components": [[name, text] for name, text in self.components],
            "demonstrations": [
                {"input": shown.input, "reply": shown.reply, "columns": dict(shown.columns)}
                for shown in self.demonstrations
            ],
            "demo_layout": self.demo_layout,
        }

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        """Invert `to_record`."""
        demonstrations = tuple(
            Demonstration(shown["input"], shown["reply"], tuple(sorted(shown["columns"].items())))
            for shown in record["demonstrations"]
        )
        components = tuple((name, text) for name, text in record["components"])
        return cls(components, demonstrations, record["demo_layout"])


def format_demonstrations(demonstrations: Iterable[Demonstration]) -> str:
    """Return the text of inline demonstrations."""
    return "\n\n".join(f"Input: {shown.input}\nOutput: {shown.reply}" for shown in demonstrations)
