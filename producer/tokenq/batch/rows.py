"""What every reader produces."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(slots=True)
class Row:
    line: int
    fields: dict[str, Any] = field(default_factory=dict)
    """Of its request, before defaults."""
    custom_id: str | int | None = None
    kept: Any = None
    """What else the output needs of it: its cells, or how to word OpenAI's answer."""
    problem: str | None = None
    request: bytes = b""
    """As JSON, once it has been checked."""


@dataclass(slots=True)
class Contents:
    shape: Literal["requests", "objects", "openai", "table", "typed", "text"]
    """Of `objects` every key is kept, and of `requests` only those that are no request's. A
    `table` is CSV, and a `typed` one is Parquet or a workbook."""
    rows: Iterator[Row]
    columns: list[str] = field(default_factory=list)
    delimiter: str = ","
    outline: str | None = None
    """Of a Parquet file: its types."""
    count: int = 0
    """Of rows, if the file states it."""
    unparsed: Iterable[object] = ()
    """Of a text file: an item for each row. To count them, read this in place of `rows`."""
