"""Parse a JSON file value by value, since parsing it whole takes many times its size in memory."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from acing_cli.datasets.readers import errors, limits
from acing_cli.datasets.readers.errors import FileError
from acing_cli.datasets.readers.text_file import BYTE_ORDER_MARK, has_undecoded_bytes
from acing_cli.datasets.readers.values import JsonLiteral

Item = tuple[int, object, str]  # the 1-based number, the parsed value, and its source text

SHAPE_ADVICE = 'write an array of objects, such as [{"text": "...", "label": "..."}].'

parse_value = json.JSONDecoder(
    object_pairs_hook=tuple, parse_float=JsonLiteral, parse_int=JsonLiteral
).raw_decode
_search_non_space = re.compile(f"[^ \t\n{BYTE_ORDER_MARK}]").search
_match_comma = re.compile(r"[ \t\n]*,").match


class JsonStream:
    """A cursor in a buffer that always extends at least one row's limit beyond it."""

    def __init__(self, path: Path, file: TextIO) -> None:
        self._path = path
        self._file = file
        self._buffer = ""
        self._offset = 0
        self._refill_offset = 0
        self._discarded_line_count = 0
        self._row_number: int | None = None

    def peek_character(self) -> str:
        """Move to the next character that is not white space and return it, or "" at the end."""
        while True:
            match = _search_non_space(self._buffer, self._offset)
            self._offset = match.start() if match else len(self._buffer)
            if self._offset < self._refill_offset:
                return match[0] if match else ""
            self._refill_buffer()

    def read_value(self) -> tuple[object, str]:
        """Return the next value and its source text."""
        self.peek_character()
        start = self._offset
        try:
            value, self._offset = parse_value(self._buffer, start)
        except json.JSONDecodeError as error:
            # The decoder reports a string that the buffer cut short at the string's start.
            end = len(self._buffer) if error.msg.startswith("Unterminated") else error.pos
            if end - start > limits.MAX_ROW_CHARACTERS:
                raise self._build_length_error() from None
            self._offset = error.pos
            raise self.build_syntax_error(error.msg) from None
        if self._offset - start > limits.MAX_ROW_CHARACTERS:
            raise self._build_length_error()
        return value, self._buffer[start : self._offset]

    def iterate_items(self) -> Iterator[Item]:
        """Yield the items of the array that starts at the cursor."""
        for number in self._iterate_members("]"):
            self._row_number = number
            yield number, *self.read_value()
        self._row_number = None

    def iterate_keys(self) -> Iterator[str]:
        """Yield the keys of the object that starts at the cursor; the caller reads each value."""
        for _ in self._iterate_members("}"):
            if self.peek_character() != '"':
                raise self.build_syntax_error("Expecting a key in double quotes")
            key = self.read_value()[0]
            self._consume_character(":")
            yield str(key)

    def build_syntax_error(self, reason: str) -> FileError:
        """Return the error for invalid JSON at the cursor."""
        if has_undecoded_bytes(self._buffer[self._offset : self._offset + 4]):
            return errors.build_encoding_error(self._path, self._row_number)
        line_number = self._discarded_line_count + self._buffer.count("\n", 0, self._offset) + 1
        problem = f"this is not valid JSON ({reason}: line {line_number}); {SHAPE_ADVICE}"
        return FileError(self._path, problem, self._row_number)

    def _iterate_members(self, closing_character: str) -> Iterator[int]:
        self._offset += 1
        if self.peek_character() == closing_character:
            self._offset += 1
            return
        number = 1
        yield number
        while True:
            if comma := _match_comma(self._buffer, self._offset):  # the usual case, and faster
                self._offset = comma.end()
            elif self._consume_character("," + closing_character) == closing_character:
                return
            number += 1
            if number > limits.MAX_ROWS + 1:  # the exact limit is checked on the rows
                raise errors.build_row_count_error(self._path)
            yield number

    def _consume_character(self, expected: str) -> str:
        character = self.peek_character()
        if not character or character not in expected:
            raise self.build_syntax_error("Expecting " + " or ".join(map(repr, expected)))
        self._offset += 1
        return character

    def _build_length_error(self) -> FileError:
        if self._row_number is None:
            problem = (
                f"a value is over the limit of {limits.MAX_ROW_CHARACTERS:,} characters, or the "
                f"examples are not at the top level; {SHAPE_ADVICE}"
            )
            return FileError(self._path, problem)
        return errors.build_row_length_error(self._path, self._row_number)

    def _refill_buffer(self) -> None:
        lookahead = 2 * limits.MAX_ROW_CHARACTERS
        chunk = self._file.read(2 * lookahead)
        self._discarded_line_count += self._buffer.count("\n", 0, self._offset)
        self._buffer = self._buffer[self._offset :] + chunk
        self._offset = 0
        self._refill_offset = len(self._buffer) - lookahead if chunk else len(self._buffer) + 1
