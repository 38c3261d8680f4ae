"""Reads and writes CSV."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from tokenq.batch.errors import BadFile
from tokenq.batch.formats.cells import text_of
from tokenq.batch.formats.tables import (
    MOST_TITLE_ROWS,
    Record,
    Table,
    Template,
    below_titles,
    name_of,
)
from tokenq.batch.formats.text import MAX_LINE_CHARS
from tokenq.batch.options import Options, suffix_of
from tokenq.batch.rows import Contents, Row

_DELIMITERS = ",;\t|"
_DELIMITER_LINE = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)  # Excel's
_FORMULA = re.compile(r"[\t\r]|[\s\0]*[-=+@\uff0d\uff1d\uff0b\uff20]")
_NUMBER = re.compile(r"\s*[-+]?[0-9]+([.,][0-9]+)?\s*")
_LITERAL = "give --quotes literal if quotes in this file are plain text"


def read(source: Path, lines: Iterator[str], options: Options) -> Contents:
    template, delimiter = Template(options), options.delimiter
    for skipped, first in enumerate(lines):  # noqa: B007
        if declared := _DELIMITER_LINE.fullmatch(first):
            delimiter = delimiter or declared[1]
        elif first.strip(f'{_DELIMITERS}" \n'):
            break
    else:
        return Contents("table", iter(()))
    start = [first, *islice(lines, MOST_TITLE_ROWS)]
    likely = next((line for line in start if is_header(line, template, delimiter)), first)
    delimiter = delimiter or _delimiter_of(likely, template, source)
    padded = 0 < likely.count(delimiter) == likely.count(f"{delimiter} ")  # as typed by hand
    records = _records(chain(start, lines), skipped, delimiter, padded, options)
    records = below_titles(records, template)
    line, header = next(records, (skipped + 1, "it is blank"))
    if isinstance(header, str):
        raise BadFile(f"{source}: cannot read the header on line {line}: {header}")
    # Programs that write tabs or bars often quote nothing.
    doubt = delimiter if delimiter in "\t|" and options.quotes is None else None
    rows = _rows(records, Table(header, template, source, line), doubt)
    return Contents("table", rows, header, delimiter, unparsed=records)


def is_header(line: str, template: Template, delimiter: str | None) -> bool:
    return any(template.fits(_split(line, each)) for each in delimiter or _DELIMITERS)


def as_text(cell: str) -> str:
    """With an apostrophe before anything that a spreadsheet would run."""
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell


def inert(cells: Iterable[Any]) -> list[Any]:
    return [
        as_text(text_of(cell)) if type(cell) not in (int, float) else cell if cell == cell else ""
        for cell in cells
    ]


def record(cells: Iterable[Any], delimiter: str) -> bytes:
    # All text is quoted, as a spreadsheet may split on other delimiters too.
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, quoting=csv.QUOTE_NONNUMERIC).writerow(cells)
    return text.getvalue().encode()


def _split(line: str, delimiter: str) -> list[str]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARS))
    return next(csv.reader([line], delimiter=delimiter), [])


def _delimiter_of(header: str, template: Template, source: Path) -> str:
    """The one that shows most of the needed columns, and then the most columns."""

    def merit(delimiter: str) -> tuple[int, int]:
        names = [name_of(column) for column in _split(header, delimiter)]
        return sum(name in names for name in template.names), len(names)

    usual = "\t" if suffix_of(source) in (".tsv", ".txt") else ","  # for a table of one column
    return max(usual + _DELIMITERS, key=merit)


def _records(
    lines: Iterator[str], skipped: int, delimiter: str, padded: bool, options: Options
) -> Iterator[Record]:
    quoting: Any = csv.QUOTE_NONE if options.quotes == "literal" else csv.QUOTE_MINIMAL
    reader = csv.reader(
        lines, delimiter=delimiter, skipinitialspace=padded, quoting=quoting, strict=True
    )
    while True:
        line = skipped + reader.line_num + 1
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error:
            end = skipped + reader.line_num
            reach = f" by line {end}" if end > line else ""
            problem = f'a quoted cell is not closed properly{reach}: write "" for a " inside it'
            yield line, f"{problem}, or {_LITERAL}" if delimiter in "\t|" else problem
        else:
            if any(map(str.strip, cells)):
                yield line, cells


def _rows(records: Iterator[Record], table: Table, doubt: str | None) -> Iterator[Row]:
    width = len(table.header)
    for line, cells in records:
        if isinstance(cells, str):
            yield table.row(line, [""] * width, cells)
            continue
        problem = None
        # In a table of one column, a delimiter at the end is more likely part of the prompt.
        if len(cells) < width or any(width == 1 or cell.strip() for cell in cells[width:]):
            problem = (
                f"has {len(cells)} cells, and the header {width}: put quotes around a cell with a"
                " delimiter or a line break in it, or set --delimiter"
            )
        elif doubt and (joined := _rows_joined(doubt.join(cells[:width]), doubt, width)):
            problem = (
                f'a quote (") makes one row of lines {line} to {line + joined - 1}, which also'
                f" read as a row each: {_LITERAL}, or --quotes csv if they enclose cells"
            )
        yield table.row(line, (cells + [""] * width)[:width], problem)


def _rows_joined(text: str, delimiter: str, width: int) -> int:
    """The number of lines, if there are several and each has the cells of a whole row."""
    if "\n" not in text:
        return 0
    lines = text.split("\n")
    counts = [line.count(delimiter) + 1 for line in lines if line.strip()]
    return len(lines) if len(counts) > 1 and set(counts) == {width} else 0
