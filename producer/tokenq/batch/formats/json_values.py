"""Finds the rows in JSON: one on each line, or the items of an array of any size."""

import json
import re
from collections.abc import Iterator
from itertools import chain, islice, repeat
from pathlib import Path

from tokenq.batch.errors import BadFile
from tokenq.batch.formats.text import MAX_LINE_CHARS, PIECE, lines_of

_SPREAD_OUT = re.compile(r"\s*(\[\s*(\{|\]|$)|\{\s*\n\s*\")")
_NEXT_TOKEN = re.compile(r"[^\s,]")
_MOST_BRACKETS = 2_000_000  # far above a request's, and each takes some 70 bytes once parsed


def texts_in(source: Path, pieces: Iterator[str]) -> Iterator[tuple[int, str]]:
    """The line and the JSON of each row. Of rows that share a line, each takes the next number."""
    blank, first = 0, ""
    for first in pieces:
        if first.strip():
            break
        blank += first.endswith("\n")
    start = [first, *islice(pieces, 2)]
    pieces = chain(repeat("\n", blank), start, pieces)
    if _SPREAD_OUT.match("".join(start)):
        return _Scanner(source, pieces).values()
    lines = enumerate(map(str.rstrip, lines_of(pieces, source)), 1)
    return ((number, line) for number, line in lines if line)


class _Scanner:
    def __init__(self, source: Path, pieces: Iterator[str]) -> None:
        self._source, self._pieces = source, pieces
        self._text, self._at, self._line = "", 0, 1
        self._decode = json.JSONDecoder().raw_decode

    def values(self) -> Iterator[tuple[int, str]]:
        in_array, number = False, 0
        while token := self._peek():
            if token == ("]" if in_array else "["):
                in_array = not in_array
                self._take(self._at + 1)
            else:
                number = max(number + 1, self._line)
                yield number, self._take(self._end_of_value())
        if in_array:
            raise BadFile(f"{self._source} ends on line {self._line}, before its array's ]")

    def _peek(self) -> str:
        while not (token := _NEXT_TOKEN.search(self._text, self._at)):
            self._take(len(self._text))
            if not self._read_more():
                return ""
        self._take(token.start())
        return token[0]

    def _take(self, end: int) -> str:
        taken, self._at = self._text[self._at : end], end
        self._line += taken.count("\n")
        return taken

    def _end_of_value(self) -> int:
        while True:
            try:
                return self._decode(self._text, self._at)[1]
            except json.JSONDecodeError as error:
                line = self._line + self._text.count("\n", self._at, error.pos)
                cut = error.msg.startswith("Unterminated") or error.pos > len(self._text) - 16
                if not (cut and self._read_more()):
                    raise self._refusal(line, f"broken JSON: {error.msg}") from None
            except (ValueError, RecursionError):
                problem = "a row is nested too deeply, or has a number that is too long"
                raise self._refusal(self._line, problem) from None

    def _read_more(self) -> bool:
        """At least doubles what is left, so that a long value is parsed only a few times."""
        parts, size = [self._text[self._at :]], 0
        if len(parts[0]) > MAX_LINE_CHARS:
            raise self._refusal(self._line, f"a row has over {MAX_LINE_CHARS} characters")
        if parts[0].count("{") + parts[0].count("[") > _MOST_BRACKETS:
            raise self._refusal(self._line, f"a row has over {_MOST_BRACKETS} brackets")
        for piece in self._pieces:
            parts.append(piece)
            if (size := size + len(piece)) >= max(len(parts[0]), PIECE):
                break
        self._text, self._at = "".join(parts), 0
        return size > 0

    def _refusal(self, line: int, problem: str) -> BadFile:
        return BadFile(f"{self._source}: line {line}: {problem}")
