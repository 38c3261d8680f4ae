"""Bounds what a compressed file may turn into."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tokenq.batch.errors import BadFile
from tokenq_schemas import limits

MAX_COLUMNS = 16_000
"""Leaves room for the answers in a sheet, which has 16,384."""
MAX_LINES = 100_000_000


class Budget:
    def __init__(self, source: Path) -> None:
        self._source = source
        self._bytes = self._rows = self._lines = 0

    def spend(self, size: int = 0, rows: int = 0, lines: int = 0) -> None:
        self._bytes += size
        self._rows += rows
        self._lines += lines
        if self._bytes > limits.MAX_BATCH_BYTES:
            raise self._over(limits.MAX_BATCH_BYTES, "bytes")
        if self._rows > limits.MAX_BATCH_ROWS:
            raise self._over(limits.MAX_BATCH_ROWS, "rows")
        if self._lines > MAX_LINES:
            raise self._over(MAX_LINES, "lines")

    def _over(self, limit: int, unit: str) -> BadFile:
        return BadFile(
            f"{self._source} unpacks to more than the limit of {limit:,} {unit}: split it"
        )


@contextmanager
def damage_as(message: str) -> Iterator[None]:
    """For calls into a library, which may raise anything for a file that is not as it expects."""
    try:
        yield
    except BadFile:
        raise
    except Exception as error:
        raise BadFile(f"{message} ({' '.join(str(error).split()):.200})") from None
