"""Turns what became of a row into its line of the output."""

import csv
import io
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydantic_core import to_json

from tokenq.batch import answers, openai
from tokenq.batch.options import Options
from tokenq.batch.rows import Contents, Row
from tokenq_schemas.errors import InvalidRequest
from tokenq_schemas.events import Failure
from tokenq_schemas.output import Record
from tokenq_schemas.requests import GenerationRequest, Request
from tokenq_schemas.results import Result

_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_ADDED_COLUMNS = ("output", "finish_reason", "prompt_tokens", "completion_tokens", "error")
_FORMULA = re.compile(r"[\t\r]|[\s\0]*[-=+@\uff0d\uff1d\uff0b\uff20]")
_NUMBER = re.compile(r"\s*[-+]?[0-9]+([.,][0-9]+)?\s*")
_FROM_RESULT = {"model", "choices", "usage", "formatted", "metadata"}


def as_text(cell: str) -> str:
    """With an apostrophe before anything that a spreadsheet would run."""
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell


class Layout(Record):
    shape: str
    """Of the input."""
    columns: list[str]
    """Of the input, if it is a table or text."""
    delimiter: str | None
    """Of the output, if it is a table."""
    mark: bool
    """Whether the output starts with a byte-order mark."""

    def check_fits(self, request: Request) -> None:
        has_tools = isinstance(request, GenerationRequest) and request.tools
        if self.delimiter and (request.choices > 1 or has_tools):
            raise InvalidRequest("CSV has no room for several choices or tool calls: write .jsonl")

    def settle(self, row: Row, outcome: Result | Failure) -> Result | Failure:
        """A row that asks for JSON fails if it ran out of tokens before the JSON's end.

        OpenAI's own lines report that as OpenAI does, by their `finish_reason`.
        """
        if isinstance(outcome, Failure) or (self.shape == "openai" and not self.delimiter):
            return outcome
        return answers.cut_off(row.request, outcome) or outcome

    def header(self) -> bytes:
        if not self.delimiter:
            return b""
        columns = _distinct([*(self.columns or ["custom_id"]), *_ADDED_COLUMNS])
        kept = len(self.columns)
        return "\ufeff".encode() * self.mark + self._record([*self.columns, *columns[kept:]])

    def render(self, row: Row, outcome: Result | Failure) -> bytes:
        if self.delimiter:
            return self._record([*self._kept_cells(row), *_added_cells(outcome)])
        if self.shape == "openai":
            return to_json(openai.answer(row, outcome)) + b"\n"
        line: dict[str, Any] = {"custom_id": row.custom_id, "line": row.line}
        if self.columns:
            line["input"] = dict(zip(_distinct(self.columns), row.kept, strict=True))
        if isinstance(outcome, Failure):
            line |= {"text": None, "error": outcome}
        else:
            line |= {"text": outcome.text if outcome.choices else "", "error": None}
            line |= outcome.model_dump(include=_FROM_RESULT, exclude_none=True)
        return to_json(line, inf_nan_mode="null") + b"\n"

    def _kept_cells(self, row: Row) -> list[str]:
        if self.shape == "table":  # they come from a spreadsheet, and go back as they were
            return list(row.kept)
        name = "" if row.custom_id is None else str(row.custom_id)
        return [as_text(row.kept[0] if self.shape == "text" else name)]

    def _record(self, cells: Iterable[str | int]) -> bytes:
        # All text is quoted, as a spreadsheet may split on other delimiters too.
        text = io.StringIO()
        writer = csv.writer(text, delimiter=self.delimiter or ",", quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(cells)
        return text.getvalue().encode()


def layout_for(contents: Contents, output: Path, options: Options) -> Layout:
    if output.suffix.lower() in (".xlsx", ".xls", ".ods", ".parquet"):
        raise InvalidRequest(f"cannot write {output.suffix} files: name the output .csv or .jsonl")
    delimiter = _DELIMITERS.get(output.suffix.lower())
    for_excel = options.spreadsheet and delimiter is not None
    if for_excel and delimiter == "," and contents.delimiter == ";":
        delimiter = ";"
    return Layout(
        shape=contents.shape, columns=contents.columns, delimiter=delimiter, mark=for_excel
    )


def _added_cells(outcome: Result | Failure) -> list[str | int]:
    if isinstance(outcome, Failure):
        return ["", "", "", "", f"{outcome.code}: {outcome.message}"]
    choice, usage = outcome.choices[0], outcome.usage
    text = choice.text if outcome.formatted is None else outcome.formatted
    if choice.embedding is not None:
        text = to_json(choice.embedding).decode()
    return [as_text(text), choice.finish_reason, usage.prompt_tokens, usage.completion_tokens, ""]


def _distinct(columns: list[str]) -> list[str]:
    """A name that is taken becomes name_2, name_3, ..."""
    names: dict[str, None] = {}
    for column in columns:
        name, count = column, 1
        while name in names:
            name, count = f"{column}_{count + 1}", count + 1
        names[name] = None
    return list(names)
