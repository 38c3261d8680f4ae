"""Writes what a worker's jobs have produced."""

from dataclasses import dataclass, field
from itertools import chain
from typing import Literal, NamedTuple

from tokenq_store.redis.scripts import Call, Operation
from tokenq_store.redis.workers import Held

News = Literal["", "generated", "completed", "failed", "hand_back"]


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


def line_format(held: Held) -> bytes:
    """Takes an event's seq, the job's tokens up to it, and the event."""
    return f"{held[0]} {held[1]} %d,%d %b".encode()


def write(batch: Write) -> Operation[dict[Held, int | None]]:
    """Returns the refused: each with the length of its log if Redis lost events, else None."""
    refused = yield Call("write", b"\n".join(batch.lines), *chain(*batch.notes))
    return {(id_, fence): n if word == "behind" else None for id_, fence, word, n in refused}
