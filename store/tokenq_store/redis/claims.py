"""Takes jobs from Redis."""

from dataclasses import dataclass
from secrets import token_hex
from typing import Literal, NamedTuple

from tokenq_schemas.errors import RedisFull
from tokenq_schemas.requests import Priority
from tokenq_store.redis.scripts import Call, Operation


class Room(NamedTuple):
    """What a worker can take now. The `urgent` amounts count on displacing lower priorities."""

    jobs: int
    slots: int
    tokens: int
    urgent_slots: int
    urgent_tokens: int


@dataclass(frozen=True, slots=True)
class Claim:
    """One attempt at a job. After `fence`, the fields are those that claim.lua returns."""

    fence: str
    """Only writes that carry it are accepted, and only until the job is ended or handed back."""
    job_id: str
    priority: Priority
    request: str
    crashes: int
    sequences: int
    tokens: int
    """An estimate of the prompt tokens that the engine must compute."""
    prefix: str
    progress: str
    seq: int
    start: Literal["new", "resumed"]
    age_us: int
    format: int
    model: str


class Claimer:
    def __init__(self, model: str, worker: str) -> None:
        self._identity = model, worker
        self._anchor = ""  # the latest prefix, whose siblings come next

    def claim(self, room: Room) -> Operation[list[Claim]]:
        fence = token_hex(6)
        reply = yield Call("claim", *self._identity, fence, self._anchor, *room)
        if reply == "full":
            raise RedisFull("Redis is full of results that wait for `tokenq archiver`")
        claims = [Claim(fence, *fields) for fields in reply]
        for claim in claims:
            self._anchor = claim.prefix or self._anchor
        return claims
