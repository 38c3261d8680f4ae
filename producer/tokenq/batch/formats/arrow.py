"""Turns Arrow's columns into cells that JSON can hold, and those back into the same columns."""

import base64
from collections.abc import Callable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types
from pydantic_core import to_jsonable_python

from tokenq.batch.formats.cells import Typed

_MOST_CATEGORY_BYTES = 64 * 1024
_KINDS: dict[Any, Callable[[Any], bool]] = {
    "date": types.is_date,
    "datetime": types.is_timestamp,
    "time": types.is_time,
    "decimal": types.is_decimal,
}


def cells_of(column: pa.Array) -> list[Any]:
    kind = column.type
    if types.is_dictionary(kind):
        return cells_of(column.dictionary_decode())
    if _is_simple(kind):
        return list(column.to_pylist())
    exact = _json(column.cast(_with_leaves(kind, _exact_leaf)))
    shown = _shown(column)
    name = next((name for name, test in _KINDS.items() if test(kind)), None)
    return [None if e is None else Typed(s, e, name) for s, e in zip(shown, exact, strict=True)]


def column_of(values: list[Any], like: pa.Array) -> pa.Array:
    """From the exact form of each cell."""
    kind = like.type
    if types.is_dictionary(kind):
        column = column_of(values, like.dictionary)
        categories = pc.unique(pa.concat_arrays([like.dictionary, column.drop_null()]))
        indices = pc.index_in(column, categories).cast(kind.index_type)
        return pa.DictionaryArray.from_arrays(indices, categories, ordered=kind.ordered)
    exact = _with_leaves(kind, _exact_leaf)
    if "binary" in str(exact) or "map<" in str(exact):
        values = [_restored(value, exact) for value in values]
    return pa.array(values, exact).cast(kind)


def outline_of(batch: pa.RecordBatch) -> str:
    """The table without its rows: its types, its metadata and the order of its categories."""
    columns = [
        column.slice(0, 0)
        if types.is_dictionary(column.type) and column.dictionary.nbytes < _MOST_CATEGORY_BYTES
        else pa.nulls(0, column.type)
        for column in batch.columns
    ]
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as stream:
        stream.write_batch(pa.record_batch(columns, schema=batch.schema))
    return base64.b64encode(sink.getvalue()).decode()


def empty_table(outline: str) -> pa.RecordBatch:
    return pa.ipc.open_stream(base64.b64decode(outline)).read_next_batch()


def is_bytes(kind: pa.DataType) -> bool:
    tests = types.is_binary, types.is_large_binary, types.is_fixed_size_binary, types.is_binary_view
    return any(test(kind) for test in tests)


def _is_simple(kind: pa.DataType) -> bool:
    return bool(
        types.is_integer(kind)
        or kind in (pa.string(), pa.large_string(), pa.string_view())
        or kind in (pa.float64(), pa.bool_(), pa.null())
    )


def _json(column: pa.Array) -> Any:
    return to_jsonable_python(column.to_pylist(), bytes_mode="base64")


def _shown(column: pa.Array) -> list[Any]:
    kind = column.type
    if types.is_float32(kind):  # so that 0.1 does not become 0.10000000149
        return list(column.cast(pa.string()).cast(pa.float64()).to_pylist())
    if types.is_decimal(kind):
        return [None if value is None else f"{value:f}" for value in column.to_pylist()]
    if types.is_duration(kind):
        counts = column.cast(pa.int64()).to_pylist()
        return [None if count is None else f"{count} {kind.unit}" for count in counts]
    if types.is_timestamp(kind) or types.is_time(kind):
        texts = pc.replace_substring_regex(column.cast(pa.string()), r"\.0+([^0-9]|$)", r"\1")
        return list(texts.to_pylist())
    if kind != pa.uuid():
        column = column.cast(_with_leaves(kind, _shown_leaf))
    return list(_json(column))


def _exact_leaf(kind: pa.DataType) -> pa.DataType:
    if types.is_temporal(kind):
        return pa.int32() if kind.bit_width == 32 else pa.int64()
    return pa.string() if types.is_decimal(kind) else kind


def _shown_leaf(kind: pa.DataType) -> pa.DataType:
    return pa.string() if types.is_temporal(kind) or types.is_decimal(kind) else kind


def _with_leaves(kind: pa.DataType, change: Callable[[pa.DataType], pa.DataType]) -> pa.DataType:
    def inner(field: pa.Field) -> pa.Field:
        return field.with_type(_with_leaves(field.type, change))

    if isinstance(kind, pa.BaseExtensionType):
        return _with_leaves(kind.storage_type, change)
    if types.is_dictionary(kind):
        return _with_leaves(kind.value_type, change)
    if types.is_struct(kind):
        return pa.struct(map(inner, kind))
    if types.is_map(kind):
        return pa.map_(inner(kind.key_field), inner(kind.item_field))
    if types.is_fixed_size_list(kind):
        return pa.list_(inner(kind.value_field), kind.list_size)
    if types.is_list(kind) or types.is_large_list(kind):
        return pa.large_list(inner(kind.value_field))
    if types.is_nested(kind) and not _is_simple(kind.value_type):
        raise NotImplementedError("save a list view as a list")
    return pa.float32() if types.is_float16(kind) else change(kind)


def _restored(value: Any, kind: pa.DataType) -> Any:
    """JSON has no bytes, and no tuples for the entries of a map."""
    if value is None:
        return None
    if types.is_struct(kind):
        return {field.name: _restored(value[field.name], field.type) for field in kind}
    if types.is_map(kind):
        return [(_restored(k, kind.key_type), _restored(v, kind.item_type)) for k, v in value]
    if isinstance(value, list):
        return [_restored(item, kind.value_type) for item in value]
    return base64.urlsafe_b64decode(value) if is_bytes(kind) else value
