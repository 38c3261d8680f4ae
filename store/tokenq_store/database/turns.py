"""The input of stored responses. Each turn of a chain is stored once, and names the one before it.

A turn stays for as long as its job or a later turn does, so a chain outlives its first responses.
"""

from collections.abc import Iterable, Sequence

from pydantic_core import from_json, to_json
from sqlalchemy import Column, Connection, Index, Integer, LargeBinary, Table, Text, exists, select

from tokenq_store.database.tables import jobs, metadata
from tokenq_store.redis.archived import ArchivedJob
from tokenq_store.redis.archiving import AT_ONCE

_ID = Text().with_variant(Text(collation="C"), "postgresql")
_PAGE_BYTES, _REMOVED_BYTES, _REMOVED_DEPTH = 1024 * 1024, 16 * 1024 * 1024, 100

turns = Table(
    "turns",
    metadata,
    Column("id", _ID, primary_key=True),  # its job's
    Column("previous", _ID),
    Column("size", Integer, nullable=False),
    Column("padding", LargeBinary, nullable=False),
    Column(
        "input", LargeBinary, nullable=False
    ),  # the output of the turn before, and its own items
    Index("turns_by_previous", "previous"),
)
released = Table("released_turns", metadata, Column("id", _ID, primary_key=True))
"""Those that may be needed no longer, and were too many to look at in one transaction."""


def add(connection: Connection, ended: Sequence[ArchivedJob], padding: bytes) -> None:
    """A job brings its whole chain, as the earlier responses may have gone while it ran."""
    chains = [
        [(name or job.id, items) for name, items in from_json(job.turns)]
        for job in ended
        if job.turns
    ]
    stored = _stored(connection, [name for chain in chains for name, _ in chain[-2:]])
    rows = []
    for chain in chains:
        if len(chain) > 1 and chain[-2][0] not in stored:
            stored |= _stored(connection, [name for name, _ in chain])
        while chain and chain[-1][0] not in stored:
            name, items = chain.pop()
            stored.add(name)
            data = to_json(items)
            place = {"id": name, "previous": chain[-1][0] if chain else None}
            rows.append(place | {"size": len(data), "padding": padding, "input": data})
    if rows:
        connection.execute(turns.insert(), rows)


def _stored(connection: Connection, ids: list[str]) -> set[str]:
    return set(connection.scalars(select(turns.c.id).where(turns.c.id.in_(ids))) if ids else ())


def read(connection: Connection, job_id: str) -> bytes:
    """As JSON: about a megabyte of turns from this one backwards, and the id of the next."""
    first = select(turns.c.id, turns.c.previous, turns.c.size.label("total"))
    chain = first.where(turns.c.id == job_id).cte("chain", recursive=True)
    chain = chain.union_all(
        select(turns.c.id, turns.c.previous, chain.c.total + turns.c.size).where(
            turns.c.id == chain.c.previous, chain.c.total < _PAGE_BYTES
        )
    )
    query = select(chain, turns.c.input).where(turns.c.id == chain.c.id)
    rows = sorted(connection.execute(query), key=lambda row: row.total)
    page = b",".join(b"[%b,%b]" % (to_json(row.id), row.input) for row in rows)
    return b"[[%b],%b]" % (page, to_json(rows[-1].previous if rows else None))


def release(connection: Connection, job_ids: Iterable[str]) -> tuple[bool, bool]:
    """Removes some of the turns that nothing needs without these jobs, or those of earlier calls.

    Returns whether it removed any, and whether it has left some for the next call.
    """
    waiting = released.c.id.in_(select(released.c.id).limit(AT_ONCE))
    due = list(connection.scalars(released.delete().where(waiting).returning(released.c.id)))
    has_more, room = len(due) == AT_ONCE, _REMOVED_BYTES
    due += job_ids
    later = turns.alias()
    unneeded = select(turns.c.id, turns.c.previous, turns.c.size).where(
        ~exists().where(jobs.c.id == turns.c.id), ~exists().where(later.c.previous == turns.c.id)
    )
    for _ in range(_REMOVED_DEPTH):
        if not due or room <= 0:
            break
        rows, gone, due = connection.execute(unneeded.where(turns.c.id.in_(due))).all(), [], []
        for name, previous, size in rows:
            if room <= 0:
                due.append(name)
                continue
            room -= size
            gone.append(name)
            due += [previous] if previous else []
        if gone:
            connection.execute(turns.delete().where(turns.c.id.in_(gone)))
    if due:
        connection.execute(released.delete().where(released.c.id.in_(due)))
        connection.execute(released.insert(), [{"id": name} for name in set(due)])
    return room < _REMOVED_BYTES, has_more or bool(due)
