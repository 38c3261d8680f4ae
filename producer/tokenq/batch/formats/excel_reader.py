"""Reads the table in a workbook."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from itertools import chain
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

from tokenq.batch.errors import BadFile
from tokenq.batch.formats.cells import text_of
from tokenq.batch.formats.tables import Record, Table, Template, below_titles, listed
from tokenq.batch.formats.unpacking import damage_as
from tokenq.batch.formats.workbook import Uncalculated, Workbook
from tokenq.batch.options import Options
from tokenq.batch.rows import Contents, Row

_ERRORS = ("#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!", "#SPILL!", "#CALC!")


@contextmanager
def read(source: Path, file: IO[bytes], options: Options) -> Iterator[Contents]:
    template = Template(options)
    with TemporaryFile() as scratch:
        with _damage(source):
            book = Workbook(source, file, scratch)
        sheet = _choose(source, book, template, options.sheet)
        records = _records(source, book, sheet, template) if sheet else iter(())
        if not (first := next(records, None)):
            raise BadFile(f"{source} has no rows")
        header = [text_of(cell) for cell in first[1]]
        table = Table(header, template, f"{source} (sheet {sheet!r})", first[0])
        yield Contents("typed", (_row(table, line, list(cells)) for line, cells in records), header)


def _damage(source: Path) -> AbstractContextManager[None]:
    return damage_as(
        f"{source} is not an .xlsx workbook, or is damaged or encrypted: save it again as an Excel"
        " Workbook, with no password"
    )


def _choose(source: Path, book: Workbook, template: Template, named: str | None) -> str | None:
    """The sheet with the prompt's columns. Failing that, the first that has anything."""
    if named is not None:
        for name in book.sheets:
            if name.casefold() == named.casefold():
                return name
        raise BadFile(f"{source} has no sheet {named!r}, only {listed(list(book.sheets))}")
    headers = {
        name: header[1]
        for name, (_, visible) in book.sheets.items()
        if visible and (header := next(_records(source, book, name, template), None))
    }
    fitting = [name for name, header in headers.items() if template.fits(header)]
    if len(fitting) > 1:
        raise BadFile(
            f"{source} has prompts in the sheets {listed(fitting)}: pick one with --sheet"
        )
    return next(chain(fitting, headers), None)


def _records(source: Path, book: Workbook, sheet: str, template: Template) -> Iterator[Record]:
    def filled() -> Iterator[Record]:
        with _damage(source):
            for line, cells in book.rows(sheet):
                if any(cell.strip() if type(cell) is str else cell is not None for cell in cells):
                    yield line, cells

    return below_titles(filled(), template)


def _row(table: Table, line: int, cells: list[Any]) -> Row:
    cells += [None] * (len(table.header) - len(cells))
    problem = None
    for at in table.used:
        if cells[at] in _ERRORS:
            problem = f"column {table.header[at]!r:.40} has the error {cells[at]}"
        elif type(cells[at]) is Uncalculated:
            problem = (
                f"column {table.header[at]!r:.40} has a formula that was never calculated: open"
                " the workbook in Excel and save it, or write the cell as text"
            )
    return table.row(line, cells, problem)
