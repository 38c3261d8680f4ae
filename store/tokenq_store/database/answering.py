"""Answers what clients ask of the archive through Redis."""

from pydantic_core import from_json
from sqlalchemy import Connection

from tokenq_schemas.archive import JobFilter, cursor_at
from tokenq_store.database import jobs
from tokenq_store.database.connection import Database
from tokenq_store.redis import archiving
from tokenq_store.redis.connection import Store
from tokenq_store.redis.records import INFO_FIELDS, JobRecord

_PAGE_BYTES = 1024 * 1024


def answer_some(store: Store, database: Database, archive_id: str) -> bool:
    """Returns whether there were questions."""
    if (asked := store.run(archiving.questions(archive_id))) is None:
        return False
    with database.reading() as connection:
        answered: set[str] = set()
        for found in jobs.find(connection, asked.ids, asked.key_digests, asked.now):
            answered.update(store.run(archiving.restore(asked, found)))
        store.run(archiving.deny(asked, answered))
        for question, (kind, wanted) in asked.lists.items():
            page = _page(connection, kind, wanted, asked.now)
            store.run(archiving.answer(asked, question, *page))
    return True


def _page(
    connection: Connection, kind: str, wanted: JobFilter, now: int
) -> tuple[list[tuple[str, str]], str | None]:
    places = (jobs.to_retry if kind == "failed" else jobs.newest)(connection, wanted, now)
    shown = {place[1]: place for place in places[: wanted.limit]}
    listed, size = [], 0
    for job_id, record in jobs.records(connection, list(shown)):
        fields = dict.fromkeys(INFO_FIELDS) | from_json(record)
        listed.append((job_id, JobRecord(job_id, 0, fields).info().model_dump_json()))
        if (size := size + len(listed[-1][1])) > _PAGE_BYTES:
            return listed, cursor_at(shown[job_id])
    return listed, cursor_at(places[wanted.limit - 1]) if len(places) > wanted.limit else None
