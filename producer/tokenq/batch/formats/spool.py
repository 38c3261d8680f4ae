"""Rows on disk, for writers that must see them all before they write the first."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

from pydantic_core import from_json

_BYTES_AT_ONCE = 4 * 1024 * 1024


class Spool:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        file.seek(0)
        self.header: list[str] = from_json(file.readline())
        self._start = file.tell()

    def chunks(self) -> Iterator[list[list[Any]]]:
        self._file.seek(self._start)
        while lines := self._file.readlines(_BYTES_AT_ONCE):
            yield [from_json(line) for line in lines]


@contextmanager
def spooled(lines: Iterable[bytes], beside: Path) -> Iterator[Spool]:
    """Each line is a JSON array, and the first is the header."""
    with TemporaryFile(dir=beside.parent) as file:
        file.writelines(lines)
        yield Spool(file)
