"""Says in words why jobs are slow, from the fleet now and its last five minutes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from tokenq_schemas.archive import ArchiveStatus
from tokenq_schemas.fleet import ModelStatus
from tokenq_store.redis.keys import OTHERS, STATS_SECONDS
from tokenq_store.redis.memory import Memory
from tokenq_store.redis.stats import Row, Rows, merge
from tokenq_worker.celery.flower.charts import hit_rate
from tokenq_worker.celery.flower.wording import count, duration

RECENT_STEPS = 300 // STATS_SECONDS
_LAST_MINUTE = 60 // STATS_SECONDS
_LONG_WAIT, _LONG_LAG = 2, 60
_NEARLY_FULL = 0.75
_HIT_RATE_FALL, _ENOUGH_TOKENS = 0.3, 10_000


class Finding(NamedTuple):
    level: Literal["bad", "warn"]
    subject: str
    text: str


@dataclass(frozen=True)
class Evidence:
    fleet: list[ModelStatus]
    by_model: Mapping[int, Rows]
    by_tenant: Mapping[int, Rows]
    memory: Memory | None
    archive: ArchiveStatus | None


def findings(seen: Evidence) -> list[Finding]:
    """The worst first."""
    found: list[Finding] = []
    for model in seen.fleet:
        recent = [rows.get(model.name, {}) for rows in seen.by_model.values()]
        found += [*_of_queue(model), *_of_workers(model, merge(recent)), *_of_cache(model, recent)]
    if any(oldest_wait(model) >= _LONG_WAIT for model in seen.fleet):
        found += _of_tenants([*seen.by_tenant.values()][-1])
    found += _of_storage(seen.memory, seen.archive)
    return sorted(found, key=lambda finding: finding.level)


def depth(model: ModelStatus) -> int:
    return sum(queue.depth for queue in model.queues.values())


def oldest_wait(model: ModelStatus) -> float:
    return max(queue.oldest_age for queue in model.queues.values())


def _of_queue(model: ModelStatus) -> Iterator[Finding]:
    waits = [
        f"{count(queue.depth, f'{priority} job')} for up to {duration(queue.oldest_age)}"
        for priority, queue in model.queues.items()
        if queue.depth
    ]
    waiting = f" Waiting: {', '.join(waits)}." if waits else ""
    ready = [worker for worker in model.workers if worker.phase == "ready"]
    if model.paused:
        yield Finding("bad" if waits else "warn", model.name, f"is paused.{waiting}")
    elif waits and not ready:
        phases = " or ".join(sorted({worker.phase for worker in model.workers}))
        why = f"has only workers that are {phases}." if phases else "has no worker up."
        yield Finding("bad", model.name, why + waiting)
    elif oldest_wait(model) >= _LONG_WAIT:
        jobs, slots = sum(w.jobs for w in ready), sum(w.slots or 0 for w in ready)
        why = f"is busy, with {count(jobs, 'job')} on {count(slots, 'slot')}."
        if not jobs:
            why = "has idle workers, which may lack an adapter, formatter or webhook."
        is_urgent = model.queues["interactive"].oldest_age >= _LONG_WAIT
        yield Finding("bad" if is_urgent or not jobs else "warn", model.name, why + waiting)


def _of_workers(model: ModelStatus, recent: Row) -> Iterator[Finding]:
    for worker in model.workers:
        if worker.phase in ("hung", "dead"):
            yield Finding("bad", worker.name, f"has a {worker.phase} engine.")
    if crashed := recent.get("lease_expired", 0) + recent.get("engine_died", 0):
        text = f"recovered {count(crashed, 'job')} from a dead worker or engine"
        yield Finding("warn", model.name, f"{text} in the last 5 minutes.")


def _of_cache(model: ModelStatus, recent: list[Row]) -> Iterator[Finding]:
    periods = merge(recent[:-_LAST_MINUTE]), merge(recent[-_LAST_MINUTE:])
    if all(period.get("prompt", 0) >= _ENOUGH_TOKENS for period in periods):
        before, now = (hit_rate([period]) or 0 for period in periods)
        if now <= before - _HIT_RATE_FALL:
            text = f"finds {now:.0%} of its prompts in the cache, down from {before:.0%}."
            yield Finding("warn", model.name, text)


def _of_tenants(latest: Rows) -> Iterator[Finding]:
    depths = {name: row.get("depth", 0) for name, row in latest.items()}
    waiting = sum(depths.values())
    for name, jobs in depths.items():
        if name not in ("", OTHERS) and jobs > waiting / 2:
            yield Finding("warn", name, f"is the tenant of {jobs / waiting:.0%} of waiting jobs.")


def _of_storage(memory: Memory | None, archive: ArchiveStatus | None) -> Iterator[Finding]:
    if memory and memory.limit and (share := memory.used / memory.limit) >= _NEARLY_FULL:
        yield Finding("bad", "Redis", f"is {share:.0%} full, so submits may be refused.")
    if archive and all(archiver.problem for archiver in archive.archivers):
        why = archive.archivers[0].problem if archive.archivers else "no archiver is up"
        yield Finding("bad", "The archive", f"is not being written: {why}.")
    elif archive and archive.lag >= _LONG_LAG:
        yield Finding("warn", "The archive", f"is {duration(archive.lag)} behind.")
