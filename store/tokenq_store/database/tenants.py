"""The queries on tenants and their usage."""

from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, Table, case, func, select, tuple_
from sqlalchemy.dialects import postgresql, sqlite

from tokenq_schemas.usage import UsageFilter
from tokenq_store.database.tenant_tables import tenants, usage
from tokenq_store.redis.archiving import AT_ONCE
from tokenq_store.redis.archiving_tenants import Changes, Restoring, TenantRow
from tokenq_store.redis.usage import Counts

_PLACE = usage.c.day, usage.c.tenant, usage.c.model, usage.c.epoch


def store(connection: Connection, changes: Changes) -> None:
    _keep_greatest(connection, tenants, changes.tenants, "version")
    _keep_greatest(connection, usage, changes.usage, "jobs", "completion_tokens")


def _keep_greatest(
    connection: Connection, table: Table, rows: Sequence[TenantRow | Counts], *order: str
) -> None:
    """A Redis that has lost its last writes may offer less than the database has."""
    if rows:
        new = (sqlite if connection.dialect.name == "sqlite" else postgresql).insert(table)
        upsert = new.on_conflict_do_update(
            index_elements=table.primary_key,
            set_={c.name: new.excluded[c.name] for c in table.c if not c.primary_key},
            where=tuple_(*(new.excluded[n] for n in order)) > tuple_(*(table.c[n] for n in order)),
        )
        connection.execute(upsert, [row._asdict() for row in rows])


def everyone(connection: Connection) -> Iterator[list[TenantRow]]:
    """A page at a time."""
    query, after = select(tenants).order_by(tenants.c.digest).limit(AT_ONCE // 5), ""
    while rows := connection.execute(query.where(tenants.c.digest > after)).all():
        yield [TenantRow(*row) for row in rows]
        after = rows[-1].digest


def spent_earlier(connection: Connection, now: Restoring) -> Iterator[list[tuple[str, int, int]]]:
    """Each tenant's tokens of other epochs, today and this month, a page at a time."""
    tokens = usage.c.prompt_tokens + usage.c.completion_tokens
    today = case((usage.c.day == now.today, tokens), else_=0)
    query = (
        select(usage.c.tenant, func.sum(today), func.sum(tokens))
        .where(usage.c.day >= now.first_of_month, usage.c.epoch != now.epoch, usage.c.tenant != "")
        .group_by(usage.c.tenant)
    )
    for rows in connection.execute(query).partitions(AT_ONCE):
        yield [(tenant, int(day), int(month)) for tenant, day, month in rows]


def usage_page(
    connection: Connection, wanted: UsageFilter, after: Sequence[Any] | None, most: int
) -> list[Counts]:
    conditions: list[ColumnElement[bool]] = [usage.c.day.between(*wanted.days)]
    if wanted.tenant:
        conditions.append(usage.c.tenant == wanted.tenant)
    if after:
        conditions += usage.c.day >= after[0], tuple_(*_PLACE) > tuple(after)
    query = select(usage).where(*conditions).order_by(*_PLACE).limit(most)
    return [Counts(*row) for row in connection.execute(query)]


def erase_usage(connection: Connection, tenant: str, until: int) -> bool:
    """All of it: Redis holds back what has been counted since."""
    connection.execute(usage.delete().where(usage.c.tenant == tenant))
    return False
