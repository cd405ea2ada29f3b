"""Read Parquet."""

import json
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from acing_cli.datasets.readers import errors, limits
from acing_cli.datasets.readers.names import find_column_index
from acing_cli.datasets.readers.table import Cell, Record, Row, Table, collect_rows
from acing_cli.datasets.readers.values import convert_to_cell, format_scalar

_BATCH_ROWS = 256  # small, since a value that is stored once can be repeated on every row
_ZERO_FRACTION = re.compile(r"\.0+(?!\d)")


def read_parquet(path: Path, names: Sequence[str]) -> Table:
    """Read the columns `names`. The other columns are read only for `Table.read_records`."""
    with _open_parquet(path) as file:
        stored_names = [_find_stored_name(path, name, file.schema_arrow.names) for name in names]
        _check_size(path, file.metadata, stored_names)
        table = collect_rows(path, names, _iterate_rows(path, file, stored_names), dict)

    def read_records(indices: Sequence[int]) -> list[Record]:
        return _read_records(path, [table.row_numbers[i] - 1 for i in indices], stored_names)

    return replace(table, read_records=read_records)


@contextmanager
def _open_parquet(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        with path.open("rb") as source:
            yield pq.ParquetFile(source, pre_buffer=False, page_checksum_verification=True)
    except PermissionError:
        raise
    except (pa.ArrowException, OSError, ValueError, KeyError, OverflowError) as error:
        raise errors.build_corrupt_file_error(path, "Parquet", error) from None


def _find_stored_name(path: Path, name: str, present_names: Sequence[str]) -> str:
    index = find_column_index(path, name, present_names)
    if index is None:
        raise errors.build_missing_column_error(path, name, present_names)
    return present_names[index]


def _check_size(path: Path, metadata: pq.FileMetaData, stored_names: Sequence[str]) -> None:
    if metadata.num_rows > limits.MAX_ROWS:
        raise errors.build_row_count_error(path)
    prefixes = tuple(f"{name}." for name in stored_names)  # nested columns are stored as name.part
    column_indices = [
        i
        for i in range(metadata.num_columns)
        if f"{metadata.schema.column(i).path}.".startswith(prefixes)
    ]
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    size = sum(group.column(i).total_uncompressed_size for group in groups for i in column_indices)
    if size > limits.MAX_EXPANDED_BYTES:
        raise errors.build_expanded_size_error(path)


def _iterate_batches(
    path: Path, file: pq.ParquetFile, stored_names: Sequence[str]
) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Yield each batch with the index of its first row."""
    start = 0
    byte_count = 0
    for batch in file.iter_batches(_BATCH_ROWS, columns=stored_names, use_threads=False):
        byte_count += batch.nbytes
        if byte_count > limits.MAX_EXPANDED_BYTES:
            raise errors.build_expanded_size_error(path)
        yield start, batch
        start += batch.num_rows


def _iterate_rows(path: Path, file: pq.ParquetFile, stored_names: Sequence[str]) -> Iterator[Row]:
    for start, batch in _iterate_batches(path, file, stored_names):
        columns = [_convert_column(batch.column(name)) for name in stored_names]
        for row_number, cells in enumerate(zip(*columns, strict=True), start + 1):
            if any(cells):
                yield row_number, cells, None


def _read_records(path: Path, indices: list[int], requested_names: Sequence[str]) -> list[Record]:
    """Return the rows at `indices` as JSON values, without binary columns such as images."""
    sorted_indices = sorted(indices)
    records: dict[int, Record] = {}
    with _open_parquet(path) as file:
        names = [
            field.name
            for field in file.schema_arrow
            if field.name in requested_names or "binary" not in str(field.type)
        ]
        for start, batch in _iterate_batches(path, file, names):
            first = bisect_left(sorted_indices, start)
            last = bisect_left(sorted_indices, start + batch.num_rows)
            for index in sorted_indices[first:last]:
                row = batch.slice(index - start, 1)
                record = {name: _convert_value(row.column(name)) for name in names}
                records[index] = json.loads(json.dumps(record, default=format_scalar))
    return [records[index] for index in indices]


def _convert_value(column: pa.Array) -> object:
    if pa.types.is_timestamp(column.type):  # `datetime` cannot hold nanoseconds
        return _convert_column(column)[0] or None
    return _drop_null_fields(column.to_pylist(maps_as_pydicts="lossy")[0])


def _drop_null_fields(value: object) -> object:
    """A struct has the union of all rows' fields, with null for those that this row lacks."""
    if isinstance(value, dict):
        return {key: _drop_null_fields(item) for key, item in value.items() if item is not None}
    return list(map(_drop_null_fields, value)) if isinstance(value, list) else value


def _convert_column(column: pa.Array) -> list[Cell]:
    # Arrow spells these as they were written; Python would turn float32 0.1 into 0.10000000149.
    if pa.types.is_floating(column.type):
        return ["" if text in (None, "nan") else text for text in column.cast("string").to_pylist()]
    if pa.types.is_date(column.type) or pa.types.is_timestamp(column.type):
        return [_ZERO_FRACTION.sub("", text or "") for text in column.cast("string").to_pylist()]
    is_list = pa.types.is_list(column.type) or pa.types.is_large_list(column.type)
    if is_list and pa.types.is_floating(column.type.value_type):
        column = column.cast(pa.large_list(pa.string()))
    if pa.types.is_nested(column.type):
        return list(map(convert_to_cell, column.to_pylist(maps_as_pydicts="strict")))
    return list(map(convert_to_cell, column.to_pylist()))
