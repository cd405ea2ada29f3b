"""The base of the tasks whose examples are the rows of the user's own table."""

from abc import abstractmethod
from collections.abc import Sequence

from pydantic import field_validator

from acing_cli.core.errors import AcingError
from acing_cli.datasets.columns import DEFAULT_INPUTS, ColumnOptions, TableRows, get_column_key
from acing_cli.datasets.download import DataSource
from acing_cli.datasets.readers import format_json
from acing_cli.datasets.rows import Rows
from acing_cli.datasets.splits import select_test_rows, split_rows
from acing_cli.scoring.json_values import format_items
from acing_cli.scoring.text_metrics import NO_ITEMS
from acing_cli.tasks.base import Data, Protocol, Task


class TableTask(Task):
    """The column settings; docs/your-data.md describes them. Subclasses supply the tables."""

    input: str | list[str] | None = "input"
    target: str | list[str] | None = "target"
    messages: str | None = None
    target_separator: str | None = None
    group: str | None = None
    skip_incomplete: bool = False

    @field_validator("input", "target")
    @classmethod
    def _convert_to_list(cls, columns: str | list[str] | None) -> list[str] | None:
        if columns is not None and not columns:
            raise ValueError("name at least one column")
        return [columns] if isinstance(columns, str) else columns

    @abstractmethod
    def read_tables(self, is_test_only: bool) -> Sequence[TableRows | Rows]:
        """Return the main table, then any table of test rows; if `is_test_only`, only the last."""

    def hash_files(self) -> dict[str, str]:
        """Return the SHA-256 of each file by name."""
        return {}

    def read(self, seed: int, protocol: Protocol, source: DataSource) -> Data:
        """Read the tables and split their rows."""
        return self._read_data(seed, is_test_only=False)

    def read_test_rows(self, seed: int, protocol: Protocol, source: DataSource) -> Data:
        """Read every row of the test table, or else of the main table, as a test row."""
        return self._read_data(seed, is_test_only=True)

    def get_column_options(self, default_inputs: Sequence[str] = DEFAULT_INPUTS) -> ColumnOptions:
        """Return the checked column settings. `default_inputs` applies if `input` is None."""
        inputs = tuple(self.input or default_inputs)
        targets = tuple(self.target or ())
        if self.messages:
            others = () if inputs == DEFAULT_INPUTS or not self.input else inputs
            inputs = tuple(dict.fromkeys([*others, self.messages]))
        input_keys = set(map(get_column_key, inputs))
        if shared_keys := input_keys.intersection(map(get_column_key, targets)):
            raise AcingError(
                f"The column '{min(shared_keys)}' is in both task.input and task.target."
            )
        if "instruction" in input_keys and inputs[1:] and (self.template or self.template_file):
            raise AcingError("Rename the column 'instruction': in a template that is the prompt.")
        return ColumnOptions(
            inputs,
            targets,
            self._parse_list_target,
            messages=self.messages,
            group=self.group,
            target_separator=self.target_separator,
            skip_incomplete=self.skip_incomplete,
            needs_targets=self.target is not None,
            prefers_tool_calls=self.metric in ("exact", "tool_call"),
        )

    def _read_data(self, seed: int, is_test_only: bool) -> Data:
        sources = self.read_tables(is_test_only)
        tables = [source for source in sources if isinstance(source, TableRows)]
        columns = {table.conversation_column for table in tables}
        if len(columns) > 1 or (any(columns) and len(tables) < len(sources)):
            raise AcingError(
                "Only one of the training rows and the test rows holds conversations; name their "
                "column in task.messages, or store both in the same way."
            )
        system_messages = {message for table in tables for message in table.system_messages}
        shared_message = min(system_messages) if len(system_messages) == 1 else ""
        rows = [s.to_rows(shared_message) if isinstance(s, TableRows) else s for s in sources]
        options = self.get_split_options(seed)
        if is_test_only:
            splits, notes = select_test_rows(rows[0], options)
        else:
            splits, notes = split_rows(rows[0], rows[1] if rows[1:] else None, options)
        if len(system_messages) > 1:
            notes.append(
                "The conversations have different system messages, so each is sent as part of its "
                "row, after the prompt."
            )
        column = next(iter(columns), None)
        return Data(
            splits,
            self.hash_files(),
            notes=[note for table in tables for note in table.notes] + notes,
            has_targets=self.target is not None,
            has_tool_calls=any(table.has_tool_calls for table in tables),
            conversation_column=column and get_column_key(column),
            system_message=shared_message,
        )

    def _parse_list_target(self, items: tuple[str, ...]) -> Sequence[str]:
        """Each item is an accepted answer, unless the metric compares whole lists."""
        if self.metric == "set":
            return [format_items(items) or NO_ITEMS]
        is_json_metric = self.metric in ("json", "json_fields", "tool_call") or self.tools_file
        if is_json_metric and not (items and items[0].startswith(("{", "["))):
            return [format_json(list(items))]
        return items
