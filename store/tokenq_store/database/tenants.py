"""The queries on tenants."""

from collections.abc import Iterator, Sequence

from sqlalchemy import Connection, select

from tokenq_store.database.backends import insert_into
from tokenq_store.database.tenant_tables import tenants
from tokenq_store.redis.archived import digest_of
from tokenq_store.redis.archiving import AT_ONCE
from tokenq_store.redis.archiving_tenants import TenantRow
from tokenq_store.redis.tenant_records import TenantRecord


def store(connection: Connection, rows: Sequence[TenantRow]) -> None:
    """A Redis that has lost its last writes may offer an earlier version than the database has."""
    if rows:
        new = insert_into(connection, tenants)
        upsert = new.on_conflict_do_update(
            index_elements=tenants.primary_key,
            set_={c.name: new.excluded[c.name] for c in tenants.c if not c.primary_key},
            where=new.excluded.version > tenants.c.version,
        )
        connection.execute(upsert, [row._asdict() for row in rows])


def find(connection: Connection, name: str) -> TenantRecord | None:
    stored = connection.scalar(select(tenants.c.record).where(tenants.c.digest == digest_of(name)))
    return TenantRecord.model_validate_json(stored) if stored else None


def everyone(connection: Connection) -> Iterator[list[TenantRow]]:
    """A page at a time."""
    query, after = select(tenants).order_by(tenants.c.digest).limit(AT_ONCE // 5), ""
    while rows := connection.execute(query.where(tenants.c.digest > after)).all():
        yield [TenantRow(*row) for row in rows]
        after = rows[-1].digest
