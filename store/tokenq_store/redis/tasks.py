"""Messages from plain Celery producers, from their list until their outcome is reported."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Literal, NamedTuple

from tokenq_schemas.events import Failure, State
from tokenq_store.redis.keys import Keys, list_suffix
from tokenq_store.redis.scripts import Call, Operation, paged

_CELERY_PRIORITIES = range(10)


class Task(NamedTuple):
    id: str
    message: str
    revoked: bool


class Taken(NamedTuple):
    tasks: list[Task]
    duplicates: list[str]
    """The ids of messages that were dropped, as another task has that id."""
    nameless: int
    """How many were dropped for having no id."""
    now: float
    """Unix time on Redis's clock."""


class Verdict(NamedTuple):
    kind: Literal["adopted", "refused", "later", "overflow"]
    detail: str | bytes | float
    """For each kind: the message less its request, the failure as JSON, the Unix time at which
    it is due, the priority whose queue is full."""
    tenant: str = ""


class Unreported(NamedTuple):
    message: str
    refusal: Failure | None
    """Why it never became a job."""


def take(keys: Keys, model: str) -> Operation[Taken]:
    """Leases some messages that are due, to be settled."""
    lists = [keys.queue(model) + list_suffix(step) for step in _CELERY_PRIORITIES]
    leased, duplicates, nameless, now = yield Call("take_tasks", model, *lists)
    tasks = [Task(task_id, message, bool(revoked)) for task_id, message, revoked in leased]
    return Taken(tasks, duplicates, nameless, now / 1e6)


def settle(model: str, verdicts: Mapping[str, Verdict]) -> Operation[None]:
    rows = ((task_id, *verdict) for task_id, verdict in verdicts.items())
    yield Call("settle_tasks", model, *chain(*rows))


def read(task_id: str) -> Operation[Unreported | None]:
    message, failure = yield Call("read_task", task_id)
    if message is None:
        return None
    return Unreported(message, Failure.model_validate_json(failure) if failure else None)


def revoke(ids: Sequence[str]) -> Operation[list[State | None]]:
    """Cancels jobs, and tasks that are not jobs yet. Returns each job's state, if there is one."""
    states = yield from paged("revoke_tasks", ids)
    return [State(state) if state else None for state in states]
