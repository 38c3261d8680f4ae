"""What every reader produces, and the lines that it reads."""

import re
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from tokenq.batch.errors import BadFile
from tokenq_schemas.limits import MAX_REQUEST_BYTES

MAX_LINE_CHARS = 6 * MAX_REQUEST_BYTES  # the largest request, with every byte escaped
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")


@dataclass(slots=True)
class Row:
    line: int
    fields: dict[str, Any] = field(default_factory=dict)
    """Of its request, before defaults."""
    custom_id: str | int | None = None
    kept: Any = None
    """What else the output needs of it: its cells, or how to word OpenAI's answer."""
    problem: str | None = None
    request: bytes = b""
    """As JSON, once it has been checked."""


@dataclass(slots=True)
class Contents:
    shape: Literal["requests", "openai", "table", "text"]
    rows: Iterator[Row]
    columns: list[str] = field(default_factory=list)
    delimiter: str = ","


def read_lines(path: Path, encoding: str) -> Generator[str, None, None]:
    """Each line, with its end as a line feed. Reads the file once, so it can be a pipe."""
    number = 0
    try:
        with path.open(encoding=encoding, errors="surrogateescape") as file:
            while line := file.readline(MAX_LINE_CHARS):
                number += 1
                if ("\0" in line or not line.isascii()) and _NOT_TEXT.search(line):
                    raise UnicodeError
                if len(line) == MAX_LINE_CHARS:
                    raise BadFile(f"{path}: line {number} has over {MAX_LINE_CHARS} characters")
                yield line.removeprefix("\ufeff")  # each of several joined files has one
    except UnicodeError:
        raise BadFile(
            f"{path}: line {max(number, 1)} is not {encoding.upper()} text: name the file's"
            " encoding with --encoding, such as utf-16 for UTF-16 or cp1252 for Windows' Western"
            " code page, or remove its NUL characters"
        ) from None
    except LookupError:
        raise BadFile(f"--encoding: there is no text encoding called {encoding!r}") from None
    except OSError as error:
        raise BadFile(f"cannot read {path}: {error.strerror}") from None
