"""The rows of a workbook's sheets, in flat memory.

openpyxl reads the package, the styles and the dates. Its reader of cells is not used: it holds all
text in memory, leaves `_x000D_` for a line break, and reads a formula with no result as blank.
"""

import math
import os
import re
import warnings
import zipfile
from array import array
from collections.abc import Iterator
from datetime import datetime, time, timedelta
from pathlib import Path
from typing import IO, Any
from xml.etree.ElementTree import Element, TreeBuilder, XMLParser

from openpyxl.reader.excel import ExcelReader
from openpyxl.styles import numbers
from openpyxl.styles.stylesheet import apply_stylesheet
from openpyxl.utils import column_index_from_string
from openpyxl.utils.datetime import MAC_EPOCH, from_excel, from_ISO8601, to_excel
from openpyxl.xml.constants import SHARED_STRINGS, SHEET_MAIN_NS

from tokenq.batch.errors import BadFile
from tokenq.batch.formats.cells import Typed
from tokenq.batch.formats.unpacking import MAX_COLUMNS, Budget

MAX_PART_BYTES = 16 * 1024 * 1024
"""Of one row's XML, and of each part that is read whole, such as the styles."""

_DATA, _VALUE, _FORMULA, _INLINE, _TEXT, _RUN = (
    f"{{{SHEET_MAIN_NS}}}{tag}" for tag in ("sheetData", "v", "f", "is", "t", "r")
)
_MOST_FORMAT_CHARS = 255  # as in Excel; each cell is stored with its format
_ESCAPE = re.compile("(?:_x[0-9A-Fa-f]{4}_)+")
_PADDED = re.compile(r"[- ()]*0[- ()0]*0")  # as for postcodes, such as 00000-0000


class Uncalculated(str):
    """A formula whose result the program that wrote the workbook left for Excel to find."""


class Workbook:
    def __init__(self, source: Path, file: IO[bytes], scratch: IO[bytes]) -> None:
        reader = ExcelReader(file, read_only=True, keep_links=False)
        self._archive = reader.archive = _Archive(file)
        self._source, self._budget = source, Budget(source)
        Budget(source).spend(self._archive.unpacked_bytes())
        with warnings.catch_warnings(action="ignore"):  # of features that it would not save
            reader.read_manifest()
            reader.read_workbook()
            apply_stylesheet(self._archive, book := reader.wb)
            self.sheets: dict[str, tuple[str, bool]] = {
                sheet.name: (link.target, sheet.state == "visible")
                for sheet, link in reader.parser.find_sheets()
                if link.Type.endswith("/worksheet")
            }
            """The part of each, and whether it is visible."""
        self._epoch = book.epoch
        self._stale = b'fullCalcOnLoad="1"' in self._archive.read(reader.parser.workbook_part_name)
        self._formats = {
            str(at): _Format(name)
            for at, style in enumerate(book._cell_styles)
            if (name := _format_name(style.numFmtId, book._number_formats)) not in ("General", "@")
            and len(name) <= _MOST_FORMAT_CHARS
        }
        self._scratch, self._ends = scratch, array("Q", [0])
        if part := reader.package.find(SHARED_STRINGS):
            for item in self._children(part.PartName[1:]):
                self._budget.spend(64)
                self._ends.append(self._ends[-1] + scratch.write(_text(item).encode()))
            scratch.flush()

    def rows(self, sheet: str) -> Iterator[tuple[int, list[Any]]]:
        """The number and the cells of each row that has a value, up to its last."""
        number = 0
        for row in self._children(self.sheets[sheet][0], _DATA):
            number = max(int(row.get("r", 0)), number + 1)
            cells: list[Any] = []
            column = size = 0
            for cell in row:
                place = cell.get("r")
                column = (
                    column_index_from_string(place.rstrip("0123456789")) if place else column + 1
                )
                if not len(cell) or (value := self._value(cell)) is None:
                    continue
                if column > MAX_COLUMNS:
                    raise BadFile(f"{self._source}: line {number} has over {MAX_COLUMNS:,} columns")
                if column > len(cells):
                    cells += [None] * (column - len(cells))
                cells[column - 1] = value
                size += len(value) if type(value) is str else 8
                if size > MAX_PART_BYTES:
                    raise self._too_large()
            self._budget.spend(size + 4 * len(cells), rows=1)
            if cells:
                yield number, cells

    def _value(self, cell: Element) -> Any:
        kind = cell.get("t", "n")
        if kind == "inlineStr":
            inline = cell.find(_INLINE)
            return None if inline is None else _text(inline)
        text = cell.findtext(_VALUE)
        blank = not text and kind != "str"
        if (blank or (self._stale and text == "0")) and (formula := cell.findtext(_FORMULA)):
            return Uncalculated(f"={formula}")
        if not text:
            return None
        if kind == "s":
            start, end = self._ends[int(text)], self._ends[int(text) + 1]
            return os.pread(self._scratch.fileno(), end - start, start).decode()
        if kind == "b":
            return text in ("1", "true")
        if kind not in ("n", "d"):  # a formula's text, or an error such as #N/A
            return _unescaped(text)
        number = to_excel(from_ISO8601(text), self._epoch) if kind == "d" else _number(text)
        format = self._formats.get(cell.get("s", "0"))
        return format.cell(number, self._epoch) if format else number

    def _children(self, part: str, tag: str | None = None) -> Iterator[Element]:
        """Each child of the part's root, or of the element in it that has this tag."""
        builder = TreeBuilder()
        top, parser, pending = builder.start("top", {}), XMLParser(target=builder), 0
        with self._archive.open(part) as file:
            while True:
                data = file.read(2**16)
                parser.feed(data) if data else parser.close()
                parent = top.find(f"*/{tag}" if tag else "*")
                ended = not data or (tag and parent is not None and top[0][-1] is not parent)
                done = [] if parent is None else parent[: None if ended else -1]
                if parent is not None:
                    del parent[: len(done)]
                yield from done
                if ended:
                    return
                if (pending := 0 if done else pending + len(data)) > MAX_PART_BYTES:
                    raise self._too_large()

    def _too_large(self) -> BadFile:
        return BadFile(f"{self._source} has a row of over the limit of {MAX_PART_BYTES:,} bytes")


class _Archive(zipfile.ZipFile):
    def unpacked_bytes(self) -> int:
        """zipfile unpacks no more of a part than its stated size, unless it is bzip2 or LZMA."""
        if any(part.compress_type > zipfile.ZIP_DEFLATED for part in self.infolist()):
            raise ValueError("it is not compressed as workbooks are")
        return sum(part.file_size for part in self.infolist())

    def read(self, name: Any, pwd: bytes | None = None) -> bytes:
        with self.open(name) as file:
            if len(data := file.read(MAX_PART_BYTES + 1)) > MAX_PART_BYTES:
                raise ValueError(f"{name} is over the limit of {MAX_PART_BYTES:,} bytes")
        return data


class _Format:
    def __init__(self, name: str) -> None:
        self._name = name
        self._is_date, self._is_span = (
            numbers.is_date_format(name),
            numbers.is_timedelta_format(name),
        )
        self._has_time = numbers.is_datetime(name.lower()) != "date"
        pattern = re.sub(r'["\\]', "", name)
        self._padded = pattern.replace("0", "{}") if _PADDED.fullmatch(pattern) else ""

    def cell(self, number: Any, epoch: datetime) -> Typed:
        if self._is_date and 0 <= number < 2_900_000:
            return self._moment(number, epoch)
        width = self._padded.count("{}")
        if width and type(number) is int and 0 <= number < 10**width:
            return Typed(self._padded.format(*f"{number:0{width}}"), number, None, self._name)
        return Typed(number, number, None, self._name)

    def _moment(self, number: float, epoch: datetime) -> Typed:
        moment = from_excel(number, epoch, self._is_span)
        if isinstance(moment, timedelta):
            minutes, seconds = divmod(moment.total_seconds(), 60)
            text = f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:02g}"
            return Typed(text, number, None, self._name)
        if isinstance(moment, time):
            return Typed(moment.isoformat(), number, "time", self._name)
        number += 1462 * (epoch == MAC_EPOCH)
        if self._has_time or moment.time() != time():
            return Typed(moment.isoformat(" "), number, "datetime", self._name)
        return Typed(moment.date().isoformat(), number, "date", self._name)


def _format_name(number: int, custom: list[str]) -> str:
    if number >= numbers.BUILTIN_FORMATS_MAX_SIZE:
        return str(custom[number - numbers.BUILTIN_FORMATS_MAX_SIZE])
    if number in range(27, 37) or number in range(50, 59):  # East Asian dates and times
        return "h:mm:ss" if number in (32, 33) else "yyyy-mm-dd"
    return str(numbers.BUILTIN_FORMATS.get(number, "General"))


def _number(text: str) -> int | float:
    if not math.isfinite(number := float(text)):
        raise ValueError("a number is out of range")
    return int(text) if text.lstrip("-").isdigit() else number


def _text(item: Element) -> str:
    """Without the readings that Japanese text carries."""
    text = item.findtext(_TEXT) or ""
    if len(item) > 1 or not text:
        text += "".join([run.findtext(_TEXT) or "" for run in item.findall(_RUN)])
    return _unescaped(text)


def _unescaped(text: str) -> str:
    if "_x" not in text:
        return text
    return _ESCAPE.sub(
        lambda units: bytes.fromhex(re.sub("[_x]", "", units[0])).decode("utf-16-be", "replace"),
        text,
    )
