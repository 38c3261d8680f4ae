"""Writes a workbook in which text stays text. What Excel cannot hold exactly is written as text."""

import math
import re
from collections.abc import Iterator
from datetime import datetime, time
from decimal import Decimal
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import xlsxwriter
from openpyxl.styles.numbers import builtin_format_id
from openpyxl.utils.datetime import to_excel
from xlsxwriter.exceptions import FileCreateError
from xlsxwriter.worksheet import Worksheet

from tokenq.batch.formats.cells import Typed, distinct, text_of
from tokenq.batch.formats.spool import Spool

MAX_CELL_UNITS = 32_767
"""Of UTF-16."""
_MOST_DIGITS = 15
_FORMATS = {"date": "yyyy-mm-dd", "datetime": "yyyy-mm-dd hh:mm:ss", "time": "hh:mm:ss"}
_TO_ESCAPE = re.compile("[\0-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4})")


class _Sheet(Worksheet):  # type: ignore[misc]
    @staticmethod
    def _escape_control_characters(text: object) -> str:
        """XlsxWriter's own misses the second of `_x0041_x0042_`, which then reads as B."""
        return _TO_ESCAPE.sub(lambda found: f"_x{ord(found[0]):04X}_", str(text))


class _Exact(float):
    """XlsxWriter would keep 16 digits, and a float needs up to 17."""

    def __format__(self, _: str) -> str:
        return repr(float(self))


def store(cell: Any) -> Any:
    """A number with a format becomes `[number, format]`."""
    if type(cell) is Typed:
        if cell.number_format:
            return [cell.exact, cell.number_format]
        return (cell.kind and _as_number(cell.value, cell.kind)) or store(cell.value)
    if cell != cell:  # NaN is a gap
        return None
    too_long = type(cell) is int and abs(cell) >= 10**_MOST_DIGITS
    if too_long or type(cell) in (list, dict) or (type(cell) is float and not math.isfinite(cell)):
        return text_of(cell)
    return cell


def write(spool: Spool, path: Path) -> None:
    """A text that is too long for a cell goes on in further columns, right of all the others."""
    header, more = list(spool.header), {}
    for at, count in sorted(_cells_needed(spool).items()):
        more[at] = len(header)
        names = [f"{header[at]} (part {part})" for part in range(2, count + 1)]
        header += distinct([*header, *names])[len(header) :]
    with TemporaryDirectory(dir=path.parent) as scratch:
        book = xlsxwriter.Workbook(
            path, {"constant_memory": True, "tmpdir": scratch, "use_zip64": True}
        )
        sheet, bold = book.add_worksheet(None, _Sheet), book.add_format({"bold": True})
        text = book.add_format({"quote_prefix": True})  # stays text when someone edits the cell
        # By its number, a built-in format follows the reader's locale, as it did in the input.
        style = cache(lambda name: book.add_format({"num_format": builtin_format_id(name) or name}))
        sheet.freeze_panes(1, 0)
        sheet.set_column(0, len(header) - 1, 20)
        for column, name in enumerate(header):
            _check(sheet.write_string(0, column, name, bold))
        rows = (row for chunk in spool.chunks() for row in chunk)
        for number, row in enumerate(rows, 1):
            for column, cell in enumerate(row):
                if type(cell) is str:
                    if column in more:
                        cell, *rest = _parts(cell)
                        for place, part in enumerate(rest, more[column]):
                            _check(sheet.write_string(number, place, part, text))
                    _check(sheet.write_string(number, column, cell, text))
                elif type(cell) is bool:
                    _check(sheet.write_boolean(number, column, cell))
                elif type(cell) is list:
                    _check(sheet.write_number(number, column, _exact(cell[0]), style(cell[1])))
                elif cell is not None:
                    wide = style("0") if type(cell) is int and abs(cell) >= 10**11 else None
                    _check(sheet.write_number(number, column, _exact(cell), wide))
        try:
            book.close()
        except FileCreateError as error:
            raise error.args[0] from None


def _check(code: int) -> None:
    if code:
        raise OSError("the results do not fit in a sheet: write .parquet or .jsonl")


def _exact(number: float) -> float:
    return _Exact(number) if type(number) is float else number


def _cells_needed(spool: Spool) -> dict[int, int]:
    """For each column that needs more than one."""
    needed: dict[int, int] = {}
    for row in (row for chunk in spool.chunks() for row in chunk):
        for at, cell in enumerate(row):
            long = type(cell) is str and len(cell) > MAX_CELL_UNITS // 2
            if long and (count := len(list(_parts(cell)))) > needed.get(at, 1):
                needed[at] = count
    return needed


def _parts(text: str) -> Iterator[str]:
    start = 0
    while True:
        units = text[start : start + MAX_CELL_UNITS].encode("utf-16-le")[: 2 * MAX_CELL_UNITS]
        part = units.decode("utf-16-le", "ignore")  # without half a character at its end
        yield part
        if (start := start + len(part)) == len(text):
            return


def _as_number(text: str, kind: str) -> list[Any] | None:
    """A decimal, a date or a time, unless Excel would lose its digits, its zone or its year."""
    if kind == "decimal":
        digits, places = len(Decimal(text).as_tuple().digits), len(text.partition(".")[2])
        fits = digits <= _MOST_DIGITS and places <= 30
        return [float(text), f"0.{'0' * places}".rstrip(".")] if fits else None
    fraction = text.partition(".")[2]
    try:
        moment = time.fromisoformat(text) if kind == "time" else datetime.fromisoformat(text)
    except ValueError:
        return None
    too_early = isinstance(moment, datetime) and moment.year <= 1900
    if moment.tzinfo or too_early or fraction[3:].strip("0"):
        return None
    return [to_excel(moment), _FORMATS[kind] + (".000" if fraction else "")]
