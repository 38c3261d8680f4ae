"""Writes what a worker's jobs have produced."""

from dataclasses import dataclass, field
from itertools import chain
from typing import Literal, NamedTuple

from tokenq_store.redis.scripts import CALL_BYTES, Call, Operation
from tokenq_store.redis.workers import Held

News = Literal[
    "", "generated", "completed", "failed", "hand_back", "split", "ahead", "all_ahead", "caught_up"
]
EVENT_COST, ENDING_COST = 256, 4096
"""Of a write's room, beyond their bytes."""


class Note(NamedTuple):
    """What a job has to say beyond its events. write.lua describes the fields."""

    job_id: str
    fence: str
    seq: int
    progress: str | bytes
    news: News
    detail: str | bytes | int


@dataclass(slots=True)
class Write:
    lines: list[bytes] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    room: int = CALL_BYTES
    """Bytes. Nothing more is added once it is used up."""

    def only(self, held: Held) -> "Write":
        start = line_format(held).partition(b"%")[0]
        lines = [line for line in self.lines if line.startswith(start)]
        return Write(lines, [note for note in self.notes if note[:2] == held])


def line_format(held: Held) -> bytes:
    """Takes an event's seq, the job's tokens up to it, and the event."""
    return f"{held[0]} {held[1]} %d,%d %b".encode()


def write(batch: Write) -> Operation[dict[Held, int | None]]:
    """Returns the refused: each with the length of its log if Redis lost events, else None."""
    refused = yield Call("write", b"\n".join(batch.lines), *chain(*batch.notes))
    return {(id_, fence): n if word == "behind" else None for id_, fence, word, n in refused}


def abandon(held: Held, message: str) -> Operation[None]:
    """Fails a job that cannot be written."""
    yield Call("abandon", *held, message)
