"""Answers what clients ask of the archive through Redis."""

from pydantic_core import from_json, to_json
from sqlalchemy import Connection

from tokenq_schemas.archive import JobFilter, cursor_at
from tokenq_schemas.usage import UsageFilter
from tokenq_store.database import jobs, turns, usage
from tokenq_store.database.connection import Database
from tokenq_store.redis import archiving
from tokenq_store.redis.archiving import Listed
from tokenq_store.redis.connection import Store
from tokenq_store.redis.records import INFO_FIELDS, JobRecord

_Page = tuple[list[Listed], object]
"""Its rows, and the cursor of the next."""

_PAGE_BYTES, _USAGE_ROWS = 1024 * 1024, 2000
_LARGE_BYTES = 32 * 1024
"""Such jobs are put back one by one, as they are read, or a few hundred could fill Redis."""


def answer_some(store: Store, database: Database, archive_id: str) -> bool:
    """Returns whether there were questions."""
    if (asked := store.run(archiving.questions(archive_id))) is None:
        return False
    with database.reading() as connection:
        _put_back(store, connection, asked)
        for question, (kind, wanted) in asked.lists.items():
            if kind == "turns":
                store.run(
                    archiving.answer_with_turns(asked, question, turns.read(connection, wanted))
                )
                continue
            if kind == "usage":
                page = _usage(connection, *from_json(wanted))
            else:
                page = _jobs(connection, kind, JobFilter.model_validate_json(wanted), asked.now)
            store.run(archiving.answer(asked, question, *page))
    return True


def _put_back(store: Store, connection: Connection, asked: archiving.Questions) -> None:
    wanted, large, restored = {}, set(), set()
    for name, job_id, size in jobs.sizes(connection, asked.ids, asked.key_digests, asked.now):
        if size <= _LARGE_BYTES or name in asked.needed:
            wanted[job_id] = size
        else:
            large.add(name)
    for found in jobs.read(connection, wanted):
        restored.update(store.run(archiving.restore(asked, found)))
    store.run(archiving.settle_rest(asked, restored, large))


def _jobs(connection: Connection, kind: str, wanted: JobFilter, now: int) -> _Page:
    places = (jobs.to_retry if kind == "failed" else jobs.newest)(connection, wanted, now)
    shown = {place[1]: place for place in places[: wanted.limit]}
    listed, size = [], 0
    for job_id, record in jobs.records(connection, list(shown)):
        fields = dict.fromkeys(INFO_FIELDS) | from_json(record)
        info = JobRecord(job_id, 0, fields).info()
        listed.append(Listed(job_id, info.tenant or "", fields["created"], info.model_dump_json()))
        if (size := size + len(listed[-1].json)) > _PAGE_BYTES:
            return listed, cursor_at(shown[job_id])
    return listed, cursor_at(places[wanted.limit - 1]) if len(places) > wanted.limit else None


def _usage(connection: Connection, wanted: object, after: list[object] | None) -> _Page:
    rows = usage.page(connection, UsageFilter.model_validate(wanted), after, _USAGE_ROWS)
    listed = [Listed("", row[1], 1, to_json(row)) for row in rows]
    return listed, rows[-1][:3] if len(rows) == _USAGE_ROWS else None
