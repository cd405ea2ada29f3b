"""Examples that are already in memory, for use from Python."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from acing_cli.core.errors import AcingError
from acing_cli.datasets.columns import CONVERSATION_COLUMNS, TableRows, get_column_key
from acing_cli.datasets.conversations import is_conversation_column
from acing_cli.datasets.example import Example
from acing_cli.datasets.readers import build_table
from acing_cli.datasets.rows import Rows
from acing_cli.tasks.table_task import TableTask


class ListTask(TableTask):
    """Examples from lists of dicts, of (input, answer) pairs, or of `Example`s.

    The column settings apply to dicts. By default the input is a column of messages or, without
    one, every column but the target and the group. A string in `components` is the text itself.
    """

    # The examples themselves decide the result, and they are part of the problem's identity.
    identity_excluded_fields = TableTask.identity_excluded_fields | {
        *("name", "examples", "test_examples", "target", "skip_incomplete")
    }

    name: str = "list"
    examples: list[Any]
    test_examples: list[Any] | None = None
    input: str | list[str] | None = None

    def read_tables(self, is_test_only: bool) -> list[TableRows | Rows]:
        """Read `examples` and `test_examples`."""
        lists = {"examples": self.examples, "test_examples": self.test_examples}
        given = [(key, items) for key, items in lists.items() if items is not None]
        return [self._read_items(*pair) for pair in (given[-1:] if is_test_only else given)]

    def _read_component(self, name: str, value: str | Path) -> str:
        return value.strip() if isinstance(value, str) else super()._read_component(name, value)

    def _read_items(self, key: str, items: Sequence[Any]) -> TableRows | Rows:
        if not items:
            raise AcingError(f"{key} is empty; add one item for each example.")
        if all(isinstance(item, Example) or _is_scalar_pair(item) for item in items):
            return Rows.from_examples([_to_example(item, i) for i, item in enumerate(items)])
        records = [_to_record(key, item, number) for number, item in enumerate(items, 1)]
        read_columns = partial(build_table, key, records)
        options = self.get_column_options(self._find_input_columns(key, records))
        return TableRows(key, key, read_columns, options)

    def _find_input_columns(self, key: str, records: Sequence[Mapping[Any, Any]]) -> list[str]:
        if self.input or self.messages:
            return []
        names = dict.fromkeys(str(name) for record in records for name in record)
        other_keys = set(map(get_column_key, [*(self.target or ()), self.group or ""]))
        inputs = [name for name in names if get_column_key(name) not in other_keys]
        if not inputs:
            raise AcingError(f"{key}: the rows have no input column beside the target.")
        for name in inputs:
            if get_column_key(name) in CONVERSATION_COLUMNS and is_conversation_column(
                build_table(key, records, [name]).columns[name]
            ):
                return [name]
        return inputs


def _is_pair(item: Any) -> bool:
    return isinstance(item, tuple | list) and len(item) == 2


def _is_scalar_pair(item: Any) -> bool:
    """NaN is excluded, so that it is reported as an empty cell."""
    return _is_pair(item) and all(isinstance(v, str | int | float) and v == v for v in item)


def _to_example(item: Example | Sequence[Any], index: int) -> Example:
    if isinstance(item, Example):
        return item
    return Example(str(item[0]), (str(item[1]),), origin=f"example {index}")


def _to_record(key: str, item: Any, number: int) -> Mapping[Any, Any]:
    if isinstance(item, Mapping):
        return item
    if _is_pair(item):
        return {"input": item[0], "target": item[1]}
    raise AcingError(
        f"{key}, row {number}: expected a dict or an (input, answer) pair, but got a "
        f"{type(item).__name__}. `Example`s cannot be mixed with dicts."
    )
