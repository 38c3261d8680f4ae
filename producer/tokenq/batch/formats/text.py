"""Reads a text file, which may be gzipped or a pipe."""

import gzip
import io
import re
import zlib
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import IO, Any

from tokenq.batch.errors import BadFile
from tokenq.batch.formats.unpacking import Budget
from tokenq.batch.options import suffix_of
from tokenq_schemas import limits

MAX_LINE_CHARS = 6 * limits.MAX_REQUEST_BYTES  # the largest request, with every byte escaped
MAX_RATIO = 500
"""Of a large gzip file. Rows that are all the same reach about 350, and runs of one byte 1,030."""
MAX_DENSITY = 8
"""Lines or objects for each byte of a gzip file that has more of them than a batch has rows."""
_ANY_RATIO_BYTES = 256 * 1024 * 1024
PIECE = 64 * 1024
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")
_SIGNATURES = {
    b"PAR1\x15": "Parquet: name it .parquet, or give --format parquet",
    b"PK\3\4": "a workbook or a zip archive: name a workbook .xlsx, and unzip an archive",
    b"\xd0\xcf\x11\xe0": "an old or encrypted workbook: save it as .xlsx, with no password",
    b"\x28\xb5\x2f\xfd": "compressed with zstd: unpack it, or use gzip",
}


def read_pieces(path: Path, encoding: str) -> Generator[str, None, None]:
    """Each line, with its end as a line feed, and a long one in several pieces."""
    number, at_start = 1, True
    try:
        with (
            path.open("rb") as raw,
            io.TextIOWrapper(_unpacked(raw, path), encoding, "surrogateescape") as file,
        ):
            while piece := file.readline(PIECE):
                if ("\0" in piece or not piece.isascii()) and _NOT_TEXT.search(piece):
                    raise UnicodeError
                # Each of several joined files has a byte-order mark.
                yield piece.removeprefix("\ufeff") if at_start else piece
                number += (at_start := piece[-1] == "\n")
    except UnicodeError:
        raise BadFile(
            f"{path}: line {number} is not {encoding.upper()} text: name the file's"
            " encoding with --encoding, such as utf-16 for UTF-16 or cp1252 for Windows' Western"
            " code page, or remove its NUL characters"
        ) from None
    except LookupError:
        raise BadFile(f"--encoding: there is no text encoding called {encoding!r}") from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise BadFile(f"{path} is a damaged or incomplete gzip file ({error})") from None
    except OSError as error:
        raise BadFile(f"cannot read {path}: {error.strerror}") from None


def lines_of(pieces: Iterator[str], path: Path) -> Iterator[str]:
    for number, piece in enumerate(pieces, 1):
        if piece.endswith("\n"):
            yield piece
            continue
        parts = [piece]
        while not parts[-1].endswith("\n") and (piece := next(pieces, "")):
            parts.append(piece)
            if len(parts) * PIECE > MAX_LINE_CHARS:
                raise BadFile(f"{path}: line {number} has over {MAX_LINE_CHARS} characters")
        yield "".join(parts)


def is_gzip(raw: io.BufferedReader) -> bool:
    """Whatever its name."""
    return raw.peek().startswith(b"\x1f\x8b")


def _unpacked(raw: io.BufferedReader, path: Path) -> IO[bytes]:
    start = raw.peek()
    for signature, what in _SIGNATURES.items():
        if start.startswith(signature):
            raise BadFile(f"{path} is {what}")
    if not is_gzip(raw):
        return raw
    if raw.seekable():
        _refuse_excess(raw, path)
        raw.seek(0)
    return io.BufferedReader(_Gunzip(raw, path), PIECE)


def _refuse_excess(raw: IO[bytes], path: Path) -> None:
    """Before its rows are checked, which takes far longer."""
    has_row_a_line = suffix_of(path) in (".jsonl", ".ndjson")
    size = lines = objects = 0
    with gzip.GzipFile(fileobj=raw) as trial:
        while data := trial.read(2**20):
            size, lines = size + len(data), lines + data.count(b"\n")
            objects += data.count(b"\n{" if has_row_a_line else b"{")
            Budget(path).spend(size, objects * has_row_a_line, lines)
            if size > max(MAX_RATIO * raw.tell(), _ANY_RATIO_BYTES):
                raise BadFile(f"{path} unpacks to over {MAX_RATIO} times its size: unpack it")
            if max(lines, objects) > max(MAX_DENSITY * raw.tell(), limits.MAX_BATCH_ROWS):
                raise BadFile(
                    f"{path} unpacks to over {MAX_DENSITY} lines or objects for each of its bytes:"
                    " unpack it"
                )


class _Gunzip(io.RawIOBase):
    def __init__(self, raw: IO[bytes], path: Path) -> None:
        self._file, self._budget = gzip.GzipFile(fileobj=raw), Budget(path)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._file.read(len(buffer))
        self._budget.spend(len(data), lines=data.count(b"\n"))
        buffer[: len(data)] = data
        return len(data)
