"""Lists jobs: those that are live from Redis, and those that have ended from the archive."""

from typing import Any

from pydantic_core import to_json

from tokenq_schemas.archive import JobFilter, JobPage, Place, cursor_at, place_at
from tokenq_schemas.errors import ArchiveUnavailable
from tokenq_schemas.events import State
from tokenq_schemas.results import JobInfo
from tokenq_store.redis import archive, jobs, models
from tokenq_store.redis.records import INFO_FIELDS
from tokenq_store.redis.scripts import Call, Operation

_MOST_PER_PAGE = 1000


def page(wanted: JobFilter) -> Operation[JobPage]:
    """Looks in the order in which a job moves, so that none is missed while it does."""
    wants_ended = wanted.status is None or wanted.status.ended
    if wants_ended:
        yield from archive.until_whole()
    live: set[Place] = set()
    if wanted.status in (None, State.QUEUED):
        live |= yield from _waiting(wanted, "new", "handed_back")
    if wanted.status in (None, State.RUNNING):
        live |= yield from _scan(wanted, "running")
    if wanted.status is None:
        live |= yield from _waiting(wanted, "handed_back")
    archived = JobPage(jobs=[], cursor=None)
    if wants_ended:
        live |= yield from _scan(wanted, "ended")
        archived = (yield from archive.page("list", wanted)) or _needs_an_archiver()

    infos = {info.job_id: info for info in archived.jobs}
    places = {place for place in live if place[1] not in infos} | set(map(_place, archived.jobs))
    known_from = place_at(archived.cursor) if archived.cursor else (0, "")
    known = sorted((place for place in places if place >= known_from), reverse=True)
    shown = known[: wanted.limit]
    infos |= yield from _infos([job_id for _, job_id in shown if job_id not in infos])
    listed = (infos[job_id] for _, job_id in shown if job_id in infos)
    return JobPage(
        jobs=[info for info in listed if _still_matches(info, wanted)],
        cursor=cursor_at(shown[-1]) if len(known) > len(shown) else archived.cursor,
    )


def failed(limit: int) -> Operation[list[JobInfo]]:
    """The latest failed jobs that have not been retried."""
    infos = yield from _infos((yield from jobs.failed_ids(limit)))
    cursor, left = None, limit
    while left > 0:
        wanted = JobFilter(limit=min(left, _MOST_PER_PAGE), cursor=cursor)
        if (archived := (yield from archive.page("failed", wanted))) is None:
            return list(infos.values())
        infos |= {info.job_id: info for info in archived.jobs}
        cursor = archived.cursor
        left = left - len(archived.jobs) if cursor else 0
    by_end = sorted(infos.values(), key=lambda info: info.created_at + (info.timings.total or 0))
    return by_end[::-1][:limit]


def _needs_an_archiver() -> JobPage:
    raise ArchiveUnavailable(
        "listing ended jobs needs an archiver: start one with `tokenq archiver`, or list only those"
        " with the status queued or running"
    )


def _place(info: JobInfo) -> Place:
    return round(info.created_at * 1e6), info.job_id


def _still_matches(info: JobInfo, wanted: JobFilter) -> bool:
    return wanted.status in (None, info.status) and wanted.tenant in (None, info.tenant)


def _infos(ids: list[str]) -> Operation[dict[str, JobInfo]]:
    records = yield from jobs.fetch_many(ids, INFO_FIELDS)
    return {record.id: record.info() for record in records if record}


def _for_lua(wanted: JobFilter, before: Place) -> bytes:
    filters = wanted.model_dump(include={"status", "model", "tenant"}, exclude_none=True)
    return to_json({"earliest": wanted.earliest, "before": before, **filters})


def _places(reply: Any) -> set[Place]:
    return {(created, job_id) for created, job_id in reply}


def _waiting(wanted: JobFilter, *kinds: str) -> Operation[set[Place]]:
    """Of each queue, a page's worth and one more."""
    places: set[Place] = set()
    fleet = yield from models.overview()
    for model in [model for model in fleet if model.name == wanted.model] or fleet:
        for priority in (name for name, queue in model.queues.items() if queue.depth):
            for kind in kinds:
                left, go_on = wanted.limit + 1, [wanted.before]
                while go_on:
                    lua_filter = _for_lua(wanted, go_on[0])
                    call = Call("list_queue", lua_filter, model.name, priority, kind, left)
                    found, *go_on = yield call
                    places |= _places(found)
                    left -= len(found)
    return places


def _scan(wanted: JobFilter, which: str) -> Operation[set[Place]]:
    """The newest page's worth and one more."""
    places: set[Place] = set()
    cursor = None
    while cursor != "0":
        found, cursor = yield Call("list_set", _for_lua(wanted, wanted.before), which, cursor or 0)
        places = set(sorted(places | _places(found))[-wanted.limit - 1 :])
    return places
