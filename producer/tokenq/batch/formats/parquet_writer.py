"""Writes Parquet. Columns from Parquet keep their types, and the others get one that fits."""

from collections.abc import Sequence
from datetime import date, datetime, time
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from tokenq.batch.formats import arrow
from tokenq.batch.formats.cells import Typed, distinct, text_of
from tokenq.batch.formats.spool import Spool

_TYPES = {
    frozenset({"boolean"}): pa.bool_(),
    frozenset({"integer"}): pa.int64(),
    frozenset({"long"}): pa.int64(),
    frozenset({"integer", "long"}): pa.int64(),
    frozenset({"number"}): pa.float64(),
    frozenset({"integer", "number"}): pa.float64(),
    frozenset({"string"}): pa.string(),
    frozenset({"date"}): pa.date32(),
    frozenset({"datetime"}): pa.timestamp("us"),
    frozenset({"date", "datetime"}): pa.timestamp("us"),
    frozenset({"time"}): pa.time64("us"),
}
_KINDS = {bool: "boolean", int: "integer", float: "number", str: "string", list: "array"}
_PARSERS = {
    pa.date32(): date.fromisoformat,
    pa.timestamp("us"): datetime.fromisoformat,
    pa.time64("us"): time.fromisoformat,
}


def store(cell: Any) -> Any:
    """A date or a time becomes `{kind: text}`, so objects become their JSON."""
    if type(cell) is Typed:
        return {cell.kind: cell.value} if cell.kind else cell.value
    if type(cell) is dict or (type(cell) is list and {dict, list} & set(map(type, cell))):
        return text_of(cell)
    return cell


def write(spool: Spool, path: Path, outline: str | None, expected: list[str | None]) -> None:
    """`outline` is of the first columns, and `expected` has JSON's names for the types of all."""
    known = arrow.empty_table(outline) if outline else pa.record_batch({})
    first, names = known.num_columns, distinct(spool.header)
    surveys = [_Survey(kind) for kind in expected[first:]]
    for rows in spool.chunks():
        for at, survey in enumerate(surveys, first):
            survey.add([row[at] for row in rows])
    fields = [field.with_name(name) for field, name in zip(known.schema, names, strict=False)]
    fields += map(pa.field, names[first:], [survey.type() for survey in surveys])
    schema = pa.schema(fields, known.schema.metadata)
    with path.open("wb") as file, pq.ParquetWriter(file, schema, compression="zstd") as writer:
        for rows in spool.chunks():
            values = list(map(list, zip(*rows, strict=True)))
            columns = list(map(arrow.column_of, values, known.columns))
            columns += map(_Survey.column, surveys, values[first:])
            writer.write_batch(pa.record_batch(columns, schema=schema))


class _Survey:
    """Finds the one type that holds all of a column's values unchanged. Failing that, text."""

    def __init__(self, expected: str | None) -> None:
        self._expected = expected
        self._kinds: set[str] = {"number"} if expected == "number" else set()
        self._items: set[str] = set()

    def add(self, values: list[Any]) -> None:
        self._kinds |= (kinds := _kinds_of(values))
        if "array" in kinds:
            self._items |= _kinds_of(
                list(chain.from_iterable(v for v in values if type(v) is list))
            )

    def type(self) -> pa.DataType:
        kinds = frozenset(self._kinds or [self._expected or "string"])
        if kinds != {"array"}:
            return _TYPES.get(kinds, pa.string())
        if self._expected == "output":  # an embedding
            return pa.list_(pa.float32())
        item = _TYPES.get(frozenset(self._items or ["string"]))
        return pa.string() if item is None else pa.list_(item)

    def column(self, values: Sequence[Any]) -> pa.Array:
        kind = self.type()
        if parse := _PARSERS.get(kind):
            values = [None if value is None else parse(_untagged(value)) for value in values]
        elif kind == pa.string() and self._kinds - {"string"}:
            values = [None if value is None else text_of(_untagged(value)) for value in values]
        return pa.array(values, kind)


def _untagged(value: Any) -> Any:
    return next(iter(value.values())) if type(value) is dict else value


def _kinds_of(values: list[Any]) -> set[str]:
    present = set(map(type, values))
    kinds = {_KINDS[kind] for kind in present & _KINDS.keys()}
    if dict in present:
        kinds.update(kind for value in values if type(value) is dict for kind in value)
    if int in present:
        integers = [value for value in values if type(value) is int]
        low, high = min(integers), max(integers)
        if max(-low, high) > 2**53:  # which a float cannot hold
            kinds.add("long" if low >= -(2**63) and high < 2**63 else "huge")
    return kinds
