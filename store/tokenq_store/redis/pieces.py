"""Moves a field of many megabytes, such as a request with images, in calls that are each brief.

In place of its value the field has a stub, and its hash has the pieces. See pieces.lua.
"""

from collections.abc import Iterator, Mapping
from secrets import token_hex
from typing import Literal

from tokenq_store.redis.scripts import CALL_BYTES, Call, Operation

FIELDS = frozenset({"request", "response", "turns"})
"""Those of a job's record that may be in pieces. Whole, each is a JSON object or list."""

_STUB = "pieces "
_PIECE_BYTES = CALL_BYTES - 64
"""With its header a whole megabyte would take Redis a quarter more."""


class Pieces:
    """Fields on their way into a hash of their own, which a script can then make a job's record."""

    def __init__(self, fields: Mapping[str, bytes]) -> None:
        self._name, self._fields = token_hex(8), fields
        self._cuts = {field: list(_cuts(value)) for field, value in fields.items()}
        self.stubs = {field: self._stub(field) for field in fields}
        self.summary = self._stub(*fields)
        """The same for all together."""

    def _stub(self, *fields: str) -> str:
        count = sum(len(self._cuts[field]) for field in fields)
        return f"{_STUB}{self._name} {count} {sum(len(self._fields[field]) for field in fields)}"

    def stage(self, unless_full: bool = False) -> Operation[None]:
        for field, value in self._fields.items():
            for number, cut in enumerate(self._cuts[field]):
                piece = f"{self._name}:{field}:{number}", value[cut]
                if (yield Call("stage_piece", self._name, *piece, int(unless_full))) == "full":
                    return


def _cuts(text: bytes) -> Iterator[slice]:
    """Between characters, as each piece is read back as text."""
    start = 0
    while start < len(text):
        end = start + _PIECE_BYTES
        while end < len(text) and text[end] & 0xC0 == 0x80:
            end -= 1
        yield slice(start, end)
        start = end


def is_stub(value: str | None) -> bool:
    return value is not None and value.startswith(_STUB)


def read(job_id: str, field: str, stub: str) -> Operation[str | None]:
    """The value of a record's field, or None if that has gone meanwhile."""
    return _read("job", job_id, field, stub)


def take(field: str, stub: str) -> Operation[str | None]:
    """The same for one that was only staged, which it removes."""
    value = yield from _read("staged", stub.split()[1], field, stub)
    yield from discard(stub)
    return value


def discard(stub: str) -> Operation[None]:
    yield Call("discard_pieces", stub)


def _read(
    kind: Literal["job", "staged"], owner: str, field: str, stub: str
) -> Operation[str | None]:
    _, name, count, _ = stub.split()
    texts = []
    for number in range(int(count)):
        if not (text := (yield Call("read_piece", kind, owner, f"{name}:{field}:{number}"))):
            return None
        texts.append(text)
    return "".join(texts)
