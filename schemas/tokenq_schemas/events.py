"""What a job publishes: `started`, deltas, rarely a `reset`, and exactly one `done`."""

from enum import StrEnum
from typing import Annotated, Literal

from pydantic import ConfigDict, Field, TypeAdapter

from tokenq_schemas.cursors import cursor_of
from tokenq_schemas.output import ChoiceOutput, PackedVector, Record


class State(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    COMPLETED = "completed"
    STOPPED = "stopped"
    CANCELLED = "cancelled"
    FAILED = "failed"
    EXPIRED = "expired"

    @property
    def ended(self) -> bool:
        return self not in (State.QUEUED, State.RUNNING)


class Failure(Record):
    """Why a job failed or expired."""

    code: str
    """`invalid_request`, `engine_error`, `formatter_error`, `storage_error`, `crashed`,
    `budget_spent` or `timeout`."""
    message: str


class BaseEvent(Record):
    job_id: str
    seq: int
    """1, 2, 3, ... with no gaps."""

    @property
    def cursor(self) -> int:
        """What to store, to resume after this event. It is `seq`, unless Redis has restarted."""
        return cursor_of(self.seq)


class Started(BaseEvent):
    """A worker took the job. Sent once, however often the job moves."""

    type: Literal["started"]


class Delta(ChoiceOutput, BaseEvent):
    """What one choice gained."""

    type: Literal["delta"]
    formatted: str | None = None
    """What the job's formatter made of it."""
    embedding: PackedVector | None = None
    """On the wire, little-endian float32 in base64."""
    score: float | None = None
    """Of the document at `index`, in a rerank job."""


class Reset(BaseEvent):
    """Discard what this choice has sent so far: it starts again."""

    type: Literal["reset"]
    index: int


class Done(BaseEvent):
    """The last event."""

    type: Literal["done"]
    status: State
    error: Failure | None = None


Event = Started | Delta | Reset | Done
EVENT: TypeAdapter[Event] = TypeAdapter(
    Annotated[Event, Field(discriminator="type")], config=ConfigDict(defer_build=True)
)
