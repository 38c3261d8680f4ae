"""A worker's upkeep in Redis."""

from collections.abc import Iterable
from itertools import chain
from typing import Literal, NamedTuple

from tokenq_schemas.fleet import WorkerReport
from tokenq_store.redis.keys import LOADING
from tokenq_store.redis.scripts import Call, Operation

_SWEEPS_AT_ONCE = 8  # more would hold up the next heartbeat
Held = tuple[str, str]
"""A job's id, and the fence of a claim on it."""


class Offers(NamedTuple):
    """What jobs can name that not every worker of a model has."""

    aliases: Iterable[str] | None = ()
    """None while the engine loads."""
    formatters: Iterable[str] = ()
    webhooks: Iterable[str] = ()

    def encode(self) -> str:
        lines = [LOADING] if self.aliases is None else [f"model {name}" for name in self.aliases]
        lines += [f"formatter {name}" for name in self.formatters]
        lines += [f"webhook {name}" for name in self.webhooks]
        return "\n".join(lines)


def heartbeat(
    model: str, report: WorkerReport, offers: Offers, held: Iterable[Held]
) -> Operation[dict[Held, Literal["fenced", "unsure"]]]:
    about = report.to_json(), offers.encode(), "serving" if report.phase == "ready" else ""
    news = yield Call("heartbeat", report.name, model, *about, *chain(*held))
    return {(job_id, fence): word for job_id, fence, word in news}


def leave(model: str, worker: str) -> Operation[None]:
    yield Call("heartbeat", worker, model, "", "", "")


def sweep(model: str) -> Operation[list[str]]:
    """Returns the jobs whose leases had run out."""
    orphans: list[str] = []
    for _ in range(_SWEEPS_AT_ONCE):
        some, more = yield Call("sweep", model)
        orphans += some
        if not more:
            break
    return orphans


def jobs_of(worker: str) -> Operation[set[str]]:
    """The ids of those that it holds."""
    ids, cursor = set[str](), None
    while cursor != "0":
        some, cursor = yield Call("worker_jobs", worker, cursor or 0)
        ids.update(some)
    return ids


def server_info() -> Operation[dict[str, str]]:
    """Redis's memory and persistence settings."""
    lines = (yield Call("durability")).splitlines()
    return dict(line.split(":", 1) for line in lines if ":" in line)
