"""Models, their names, queues and workers."""

from typing import Literal

from tokenq_schemas.output import Record
from tokenq_schemas.requests import Kind, Priority

Phase = Literal["loading", "ready", "draining", "hung", "dead"]


class WorkerReport(Record):
    name: str
    phase: Phase
    pid: int
    started_at: float
    jobs: int
    """Jobs that it holds now."""
    slots: int | None
    """Sequences that its engine runs at once; null while it loads."""
    context: int | None = None
    """Tokens in one sequence, prompt included; null while it loads."""
    tokens_per_second: float


class QueueStatus(Record):
    depth: int
    oldest_age: float
    """Seconds since the first in line was submitted."""


class ModelStatus(Record):
    name: str
    kind: Kind | None
    """Null until a worker has loaded it."""
    aliases: list[str]
    """Its adapters and other names."""
    queues: dict[Priority, QueueStatus]
    workers: list[WorkerReport]
    counts: dict[str, int]
    """Jobs by how they ended, and hand-backs by reason, since the model was registered."""
    paused: bool = False
    """If so, jobs are accepted and none starts."""

    @property
    def context(self) -> int | None:
        """The most tokens that all its workers take; None while none has loaded it."""
        return min((worker.context for worker in self.workers if worker.context), default=None)
