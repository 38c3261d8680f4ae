"""The tables of tenants and their usage. A change here needs a file in migrations/versions."""

from sqlalchemy import BigInteger, Boolean, Column, Index, Integer, Table, Text

from tokenq_schemas.usage import COUNTED
from tokenq_store.database.tables import metadata

tenants = Table(
    "tenants",
    metadata,
    Column("digest", Text, primary_key=True),  # of its name, which a removed one does not leave
    Column("version", BigInteger, nullable=False),  # the greater of this and Redis's stands
    Column("keyed", Boolean, nullable=False),  # by then the fleet had given out a key
    Column("record", Text),  # `TenantRecord` as JSON, or null once it is removed
)

usage = Table(
    "usage",
    metadata,
    Column("day", Integer, primary_key=True),  # since 1970, in UTC
    Column("tenant", Text, primary_key=True),  # '' for jobs with none
    Column("model", Text, primary_key=True),
    *(Column(name, BigInteger, nullable=False) for name in COUNTED),
    Index("usage_by_tenant", "tenant", "day", "model"),
)

# What has lately been added to `usage`, with no names; see usage.lua.
usage_entries = Table(
    "usage_entries",
    metadata,
    Column("stamp", BigInteger, primary_key=True),
    Column("digest", Text, primary_key=True),  # of its field
    Column("day", Integer, nullable=False),
    Column("stored", Integer, nullable=False),  # the day on which it came
    *(Column(name, BigInteger, nullable=False) for name in COUNTED),
    Index("usage_entries_by_age", "stored"),
)
