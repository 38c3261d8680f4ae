"""The queries on usage. See usage.lua."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, case, func, select, tuple_

from tokenq_schemas.usage import COUNTED, UsageFilter, day_at
from tokenq_store.database.backends import insert_into
from tokenq_store.database.tenant_tables import usage, usage_entries
from tokenq_store.redis.archived import digest_of
from tokenq_store.redis.archiving import AT_ONCE, Turn
from tokenq_store.redis.archiving_tenants import Spent
from tokenq_store.redis.usage import Counts, Entry, Place, summed

_REMEMBERED_DAYS = 7
"""For which an entry is known if it comes again, from a Redis that has gone back so far."""
_PLACE = usage.c.day, usage.c.tenant, usage.c.model
_IDENTITY = usage_entries.c.stamp, usage_entries.c.digest


def store(connection: Connection, turn: Turn) -> list[Spent]:
    """An entry that came before is replaced. Returns what the entries' tenants have spent."""
    taken = (Entry.of(*row) for row in turn.usage)
    entries = {(entry.stamp, digest_of(entry.field)[:16]): entry for entry in taken}
    if not entries:
        return []
    replaced = _forget(connection, entries)
    rows = [
        {"stamp": stamp, "digest": digest, "day": entry.place[0], "stored": turn.day}
        | dict(zip(COUNTED, entry.counts, strict=True))
        for (stamp, digest), entry in entries.items()
    ]
    connection.execute(usage_entries.insert(), rows)
    _add(connection, summed([*replaced, *((one.place, one.counts) for one in entries.values())]))
    if replaced:  # a job may have ended again on the next day
        days = {day for (day, _, _), _ in replaced}
        connection.execute(usage.delete().where(usage.c.day.in_(days), usage.c.jobs <= 0))
    tenants = {entry.place[1] for entry in entries.values()}
    return [row for rows in spent(connection, turn.day, tenants) for row in rows]


def _forget(
    connection: Connection, entries: dict[tuple[int, str], Entry]
) -> list[tuple[Place, Counts]]:
    """Removes what came before under the same identities, and returns that as negative counts."""
    columns = usage_entries.c
    query = select(*_IDENTITY, columns.day, *(columns[name] for name in COUNTED))
    found = connection.execute(query.where(columns.stamp.in_({stamp for stamp, _ in entries})))
    earlier = {
        (stamp, digest): rest for stamp, digest, *rest in found if (stamp, digest) in entries
    }
    if earlier:
        stamps = columns.stamp.in_({stamp for stamp, _ in earlier})  # by which an index is used
        connection.execute(usage_entries.delete().where(stamps, tuple_(*_IDENTITY).in_(earlier)))
    return [
        ((day, *entries[identity].place[1:]), tuple(-count for count in counts))
        for identity, (day, *counts) in earlier.items()
    ]


def _add(connection: Connection, sums: dict[Place, Counts]) -> None:
    new = insert_into(connection, usage)
    upsert = new.on_conflict_do_update(
        index_elements=usage.primary_key,
        set_={name: usage.c[name] + new.excluded[name] for name in COUNTED},
    )
    names = usage.c.keys()
    rows = [dict(zip(names, (*place, *counts), strict=True)) for place, counts in sums.items()]
    connection.execute(upsert, rows)


def prune(connection: Connection, today: int) -> bool:
    """Returns whether it removed any entries."""
    is_old = usage_entries.c.stored < today - _REMEMBERED_DAYS
    some = select(usage_entries.c.stamp).where(is_old).limit(4 * AT_ONCE)
    statement = usage_entries.delete().where(usage_entries.c.stamp.in_(some))
    return connection.execute(statement).rowcount > 0


def spent(
    connection: Connection, today: int, tenants: Collection[str] | None = None
) -> Iterator[list[Spent]]:
    """Of these tenants or all, a page at a time."""
    tokens = usage.c.prompt_tokens + usage.c.completion_tokens
    query = (
        select(
            usage.c.tenant,
            func.sum(case((usage.c.day == today, tokens), else_=0)),
            func.sum(tokens),
        )
        .where(usage.c.day > today - day_at(today).day, usage.c.tenant != "")
        .group_by(usage.c.tenant)
    )
    if tenants is not None:
        query = query.where(usage.c.tenant.in_(tenants))
    for rows in connection.execute(query).partitions(AT_ONCE):
        yield [(tenant, int(day), int(month)) for tenant, day, month in rows]


def page(
    connection: Connection, wanted: UsageFilter, after: Sequence[Any] | None, most: int
) -> list[tuple[Any, ...]]:
    """Each row has its place and then its counts."""
    conditions: list[ColumnElement[bool]] = [usage.c.day.between(*wanted.days)]
    if wanted.tenant:
        conditions.append(usage.c.tenant == wanted.tenant)
    if after:
        conditions += usage.c.day >= after[0], tuple_(*_PLACE) > tuple(after)
    query = select(usage).where(*conditions).order_by(*_PLACE).limit(most)
    return [tuple(row) for row in connection.execute(query)]


def erase(connection: Connection, tenant: str, until: int) -> bool:
    """All of it: Redis holds back what has been counted since."""
    connection.execute(usage.delete().where(usage.c.tenant == tenant))
    return False
