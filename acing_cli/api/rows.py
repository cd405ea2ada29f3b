"""Converting a caller's rows to dicts of JSON values."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic_core import to_jsonable_python

from acing_cli.core.errors import AcingError

Row = dict[str, Any]


def list_items(rows: Iterable[Any], parameter: str) -> list[Any]:
    """Return the items of `rows`, or the records of a pandas DataFrame.

    `parameter` names `rows` in errors.
    """
    if hasattr(rows, "convert_dtypes") and hasattr(rows, "columns"):
        frame: Any = rows
        if not frame.columns.is_unique:
            name = frame.columns[frame.columns.duplicated()][0]
            raise AcingError(f"{parameter} has two columns named {name!r}; rename one.")
        frame = frame.convert_dtypes().astype(object)  # an integer column with gaps stays integer
        rows = frame.where(frame.notna(), None).to_dict("records")
    if isinstance(rows, str | os.PathLike | Mapping) or not isinstance(rows, Iterable):
        raise AcingError(
            f"{parameter} must be a list of rows or a pandas DataFrame, not a "
            f"{type(rows).__name__}. For a file, pass for example pandas.read_csv(path)."
        )
    if not (items := list(rows)):
        raise AcingError(f"{parameter} has no rows.")
    return items


def convert_to_row(item: Any, origin: str) -> Row:
    """Return `item` as a dict of JSON values. `origin`, such as `train[3]`, names it in errors.

    An item is a mapping, an object with fields (named tuple, dataclass, pydantic model), an
    `(input, target)` pair, or an input text alone.
    """
    try:
        value = to_jsonable_python(
            item._asdict() if hasattr(item, "_asdict") else item,
            fallback=_convert_unknown_type,
            inf_nan_mode="null",
        )
    except ValueError as error:
        raise AcingError(f"{origin} cannot be converted to JSON: {error}.") from None
    if isinstance(value, dict):
        return value
    if isinstance(value, str):
        return {"input": value}
    if isinstance(value, list) and len(value) == 2:
        return {"input": value[0], "target": value[1]}
    raise AcingError(
        f"{origin} must be a dict of columns or an (input, target) pair, but is {item!r:.80}."
    )


def _convert_unknown_type(value: Any) -> Any:
    if hasattr(value, "items"):  # a mapping, or a class like one, such as dspy.Example
        return dict(value.items())
    if hasattr(value, "tolist"):  # a NumPy array or scalar
        return value.tolist()
    if hasattr(value, "__dict__"):
        return vars(value)
    raise ValueError(f"it contains a value of type {type(value).__name__}")
