"""Find the rows of a JSON Lines file, a JSON array, or a JSON object that holds a table."""

import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TextIO

from acing_cli.datasets.readers.errors import FileError, build_encoding_error
from acing_cli.datasets.readers.json_stream import SHAPE_ADVICE, Item, JsonStream, parse_value
from acing_cli.datasets.readers.names import find_missing_names
from acing_cli.datasets.readers.text_file import has_undecoded_bytes, read_lines
from acing_cli.datasets.readers.values import format_json

# The key of an array or object at the top level, and its members' source texts by index or key.
Container = tuple[str, dict[str, str]]


def iterate_line_items(path: Path, file: TextIO) -> Iterator[Item]:
    """Yield the value on each non-empty line."""
    for line_number, line in enumerate(read_lines(path, file), 1):
        if not (text := line.strip()):
            continue
        try:
            value, end = parse_value(text)
            if end < len(text):
                raise json.JSONDecodeError("Extra data", text, end)
        except json.JSONDecodeError as error:
            if has_undecoded_bytes(text):
                raise build_encoding_error(path, line_number) from None
            problem = (
                f"this is not valid JSON ({error.msg}: character {error.colno}); write one whole "
                "object on each line, or name the file .json if it is one array."
            )
            raise FileError(path, problem, line_number) from None
        yield line_number, value, text


def iterate_document_items(path: Path, file: TextIO, names: Sequence[str]) -> Iterator[Item]:
    """Yield the rows of a JSON document. `names` tells a table of rows from one of columns."""
    stream = JsonStream(path, file)
    if stream.peek_character() == "[":
        yield from stream.iterate_items()
    elif stream.peek_character() == "{":
        yield from _iterate_object_rows(path, stream, names)
    elif stream.peek_character():
        raise stream.build_syntax_error("Expecting '['")
    if stream.peek_character():
        raise stream.build_syntax_error("Extra data after the end")


def _iterate_object_rows(path: Path, stream: JsonStream, names: Sequence[str]) -> Iterator[Item]:
    """Yield the one array of objects in {"version": 1, "data": [...]}, or else a pandas layout."""
    rows_key = None
    containers: list[Container] = []
    for key in stream.iterate_keys():
        if stream.peek_character() == "{":
            containers.append((key, {k: stream.read_value()[1] for k in stream.iterate_keys()}))
            continue
        if stream.peek_character() != "[":
            stream.read_value()
            continue
        has_rows = False
        texts: dict[str, str] = {}
        for number, value, text in stream.iterate_items():
            if not has_rows and _is_row(key, value, names):
                if rows_key is not None:
                    problem = f"both '{rows_key}' and '{key}' hold an array of objects; keep one."
                    raise FileError(path, problem)
                rows_key = key
                has_rows = True
                yield from _parse_items(texts.values())  # the caller rejects all but nulls
            if has_rows:
                yield number, value, text
            else:
                texts[str(number - 1)] = text
        containers.append((key, texts))
    if stream.peek_character():
        problem = "more follows the first object; name the file .jsonl if each line is an example."
        raise FileError(path, problem)
    if rows_key is None:
        yield from _parse_items(_build_row_texts(path, containers, names))


def _is_row(array_key: str, value: object, names: Sequence[str]) -> bool:
    """An object is a row, unless it is a cell of a requested column that is stored as an array."""
    if not isinstance(value, tuple):
        return False
    is_requested_array = not find_missing_names([array_key], names)
    return not (is_requested_array and find_missing_names(names, (key for key, _ in value)))


def _build_row_texts(
    path: Path, containers: list[Container], names: Sequence[str]
) -> Iterator[str]:
    """Yield each row as a JSON object, from pandas' `split`, `index` or `columns` orientation."""
    containers = [(key, members) for key, members in containers if members]
    if not containers:
        raise FileError(path, f"it holds no array of examples; {SHAPE_ADVICE}")
    members_by_key = dict(containers)
    first_key, first_members = containers[0]
    if {"columns", "data"} <= members_by_key.keys() <= {"columns", "data", "index"}:
        column_names = [str(json.loads(text)) for text in members_by_key["columns"].values()]
        for number, row, _ in _parse_items(members_by_key["data"].values()):
            if not isinstance(row, list) or len(row) != len(column_names):
                raise FileError(path, f"the row needs {len(column_names)} values.", number)
            yield format_json(tuple(zip(column_names, row, strict=True)))
    elif _is_keyed_by_row(members_by_key, first_members, names):
        for _, members in containers:
            yield _join_members(members.items())
    else:
        for key, members in containers:
            if members.keys() != first_members.keys():
                problem = f"the columns '{first_key}' and '{key}' do not have the same rows."
                raise FileError(path, problem)
        for index in first_members:
            yield _join_members((key, members[index]) for key, members in containers)


def _is_keyed_by_row(
    outer_keys: Collection[str], inner_keys: Collection[str], names: Sequence[str]
) -> bool:
    missing_outer_count = len(find_missing_names(names, outer_keys))
    missing_inner_count = len(find_missing_names(names, inner_keys))
    if missing_outer_count == missing_inner_count:
        return all(key.isdigit() for key in outer_keys)
    return missing_inner_count < missing_outer_count


def _join_members(members: Iterable[tuple[str, str]]) -> str:
    return "{" + ",".join(f"{json.dumps(key)}:{text}" for key, text in members) + "}"


def _parse_items(texts: Iterable[str]) -> Iterator[Item]:
    for number, text in enumerate(texts, 1):
        yield number, parse_value(text)[0], text
