"""What all tables share: finding the header, and making a request of a row's cells."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

from tokenq.batch.errors import BadFile
from tokenq.batch.formats.cells import plain, text_of, whole
from tokenq.batch.options import Options
from tokenq.batch.rows import Row

MOST_TITLE_ROWS = 20
Record = tuple[int, list[Any] | str]
"""The line on which a row starts, with its cells or what is wrong with it."""

_PLACE = re.compile(r"(\{\{|\}\}|\{[^{}]*\})")


def name_of(column: str) -> str:
    return "_".join(column.replace("-", " ").split()).casefold()


class Template:
    """Text with `{column}` in it. Not `str.format`, as a column can be called anything."""

    def __init__(self, options: Options, default: str = "prompt") -> None:
        self._options = options
        self._pieces: list[str | int] = []
        self.columns: list[str] = []
        if options.template is None:
            self._pieces, self.columns = [0], [options.column or default]
        for at, piece in enumerate(_PLACE.split(options.template or "")):
            if at % 2 and piece not in ("{{", "}}"):
                self._pieces.append(len(self.columns))
                self.columns.append(piece[1:-1])
            elif piece:
                self._pieces.append(piece[0] if at % 2 else piece)
        if not self.columns:
            raise BadFile("--template names no column: write {name} where a cell should go")
        self.names = [name_of(column) for column in self.columns]

    @classmethod
    def for_typed(cls, options: Options, columns: Sequence[str]) -> "Template":
        """For a table whose cells can hold a chat."""
        names = set(map(name_of, columns))
        return cls(
            options, "messages" if names & {"messages", "prompt"} == {"messages"} else "prompt"
        )

    def fits(self, header: Sequence[Any]) -> bool:
        return set(self.names) <= {name_of(text_of(cell)) for cell in header}

    def places(self, header: Sequence[str], source: Path | str, line: int = 0) -> list[int]:
        """Where each of its columns is."""
        names = [name_of(column) for column in header]
        for column, name in zip(self.columns, self.names, strict=True):
            if (count := names.count(name)) == 1:
                continue
            fix = "name the prompt's column with --column or --template"
            if self._options.template is not None:
                fix = "write {{ and }} for braces in the template"
            where = f"its header, line {line}," if line else "it"
            raise BadFile(
                f"{source} has {count or 'no'} columns called {column!r}: {where} has"
                f" {listed(header)};"
                f" {'rename one' if count else f'put the header first, and {fix}' if line else fix}"
            )
        return [names.index(name) for name in self.names]

    def fill(self, row: Row, cells: list[Any]) -> None:
        """Give the row its request, from a cell for each of the template's columns."""
        if self._options.template is None and (items := plain(cells[0])) and type(items) is list:
            row.fields = self._options.fields_for([_without_nulls(item) for item in items])
            return
        texts = [cell if type(cell) is str else _in_prompt(cell) for cell in cells]
        if any(map(str.strip, texts)):
            prompt = "".join([texts[p] if isinstance(p, int) else p for p in self._pieces])
            row.fields = self._options.fields_for(prompt)
        else:
            row.problem = f"nothing in column {', '.join(map(repr, self.columns))}"


class Table:
    """Makes rows of the cells under a header."""

    def __init__(self, header: list[str], template: Template, source: Path | str, line: int = 0):
        self.header, self._template = header, template
        self.used = template.places(header, source, line)
        names = [name_of(column) for column in header]
        self._id_at = names.index("custom_id") if "custom_id" in names else None
        self._may_repeat = bool(line)

    def row(self, line: int, cells: list[Any], problem: str | None = None) -> Row:
        """With a cell for each column, at least."""
        row = Row(line, kept=cells, problem=problem)
        if self._id_at is not None:
            row.custom_id = id_of(cells[self._id_at])
        if problem:
            return row
        if self._may_repeat and cells == self.header:
            row.problem = "repeats the header: remove it"
        else:
            self._template.fill(row, [cells[at] for at in self.used])
        return row


def below_titles(records: Iterator[Record], template: Template) -> Iterator[Record]:
    """From the header on. A title is narrower than it, so that no row of data passes for one."""
    start, widest = list(islice(records, MOST_TITLE_ROWS + 1)), 0
    for at, (_, cells) in enumerate(start):
        if isinstance(cells, str):
            break
        filled = [place for place, cell in enumerate(cells) if text_of(cell).strip()]
        if template.fits(cells):
            return chain(start[at if widest <= filled[-1] else 0 :], records)
        widest = max(widest, len(filled))
    return chain(start, records)


def id_of(cell: Any) -> str | int | None:
    value = whole(plain(cell))
    return value if type(value) is int else text_of(value) or None


def listed(names: Sequence[str]) -> str:
    return ", ".join(f"{name!r:.40}" for name in names[:20])


def _in_prompt(cell: Any) -> str:
    value = plain(cell)
    return "" if value == [] else text_of(value if _is_huge(value) else whole(value))


def _is_huge(value: Any) -> bool:
    return type(value) is float and abs(value) >= 1e16


def _without_nulls(item: Any) -> Any:
    """In a typed column, every message has the keys of all the others."""
    return {k: v for k, v in item.items() if v is not None} if type(item) is dict else item
