"""Queues of what must follow a job's end: its webhook, and its outcome for Celery."""

from collections.abc import Mapping
from itertools import chain
from typing import Literal

from tokenq_store.redis import outputs
from tokenq_store.redis.keys import REMOVED
from tokenq_store.redis.records import JobRecord
from tokenq_store.redis.scripts import Call, Operation

Verdict = Literal["done"] | float
"""Or the seconds until the next try."""


def webhook_queue(endpoint: str, model: str) -> str:
    """Its entries are a job's id, state and time of ending, with spaces between."""
    return f"webhook:{endpoint}@{model}"


def celery_queue(model: str) -> str:
    """Its entries are task ids."""
    return f"celery:{model}"


def settle_and_lease(queue: str, news: Mapping[str, Verdict], most: int) -> Operation[list[str]]:
    """Records what became of some entries, and leases up to `most` that are due."""
    leased: list[str] = yield Call("deliveries", queue, most, *chain(*news.items()))
    return leased


def fetch_record(entry: str, job_id: str, names: tuple[str, ...]) -> Operation[JobRecord | None]:
    """The job as it ended, also if it has been deleted or has expired since."""
    if not (values := (yield Call("delivery", entry, job_id, *names))):
        return None
    record = JobRecord(job_id, 0, dict(zip(names, values, strict=True)))
    for holder in (job_id, job_id + REMOVED):
        if record.lacks_output:
            record.fields["output"] = yield from outputs.read(holder, record.fields["ended"])
    return None if record.lacks_output else record


def batch_queue(endpoint: str) -> str:
    """Its entries are as a job's. A batch may span models, so any worker can take them."""
    return webhook_queue(endpoint, "")


def is_unknown(endpoint: str) -> Operation[bool]:
    """Whether workers have been up in the last day, and none had it."""
    return bool((yield Call("lacked", f"webhook {endpoint}")))


def notify_of_batch(endpoint: str, batch_id: str, status: str, ended: int) -> Operation[bool]:
    """Repeat it until it returns True, when a worker has delivered the webhook or given up."""
    word = yield Call("notify", batch_queue(endpoint), f"{batch_id} {status} {ended}")
    return bool(word == "settled")
