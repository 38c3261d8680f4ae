"""A reader's place in a job's events.

It is the `seq`, unless Redis may have lost events of the job, and so used a `seq` twice (see
doubt.lua). Then it also holds a mark of which ones the reader has. It is still one integer, and one
that JavaScript can hold, so it fits wherever a `seq` does.
"""

from zlib import crc32

_SEQS, _MARKS = 10**9, 10**6
_FIRST = 4 * _SEQS * _MARKS


class MarkedSeq(int):
    """A `seq` that knows its cursor, so that `after=event.seq` is exact within one process."""

    cursor: int


def mark_of(doubt: str) -> int:
    return crc32(doubt.encode()) % _MARKS


def marked(seq: int, mark: int) -> MarkedSeq:
    number = MarkedSeq(seq)
    number.cursor = _FIRST + mark * _SEQS + seq
    return number


def cursor_of(seq: int) -> int:
    return seq.cursor if type(seq) is MarkedSeq else seq


def read_cursor(after: int) -> tuple[int, int | None]:
    """The seq, and the mark if there is one."""
    mark, seq = divmod(cursor_of(after) - _FIRST, _SEQS)
    return (seq, mark) if 0 <= mark < _MARKS else (min(after, 2**53), None)
