"""Reads CSV: a header, then a row for each request."""

import csv
import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from tokenq.batch.errors import BadFile
from tokenq.batch.options import Options
from tokenq.batch.rows import MAX_LINE_CHARS, Contents, Row

_DELIMITERS = ",;\t|"
_DELIMITER_LINE = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)  # Excel's
_PLACE = re.compile(r"(\{\{|\}\}|\{[^{}]*\})")


def _name(column: str) -> str:
    return "_".join(column.replace("-", " ").split()).casefold()


def _is_place(piece: str) -> bool:
    return piece not in ("{{", "}}") and bool(_PLACE.fullmatch(piece))


class _Template:
    """Text with `{column}` in it. Not `str.format`, as a column can be called anything."""

    def __init__(self, options: Options) -> None:
        self.pieces: list[tuple[str, bool]] = [(options.column or "prompt", True)]
        if options.template is not None:
            self.pieces = [
                (p[1:-1], True) if _is_place(p) else (p[0] if p in ("{{", "}}") else p, False)
                for p in _PLACE.split(options.template)
            ]
        self.columns = [text for text, is_column in self.pieces if is_column]
        if not self.columns:
            raise BadFile("--template names no column: write {name} where a cell should go")


def read_table(source: Path, lines: Iterator[str], options: Options) -> Contents:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARS))
    template, delimiter = _Template(options), options.delimiter
    for skipped, first in enumerate(lines):  # noqa: B007
        if declared := _DELIMITER_LINE.fullmatch(first):
            delimiter = delimiter or declared[1]
        elif first.strip(f'{_DELIMITERS}" \n'):
            break
    else:
        return Contents("table", iter(()))
    delimiter = delimiter or _delimiter_of(first, template.columns, source)
    records = _records(chain([first], lines), delimiter, skipped)
    line, header = next(records, (skipped + 1, "it is blank"))
    if isinstance(header, str):
        raise BadFile(f"{source}: cannot read the header on line {line}: {header}")
    names = [_name(column) for column in header]
    for column in template.columns:
        if (count := names.count(_name(column))) != 1:
            found = ", ".join(f"{name!r:.40}" for name in header[:20])
            fix = (
                "put the header first, and name the prompt's column with --column or --template"
                if options.template is None
                else "put the header first, and write {{ and }} for braces in the template"
            )
            raise BadFile(
                f"{source} has {count or 'no'} columns called {column!r}: its header, line {line},"
                f" has {found}; {'rename one' if count else fix}"
            )
    return Contents("table", _rows(records, header, template, options), header, delimiter)


def _delimiter_of(header: str, needed: list[str], source: Path) -> str:
    """The one that shows most of the needed columns, and then the most columns."""

    def merit(delimiter: str) -> tuple[int, int]:
        names = [_name(column) for column in next(csv.reader([header], delimiter=delimiter))]
        return sum(_name(column) in names for column in needed), len(names)

    usual = "\t" if source.suffix.lower() == ".tsv" else ","  # for a table of one column
    return max(usual + _DELIMITERS, key=merit)


def _records(
    lines: Iterator[str], delimiter: str, skipped: int
) -> Iterator[tuple[int, list[str] | str]]:
    """The line on which each record starts, with its cells or what is wrong with it."""
    header = next(lines)
    padded = 0 < header.count(delimiter) == header.count(f"{delimiter} ")  # as typed by hand
    reader = csv.reader(
        chain([header], lines), delimiter=delimiter, skipinitialspace=padded, strict=True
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
            yield line, f'a quoted cell is not closed properly{reach}: write "" for a " inside it'
        else:
            if any(cell.strip() for cell in cells):
                yield line, cells


def _rows(
    records: Iterator[tuple[int, list[str] | str]],
    header: list[str],
    template: _Template,
    options: Options,
) -> Iterator[Row]:
    names = [_name(column) for column in header]
    pieces = [names.index(_name(text)) if is_col else text for text, is_col in template.pieces]
    used = [piece for piece in pieces if isinstance(piece, int)]
    id_at = names.index("custom_id") if "custom_id" in names else None
    width = len(header)
    for line, cells in records:
        if isinstance(cells, str):
            yield Row(line, kept=[""] * width, problem=cells)
            continue
        row = Row(line, kept=(cells + [""] * width)[:width])
        # In a table of one column, a delimiter at the end is more likely part of the prompt.
        if len(cells) < width or any(width == 1 or cell.strip() for cell in cells[width:]):
            row.problem = (
                f"has {len(cells)} cells, and the header {width}: put quotes around a cell with a"
                " delimiter or a line break in it, or set --delimiter"
            )
        elif cells == header:
            row.problem = "repeats the header: remove it"
        elif not any(cells[at].strip() for at in used):
            row.problem = f"nothing in column {', '.join(map(repr, template.columns))}"
        else:
            prompt = "".join(cells[p] if isinstance(p, int) else p for p in pieces)
            row.fields = options.fields_for(prompt)
        if id_at is not None:
            row.custom_id = row.kept[id_at] or None
        yield row
