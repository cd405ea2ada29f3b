"""A report that is independent of its output format.

All strings are plain text, which each renderer escapes.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar


class Strong(str):
    """A table cell that is rendered in bold."""

    kind = "strong"


@dataclass(frozen=True)
class Heading:
    """The title of a section."""

    kind: ClassVar[str] = "heading"
    text: str


@dataclass(frozen=True)
class Paragraph:
    """A paragraph of text."""

    kind: ClassVar[str] = "paragraph"
    text: str


@dataclass(frozen=True)
class Table:
    """A table whose rows have one cell for each title of `header`."""

    kind: ClassVar[str] = "table"
    caption: str
    header: list[str]
    rows: list[list[str]]
    footer: list[list[str]] = field(default_factory=list)
    prose_columns: frozenset[int] = frozenset()  # indices of the columns that wrap


@dataclass(frozen=True)
class Plot:
    """A figure, saved as `name`.svg and `name`.pdf. `draw` gets an empty matplotlib figure."""

    kind: ClassVar[str] = "plot"
    name: str
    caption: str
    draw: Callable[[Any], None]


type Block = Heading | Paragraph | Table | Plot


@dataclass(frozen=True)
class Document:
    """A report. `sheets` has its unrounded figures, by the stem of their CSV file."""

    title: str
    blocks: list[Block]
    sheets: dict[str, list[dict[str, Any]]] = field(default_factory=dict)


def join_sections(title: str, sections: Mapping[str, Document]) -> Document:
    """Return one document with a heading for each key. Its sheets gain the column `section`."""
    document = Document(title, [])
    for number, (heading, section) in enumerate(sections.items(), 1):
        document.blocks.append(Heading(heading))
        document.blocks.extend(
            replace(block, name=f"{block.name}-{number}") if isinstance(block, Plot) else block
            for block in section.blocks
        )
        for name, rows in section.sheets.items():
            document.sheets.setdefault(name, []).extend({"section": heading} | row for row in rows)
    return document
