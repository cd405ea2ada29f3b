"""Turn the columns of a table into the inputs, targets and groups of examples."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from acing_cli.core.errors import AcingError
from acing_cli.datasets import conversations
from acing_cli.datasets.example import Example, Message
from acing_cli.datasets.readers import Cell, FileError, MissingColumnError, Record, Table
from acing_cli.datasets.readers.names import find_missing_names
from acing_cli.datasets.readers.table import check_unicode
from acing_cli.datasets.rows import Rows
from acing_cli.datasets.tools import normalize_tools

DEFAULT_INPUTS = ("input",)
DEFAULT_TARGETS = ("target",)
CONVERSATION_COLUMNS = ("messages", "conversations", "conversation")  # found without a setting


@dataclass(frozen=True)
class ColumnOptions:
    """The task settings that select and interpret columns."""

    inputs: tuple[str, ...]
    targets: tuple[str, ...]  # none: the conversation's last turn, if `needs_targets`
    parse_list_target: Callable[[tuple[str, ...]], Sequence[str]]  # a list's accepted answers
    messages: str | None = None
    group: str | None = None
    target_separator: str | None = None
    skip_incomplete: bool = False
    needs_targets: bool = True
    prefers_tool_calls: bool = False

    @property
    def names(self) -> list[str]:
        """Every column to read."""
        return list(dict.fromkeys([*self.inputs, *self.targets, *filter(None, [self.group])]))


def get_column_key(name: str) -> str:
    """Return the name of a column's placeholder."""
    return name.strip().casefold()


class TableRows:
    """The complete rows of one table.

    Attributes:
        conversation_column: The column whose cells are sent as messages, if there is one.
        system_messages: Each row's leading system message, or "". Empty without conversations.
        has_tool_calls: Whether a target is an assistant's tool call.
        notes: Remarks for the plan.
    """

    def __init__(
        self,
        source: str,
        origin: str,
        read_columns: Callable[[Sequence[str]], Table],
        options: ColumnOptions,
    ) -> None:
        """Read the table. `source` names it in errors, and `origin` in each example."""
        self._source = source
        self._origin = origin
        self._table, self._options = _read_with_fallbacks(read_columns, options)
        self._message_columns = {
            name
            for name in [*self._options.inputs, *self._options.targets]
            if name == options.messages
            or conversations.is_conversation_column(self._table.columns[name])
        }
        names = [name for name in self._options.inputs if name in self._message_columns]
        # Several conversations cannot be one request, so they are all shown as transcripts.
        self.conversation_column = options.messages or (names[0] if len(names) == 1 else None)
        self.system_messages: list[str] = []
        self.has_tool_calls = False
        self.notes = list(self._table.notes)
        self._columns = {name: self._table.columns[name] for name in self._options.inputs}
        self._tool_names: dict[int, str] = {}
        self._targets = self._read_targets()
        for name in names:
            self._columns[name] = self._read_transcripts(name)
        self._texts = _format_inputs(self._columns)
        self._indices = self._find_complete_rows()
        if self.conversation_column:
            self.system_messages = [self.system_messages[index] for index in self._indices]

    def to_rows(self, shared_system_message: str = "") -> Rows:
        """Return the rows, without `shared_system_message` at the start of each conversation."""
        split_texts = [self._texts[index] for index in self._indices]
        inputs = split_texts
        if any(self.system_messages) and not shared_system_message:
            pairs = zip(self.system_messages, split_texts, strict=True)
            inputs = [f"system: {system}\n{text}" if system else text for system, text in pairs]
        group_name = self._options.group
        group_cells = self._table.columns[group_name] if group_name else []
        groups = [_join_cell(group_cells[index]) for index in self._indices if group_cells]

        def build_examples(offsets: Sequence[int]) -> list[Example]:
            records = self._table.read_records([self._indices[offset] for offset in offsets])
            return [
                replace(
                    self._build_example(self._indices[offset], record, bool(shared_system_message)),
                    input=inputs[offset],
                    group=groups[offset] if groups else None,
                )
                for offset, record in zip(offsets, records, strict=True)
            ]

        answers = [self._tool_names.get(i) or (self._targets[i] or ("",))[0] for i in self._indices]
        return Rows(inputs, answers, build_examples, groups or None, split_texts)

    def _build_example(self, index: int, record: Record, drops_system_message: bool) -> Example:
        columns = {
            get_column_key(n): _join_cell(cells[index]) for n, cells in self._columns.items()
        }
        example = Example(
            self._texts[index],
            self._targets[index] or ("",),
            columns,
            origin=f"{self._origin}, row {self._table.row_numbers[index]}",
            row=record,
        )
        if not (name := self.conversation_column):
            return example
        messages = self._parse_conversation(name, index)[0]
        messages = messages[1:] if drops_system_message else messages
        with self._locate_errors(index, "tools"):
            parameters = _get_tool_parameters(record)
        return replace(example, messages=tuple(messages), parameters=parameters)

    @contextmanager
    def _locate_errors(self, index: int, column: str) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            row_number = self._table.row_numbers[index]
            raise FileError(self._source, str(error), row_number, column) from None

    def _parse_conversation(
        self, name: str, index: int
    ) -> tuple[list[Message], conversations.AssistantTurn | None]:
        """Return a cell's messages to send and, unless a column has the target, its reply."""
        is_target = name in self._options.targets
        with self._locate_errors(index, name):
            text = _join_cell(self._table.columns[name][index])
            messages = conversations.parse_messages(text, "assistant" if is_target else "user")
            if is_target or (name == self.conversation_column and not self._options.targets):
                return conversations.split_reply(messages, self._options.prefers_tool_calls)
        return messages, None

    def _record_reply(
        self, name: str, index: int, reply: conversations.AssistantTurn | None
    ) -> str:
        if reply is None:
            return ""
        check_unicode(self._source, reply.target, self._table.row_numbers[index], name)
        if reply.tool_names:
            self.has_tool_calls = True
            self._tool_names[index] = ", ".join(reply.tool_names)
        return reply.target

    def _read_targets(self) -> list[tuple[str, ...]]:
        row_indices = range(len(self._table.row_numbers))
        columns = [
            [self._record_reply(name, i, self._parse_conversation(name, i)[1]) for i in row_indices]
            if name in self._message_columns
            else self._table.columns[name]
            for name in self._options.targets
        ]
        if not columns:
            return [() for _ in row_indices]
        return list(map(self._parse_targets, zip(*columns, strict=True)))

    def _parse_targets(self, cells: Sequence[Cell]) -> tuple[str, ...]:
        targets: list[str] = []
        for cell in cells:
            if not isinstance(cell, str):
                targets += self._options.parse_list_target(cell)
            elif separator := self._options.target_separator:
                targets += map(str.strip, cell.split(separator))
            else:
                targets.append(cell)
        return tuple(filter(None, targets))

    def _read_transcripts(self, name: str) -> list[Cell]:
        """Return a column's transcripts, and record the targets and system messages in it."""
        transcripts: list[Cell] = []
        for index, row_number in enumerate(self._table.row_numbers):
            messages, reply = self._parse_conversation(name, index)
            if self._options.needs_targets and (target := self._record_reply(name, index, reply)):
                self._targets[index] = (target,)
            system = ""
            if name == self.conversation_column:
                if messages and messages[0]["role"] == "system":
                    system = (messages.pop(0)["content"] or "").strip()
                self.system_messages.append(sys.intern(system))
            transcripts.append(transcript := conversations.format_transcript(messages))
            check_unicode(self._source, system + transcript, row_number, name)
        return transcripts

    def _find_complete_rows(self) -> list[int]:
        options = self._options
        inputs = (
            self._columns[self.conversation_column] if self.conversation_column else self._texts
        )
        is_complete = [
            bool(text and (targets or not options.needs_targets))
            for text, targets in zip(inputs, self._targets, strict=True)
        ]
        indices = [index for index, flag in enumerate(is_complete) if flag]
        if not (incomplete_count := len(is_complete) - len(indices)):
            return indices
        first = is_complete.index(False)
        location = f"{self._source}, row {self._table.row_numbers[first]}"
        if options.skip_incomplete and indices:
            self.notes.append(
                f"Rows left out for an empty input or answer: {incomplete_count:,}. "
                f"The first is {location}."
            )
            return indices
        remedy = "Fill it in, or set task.skip_incomplete=true." if indices else "Fill it in."
        if not inputs[first]:
            problem = f"column '{self.conversation_column or options.inputs[0]}' is empty"
        elif options.targets:
            problem = f"column '{options.targets[0]}' is empty"
        else:
            problem = f"column '{self.conversation_column}' does not end with an assistant's answer"
            remedy += " If the answers are in another column, name it in task.target."
        raise AcingError(f"{location}, {problem} (such rows: {incomplete_count:,}). {remedy}")


def _read_with_fallbacks(
    read_columns: Callable[[Sequence[str]], Table], options: ColumnOptions
) -> tuple[Table, ColumnOptions]:
    """Read the columns. A conversation stands in for absent columns with the default names."""
    try:
        return read_columns(options.names), options
    except MissingColumnError as error:
        present_names = error.present_names

        def is_absent(names: Sequence[str]) -> bool:
            return bool(find_missing_names(names, present_names))

        fallback = options
        if options.inputs == DEFAULT_INPUTS and is_absent(DEFAULT_INPUTS):
            found = tuple(name for name in CONVERSATION_COLUMNS if not is_absent([name]))
            fallback = replace(fallback, inputs=found[:1] or DEFAULT_INPUTS)
        if options.targets == DEFAULT_TARGETS and is_absent(DEFAULT_TARGETS):
            fallback = replace(fallback, targets=())
        if fallback == options or is_absent(fallback.inputs):
            raise
        table = read_columns(fallback.names)
        detected = (conversations.is_conversation_column(table.columns[n]) for n in fallback.inputs)
        if not (options.messages or sum(detected) == 1):
            raise
        return table, fallback


def _get_tool_parameters(record: Record) -> dict[str, Any]:
    """Return the request parameters that OpenAI's chat format stores beside `messages`."""
    values = {get_column_key(str(name)): value for name, value in record.items()}
    tools: Any = values.get("tools", values.get("functions"))
    tools = tools.tolist() if hasattr(tools, "tolist") else tools
    if isinstance(tools, str) and tools:
        tools = conversations.parse_literal(tools) if tools.startswith(("[", "{")) else None
    if not isinstance(tools, list | dict) or not tools:
        return {}
    parameters: dict[str, Any] = {"tools": normalize_tools(tools)}
    if isinstance(is_parallel := values.get("parallel_tool_calls"), bool):
        parameters["parallel_tool_calls"] = is_parallel
    return parameters


def _join_cell(cell: Cell) -> str:
    return cell if isinstance(cell, str) else ", ".join(cell)


def _format_inputs(columns: dict[str, list[Cell]]) -> list[str]:
    """Return one column as it is, or several as a `name: value` line for each non-empty cell."""
    if len(columns) == 1:
        return list(map(_join_cell, *columns.values()))
    return [
        "\n".join(
            f"{n}: {_join_cell(cell)}" for n, cell in zip(columns, cells, strict=True) if cell
        )
        for cells in zip(*columns.values(), strict=True)
    ]
