"""The tables as they are today. A change here needs a file in migrations/versions.

Times are microseconds on Redis's clock. What users wrote is stored as JSON in bytes, since a text
column of PostgreSQL cannot hold NUL.
"""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    ColumnElement,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
)

metadata = MetaData()

fleet = Table(
    "fleet",
    metadata,
    Column("archive_id", Text, primary_key=True),  # also in Redis, which ties the two together
    Column("prefix", Text, nullable=False),
)

jobs = Table(
    "jobs",
    metadata,
    # Ordered as Python orders it, whatever the server's locale.
    Column("id", Text().with_variant(Text(collation="C"), "postgresql"), primary_key=True),
    Column("format", Integer, nullable=False),  # of `record`, as in Redis
    Column("status", Text, nullable=False),
    Column("model", Text, nullable=False),
    Column("tenant", Text),
    Column("created", BigInteger, nullable=False),
    Column("ended", BigInteger, nullable=False),
    Column("expires", BigInteger),
    Column("key_digest", Text),  # of its idempotency key
    Column("named", Boolean, nullable=False),  # it has a key, or an id of the caller's own
    Column("to_retry", Boolean, nullable=False),  # it failed, and has not been retried
    Column("size", Integer, nullable=False),  # of the last four columns
    Column(
        "padding", LargeBinary, nullable=False
    ),  # see `backends.padding`; users' text follows it
    Column("record", LargeBinary, nullable=False),  # the fields of its record but those below
    Column("request", LargeBinary),
    Column("output", LargeBinary, nullable=False),
    Column("response", LargeBinary),
)


def _index(name: str, *columns: str, where: ColumnElement[bool] | None = None) -> None:
    of = (jobs.c[column] for column in columns)
    Index(f"jobs_{name}", *of, sqlite_where=where, postgresql_where=where)


# One for each mix of filters, so that no page reads rows that it does not show.
_index("by_status", "status", "created")
_index("by_model", "model", "status", "created")
_index("by_tenant", "tenant", "status", "created", where=jobs.c.tenant.is_not(None))
_index("by_both", "tenant", "model", "status", "created", where=jobs.c.tenant.is_not(None))

_index("by_key", "key_digest", where=jobs.c.key_digest.is_not(None))
_index("by_expiry", "expires", where=jobs.c.expires.is_not(None))
_index("named", "id", where=jobs.c.named == True)  # noqa: E712
_index("to_retry", "ended", where=jobs.c.to_retry == True)  # noqa: E712
