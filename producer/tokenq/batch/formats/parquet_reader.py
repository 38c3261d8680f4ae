"""Reads Parquet, a few rows at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tokenq.batch.errors import BadFile
from tokenq.batch.formats import arrow
from tokenq.batch.formats.tables import Table, Template
from tokenq.batch.formats.unpacking import MAX_COLUMNS, Budget, damage_as
from tokenq.batch.options import Options
from tokenq.batch.rows import Contents, Row

MAX_ROW_BYTES = 64 * 1024 * 1024
_BYTES_AT_ONCE = 8 * 1024 * 1024
_ROWS_AT_ONCE = 2048


@contextmanager
def read(source: Path, raw: IO[bytes], options: Options) -> Iterator[Contents]:
    with damage_as(f"{source} is not a Parquet file, or is damaged or incomplete"):
        file = _open(raw)
        header = file.schema_arrow.names
        if len(header) > MAX_COLUMNS:
            raise BadFile(f"{source} has more than the limit of {MAX_COLUMNS:,} columns")
        table = Table(header, Template.for_typed(options, header), source)
        steps = _steps(source, raw, file)
        first = next(_batches(file, steps), None)
        outline = None if first is None else arrow.outline_of(first)
    rows = _rows(source, _batches(file, steps), table)
    yield Contents("typed", rows, header, outline=outline, count=file.metadata.num_rows)


def _open(raw: IO[bytes], **how: object) -> pq.ParquetFile:
    # Spark's timestamps are microseconds, and as nanoseconds the year 9999 would wrap around.
    return pq.ParquetFile(
        raw, buffer_size=2**20, pre_buffer=False, coerce_int96_timestamp_unit="us", **how
    )


def _steps(source: Path, raw: IO[bytes], file: pq.ParquetFile) -> dict[int, int]:
    """How many rows to read at once from each row group. Refuses a file that unpacks too far."""
    metadata = file.metadata
    groups = {at: metadata.row_group(at) for at in range(metadata.num_row_groups)}
    groups = {at: group for at, group in groups.items() if group.num_rows > 0}
    sizes = {at: _stated_size(group) for at, group in groups.items()}
    Budget(source).spend(sum(sizes.values()), sum(group.num_rows for group in groups.values()))

    steps = {}
    for at, group in groups.items():
        row_bytes = sizes[at] // group.num_rows + 1
        if row_bytes <= MAX_ROW_BYTES:
            row_bytes = max(row_bytes, _repeated_bytes(raw, metadata, at))
        if row_bytes > MAX_ROW_BYTES:
            raise BadFile(f"{source} has rows of more than the limit of {MAX_ROW_BYTES:,} bytes")
        # With prefixes left out, each row can be as long as all that is stored.
        prefixes = sum(chunk.total_uncompressed_size for chunk in _texts(group, "DELTA_BYTE_ARRAY"))
        most = min(_BYTES_AT_ONCE // row_bytes, 2**30 // (prefixes + 1), _ROWS_AT_ONCE)
        steps[at] = max(most, 1)
    budget = Budget(source)
    for batch in _batches(file, steps):  # far quicker than to find it out while rows are checked
        budget.spend(sum(map(_unpacked_size, batch.columns)))
    return steps


def _stated_size(group: pq.RowGroupMetaData) -> int:
    chunks = map(group.column, range(group.num_columns))
    return sum(max(chunk.total_uncompressed_size, 4 * chunk.num_values) for chunk in chunks)


def _texts(group: pq.RowGroupMetaData, encoding: str) -> Iterator[pq.ColumnChunkMetaData]:
    for chunk in map(group.column, range(group.num_columns)):
        if "BYTE_ARRAY" in chunk.physical_type and encoding in " ".join(chunk.encodings):
            yield chunk


def _repeated_bytes(raw: IO[bytes], metadata: pq.FileMetaData, at: int) -> int:
    """A value in a dictionary is stored once, and is unpacked for each row that has it."""
    paths = [chunk.path_in_schema for chunk in _texts(metadata.row_group(at), "DICTIONARY")]
    if not paths:
        return 0
    file = _open(raw, metadata=metadata, read_dictionary=paths)
    first = next(file.iter_batches(1, [at], use_threads=False))
    return sum(map(_longest_entry, first.columns))


def _longest_entry(column: pa.Array) -> int:
    if pa.types.is_dictionary(column.type):
        return int(pc.max(pc.binary_length(column.dictionary)).as_py() or 0)
    if pa.types.is_struct(column.type):
        return sum(map(_longest_entry, column.flatten()))
    if pa.types.is_fixed_size_binary(column.type):
        return int(column.type.byte_width)
    return _longest_entry(column.values) if pa.types.is_nested(column.type) else 0


def _unpacked_size(column: pa.Array) -> int:
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    return int(column.nbytes)


def _batches(file: pq.ParquetFile, steps: dict[int, int]) -> Iterator[pa.RecordBatch]:
    for group, step in steps.items():
        yield from file.iter_batches(step, [group], use_threads=False)


def _rows(source: Path, batches: Iterator[pa.RecordBatch], table: Table) -> Iterator[Row]:
    number = 0
    for batch in batches:
        columns = []
        for name, column in zip(table.header, batch.columns, strict=True):
            with damage_as(f"{source}: cannot read the column {name!r:.40}, of {column.type}"):
                columns.append(arrow.cells_of(column))
        for cells in zip(*columns, strict=True):
            number += 1
            yield table.row(number, list(cells))
