"""Turns what became of a row into its line of the output."""

import gzip
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from pydantic_core import to_json

from tokenq.batch import answers, formats, openai
from tokenq.batch.errors import BadFile
from tokenq.batch.formats import delimited
from tokenq.batch.formats.cells import distinct, exact, plain
from tokenq.batch.formats.spool import spooled
from tokenq.batch.options import FORMATS, GZIP, OTHER_WORKBOOKS, Options, suffix_of
from tokenq.batch.rows import Contents, Row
from tokenq_schemas.errors import InvalidRequest
from tokenq_schemas.events import Failure
from tokenq_schemas.output import Record
from tokenq_schemas.requests import GenerationRequest, Request
from tokenq_schemas.results import Result

MAX_SHEET_ROWS = 1_048_575
"""Below its header."""
MAX_KEYS = 1000
"""Of JSON objects, when each becomes a column."""

_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_FROM_RESULT = {"model", "choices", "usage", "formatted", "metadata"}
_TYPED = ("parquet", "excel")
_BREAKS = [(mark.encode(), b"\\u%04x" % ord(mark)) for mark in "\x85\u2028\u2029"]


class Layout(Record):
    shape: str
    """Of the input."""
    columns: list[str]
    """Of the input. For JSON, its keys, if the output is a table."""
    delimiter: str | None
    """Of the output, if it is CSV."""
    mark: bool
    """Whether the output starts with a byte-order mark."""
    packing: Literal["parquet", "excel", "gzip"] | None = None
    """What `pack` makes of the lines. Without it, they are the file."""
    outline: str | None = None
    """The types of the columns, from Parquet to Parquet."""
    fields: dict[str, str | None] | None = None
    """Of the answers' schema, with their types."""

    @property
    def is_table(self) -> bool:
        return bool(self.delimiter) or self.packing in _TYPED

    def check_fits(self, request: Request) -> None:
        has_tools = isinstance(request, GenerationRequest) and request.tools
        if request.kind == "rerank" and self.is_table:
            raise InvalidRequest("a table has no room for a ranking: write .jsonl")
        if (request.choices > 1 or has_tools) and self.is_table:
            table = "CSV" if self.delimiter else "a table"
            raise InvalidRequest(
                f"{table} has no room for several choices or tool calls: write .jsonl"
            )

    def keep(self, row: Row, number: int) -> None:
        """Put the row's cells in the form in which they are stored. It may add columns."""
        if self.packing == "excel":
            _check_sheet(number)
        if self.shape == "typed":
            self.columns.extend([""] * (len(row.kept) - len(self.columns)))
            row.kept = list(map(self._store_kept, row.kept))
        elif type(row.kept) is dict and self.is_table:
            if not row.kept.keys() <= self._keys.keys():
                self._keys.update(dict.fromkeys(row.kept))
                self.columns = list(self._keys)
                if len(self.columns) > MAX_KEYS:
                    raise BadFile(f"the rows have over {MAX_KEYS} different keys: write .jsonl")
            row.kept = {key: self._store(value) for key, value in row.kept.items()}

    def settle(self, row: Row, outcome: Result | Failure) -> Result | Failure:
        """A row that asks for JSON fails if it ran out of tokens before the JSON's end.

        OpenAI's own lines report that as OpenAI does, by their `finish_reason`.
        """
        if isinstance(outcome, Failure) or (self.shape == "openai" and not self.is_table):
            return outcome
        return answers.cut_off(row.request, outcome) or outcome

    def header(self) -> bytes:
        if not self.is_table:
            return b""
        kept = ["custom_id"] * self._adds_id + self.columns
        added = [name for name, _ in answers.columns(self.fields or {})]
        return "\ufeff".encode() * self.mark + self._record(
            kept, distinct(kept + added)[len(kept) :]
        )

    def render(self, row: Row, outcome: Result | Failure) -> bytes:
        if self.is_table:
            added = answers.cells(outcome, self.fields or {})
            return self._record(self._kept_cells(row), map(self._store, added))
        if self.shape == "openai":
            return _as_line(to_json(openai.answer(row, outcome)))
        line: dict[str, Any] = {"custom_id": row.custom_id, "line": row.line}
        if self.columns:
            line["input"] = dict(zip(distinct(self.columns), row.kept, strict=False))
        elif row.kept:
            line["input"] = row.kept
        if isinstance(outcome, Failure):
            line |= {"text": None, "error": outcome}
        else:
            line |= {"text": outcome.text, "error": None}
            if self.fields is not None:
                line["parsed"] = answers.parsed(outcome.choices[0])
            line |= outcome.model_dump(include=_FROM_RESULT, exclude_none=True)
        return _as_line(to_json(line, inf_nan_mode="null"))

    def pack(self, lines: Iterable[bytes], path: Path) -> None:
        """Write the file from the header and the rendered rows."""
        if self.packing == "gzip":
            with path.open("wb") as raw, gzip.GzipFile("", "wb", 6, raw, 0) as file:
                file.writelines(lines)
            return
        writer = formats.load(f"{self.packing}_writer")
        with spooled(lines, path) as spool:
            if self.packing == "excel":
                writer.write(spool, path)
            else:
                added = [kind for _, kind in answers.columns(self.fields or {})]
                expected = [None] * (len(spool.header) - len(added)) + added
                writer.write(spool, path, self.outline, expected)

    @property
    def _adds_id(self) -> bool:
        return self.shape in ("requests", "openai")

    @cached_property
    def _keys(self) -> dict[str, None]:
        return dict.fromkeys(self.columns)

    @cached_property
    def _store(self) -> Callable[[Any], Any]:
        return formats.load(f"{self.packing}_writer").store if self.packing in _TYPED else plain

    @cached_property
    def _store_kept(self) -> Callable[[Any], Any]:
        return exact if self.outline else self._store

    def _kept_cells(self, row: Row) -> list[Any]:
        if self.shape in ("table", "typed", "text"):
            return [*row.kept, *[None] * (len(self.columns) - len(row.kept))]
        cells = [(row.kept or {}).get(key) for key in self.columns]
        if not self._adds_id:
            return cells
        name = row.custom_id
        return [str(name) if self.delimiter and name is not None else self._store(name), *cells]

    def _record(self, kept: list[Any], added: Iterable[Any]) -> bytes:
        if not self.delimiter:
            return to_json([*kept, *added]) + b"\n"
        if self.shape != "table":  # those come from a spreadsheet, and go back as they were
            kept = delimited.inert(kept)
        return delimited.record(kept + delimited.inert(added), self.delimiter)


def layout_for(contents: Contents, output: Path, options: Options) -> Layout:
    suffix = suffix_of(output)
    if suffix in (*OTHER_WORKBOOKS, ".xlsm"):
        raise InvalidRequest(f"cannot write {suffix} files: name the output .xlsx")
    packing: Any = "gzip" if output.suffix.lower() in GZIP else None
    if FORMATS.get(suffix) in _TYPED:
        packing = FORMATS[suffix]
        formats.load(f"{packing}_writer")
    if packing == "excel":
        _check_sheet(contents.count)
    delimiter = _DELIMITERS.get(suffix)
    for_excel = options.spreadsheet and delimiter is not None
    if for_excel and delimiter == "," and contents.delimiter == ";":
        delimiter = ";"
    schema = options.answer_schema
    return Layout(
        shape=contents.shape,
        columns=contents.columns,
        delimiter=delimiter,
        mark=for_excel,
        packing=packing,
        outline=contents.outline if packing == "parquet" else None,
        fields=None if schema is None else answers.fields_of(schema),
    )


def _as_line(json: bytes) -> bytes:
    """JSON may hold characters at which `str.splitlines` and httpx's `iter_lines` split."""
    if not json.isascii():
        for mark, escaped in _BREAKS:
            json = json.replace(mark, escaped)
    return json + b"\n"


def _check_sheet(rows: int) -> None:
    if rows > MAX_SHEET_ROWS:
        raise BadFile(
            f"a sheet holds {MAX_SHEET_ROWS:,} rows, and the input has more: write .parquet, .csv"
            " or .jsonl"
        )
