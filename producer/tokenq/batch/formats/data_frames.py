"""Tables in memory. Only the prompt's columns are converted, so the others cannot change."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from tokenq.batch.formats.cells import distinct


class Frame(ABC):
    def __init__(self, table: Any, columns: list[Any]) -> None:
        self._table, self.columns = table, [str(name) for name in columns]

    def save(self, places: list[int], path: Path) -> int:
        """Write these columns as Parquet, and say how many they are."""
        names = [self.columns[at] for at in places]
        pq.write_table(pa.table([self._column(at) for at in places], names), path)
        return len(places)

    def with_answers(self, path: Path, width: int) -> Any:
        with pq.ParquetFile(path) as file:
            answers = file.read(file.schema_arrow.names[width:])
        names = distinct(self.columns + answers.column_names)[len(self.columns) :]
        return self._extended(answers.rename_columns(names))

    @abstractmethod
    def _column(self, at: int) -> Any: ...

    @abstractmethod
    def _extended(self, answers: pa.Table) -> Any: ...


class _Arrow(Frame):
    def _column(self, at: int) -> Any:
        return self._table.column(at)

    def _extended(self, answers: pa.Table) -> Any:
        table = self._table
        for field, column in zip(answers.schema, answers.columns, strict=True):
            is_batch = isinstance(table, pa.RecordBatch)
            table = table.append_column(field, column.combine_chunks() if is_batch else column)
        return table


class _Polars(Frame):
    def _column(self, at: int) -> Any:
        return self._table.to_series(at).to_arrow()

    def _extended(self, answers: pa.Table) -> Any:
        import polars

        return self._table.hstack(polars.DataFrame(answers))


class _Pandas(Frame):
    def _column(self, at: int) -> Any:
        column = self._table.iloc[:, at]
        try:
            return pa.array(column, from_pandas=True)
        except (pa.ArrowException, OverflowError):  # objects of several types
            return pa.array(column.map(str, na_action="ignore"), pa.string(), from_pandas=True)

    def _extended(self, answers: pa.Table) -> Any:
        import pandas

        nullable = {pa.int64(): pandas.Int64Dtype(), pa.bool_(): pandas.BooleanDtype()}
        table = self._table.copy()
        for name, column in answers.to_pandas(types_mapper=nullable.get).items():
            table[name] = column.array  # by position, whatever the index
        return table


def frame_of(table: Any) -> Frame:
    if isinstance(table, pa.Table | pa.RecordBatch):
        return _Arrow(table, table.schema.names)
    for kind in type(table).__mro__:  # by name, as neither library need be installed
        library = kind.__module__.partition(".")[0]
        if kind.__name__ == "DataFrame" and library in ("pandas", "polars"):
            return (_Pandas if library == "pandas" else _Polars)(table, list(table.columns))
    raise TypeError(
        f"give a pandas or Polars DataFrame or an Arrow Table, not a {type(table).__name__}"
    )
