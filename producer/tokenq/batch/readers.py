"""Reads JSONL and plain text, and picks the reader for a file."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from tokenq.batch.errors import BadFile
from tokenq.batch.formats.delimited import read_table
from tokenq.batch.options import CONTENT, Options
from tokenq.batch.rows import Contents, Row, read_lines

_MOST_LINES_BEFORE_AN_OBJECT = 1000


@contextmanager
def read(source: Path, options: Options) -> Iterator[Contents]:
    format = options.format_of(source)
    with closing(read_lines(source, options.encoding)) as lines:
        if format == "csv":
            yield read_table(source, lines, options)
            return
        filled = ((number, line) for number, line in enumerate(map(str.rstrip, lines), 1) if line)
        if format == "jsonl":
            yield _read_jsonl(source, filled)
        else:
            rows = (Row(number, options.fields_for(line), kept=[line]) for number, line in filled)
            yield Contents("text", rows, ["prompt"])


def _read_jsonl(source: Path, lines: Iterator[tuple[int, str]]) -> Contents:
    """The first object says whether the file is OpenAI's."""
    rows = (_object_on(number, line) for number, line in lines)
    start: list[Row] = []
    for row in rows:
        start.append(row)
        if row.fields or len(start) == _MOST_LINES_BEFORE_AN_OBJECT:
            break
    if start and all(row.problem and not row.fields for row in start):
        raise BadFile(
            f"{source} is not JSONL (line {start[0].line}: {start[0].problem}): write each request"
            " as one JSON object on one line, with no list around them"
        )
    names = start[-1].fields.keys() if start else set()
    is_openai = names & {"url", "body"} and names.isdisjoint(CONTENT)
    return Contents("openai" if is_openai else "requests", chain(start, rows))


def _object_on(number: int, line: str) -> Row:
    try:
        value: Any = from_json(line, allow_inf_nan=False, cache_strings="keys")
    except ValueError as error:
        if line.strip() in ("[", "]"):
            return Row(number, problem="the bracket of a JSON list")
        return Row(number, problem=f"broken JSON: {str(error).replace('line 1 ', '')}")
    if not isinstance(value, dict):
        return Row(number, problem="not a JSON object")
    custom_id = value.pop("custom_id", None)
    if custom_id is not None and type(custom_id) not in (str, int):
        return Row(number, value, problem="custom_id: must be a string or a whole number")
    return Row(number, value, custom_id)
