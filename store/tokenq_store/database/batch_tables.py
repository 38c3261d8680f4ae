"""The tables of files and batches. A change here needs a file in migrations/versions.

Times are Unix seconds. As in `jobs`, users' text follows a row's padding. That would be too much
for each of a million rows, so they are stored many to a chunk.
"""

from sqlalchemy import BigInteger, Column, Double, Index, Integer, LargeBinary, Table, Text

from tokenq_store.database.tables import metadata

_ID = Text().with_variant(Text(collation="C"), "postgresql")

files = Table(
    "files",
    metadata,
    Column("id", _ID, primary_key=True),
    Column("tenant", Text, nullable=False),  # '' for a gateway with no keys
    Column("purpose", Text),  # null while it is written, and once it is deleted
    Column("batch", _ID),  # that wrote it
    Column("bytes", BigInteger, nullable=False),
    Column("chunks", Integer, nullable=False),
    Column("created", BigInteger, nullable=False),
    Column("expires", BigInteger, nullable=False),  # but it stays for a batch that is using it
    Column("padding", LargeBinary, nullable=False),
    Column("name", LargeBinary, nullable=False),
    Index("files_by_tenant", "tenant", "id"),
    Index("files_by_batch", "batch"),
    Index("files_by_expiry", "expires"),
)

chunks = Table(
    "chunks",
    metadata,
    Column("file", _ID, primary_key=True),
    Column("seq", Integer, primary_key=True),
    Column("padding", LargeBinary, nullable=False),
    Column("rows", LargeBinary, nullable=False),  # of results: see `Chunk`
    Column("data", LargeBinary, nullable=False),
)

batches = Table(
    "batches",
    metadata,
    Column("id", _ID, primary_key=True),
    Column("tenant", Text, nullable=False),
    Column("status", Text, nullable=False),
    Column("input", _ID, nullable=False),
    Column("created", BigInteger, nullable=False),
    Column("deadline", BigInteger, nullable=False),  # the end of its completion window
    Column("expires", BigInteger),  # null until it has ended
    Column("runner", Text),  # the only one that may write its results
    Column("lease", Double, nullable=False),  # from when another may take over
    Column("notify", Double),  # when to look after its webhook next
    Column("padding", LargeBinary, nullable=False),
    Column("record", LargeBinary, nullable=False),  # `StoredBatch` as JSON
    Index("batches_by_tenant", "tenant", "id"),
    Index("batches_by_input", "input"),
    Index("batches_by_expiry", "expires", "id"),
    Index("batches_to_notify", "notify"),
)
