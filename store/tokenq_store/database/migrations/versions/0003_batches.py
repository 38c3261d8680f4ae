"""Files, their chunks, and batches."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    id_type = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
    op.create_table(
        "files",
        sa.Column("id", id_type, primary_key=True),
        sa.Column("tenant", sa.Text, nullable=False),
        sa.Column("purpose", sa.Text),
        sa.Column("batch", id_type),
        sa.Column("bytes", sa.BigInteger, nullable=False),
        sa.Column("chunks", sa.Integer, nullable=False),
        sa.Column("created", sa.BigInteger, nullable=False),
        sa.Column("expires", sa.BigInteger, nullable=False),
        sa.Column("padding", sa.LargeBinary, nullable=False),
        sa.Column("name", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "chunks",
        sa.Column("file", id_type, primary_key=True),
        sa.Column("seq", sa.Integer, primary_key=True),
        sa.Column("padding", sa.LargeBinary, nullable=False),
        sa.Column("rows", sa.LargeBinary, nullable=False),
        sa.Column("data", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "batches",
        sa.Column("id", id_type, primary_key=True),
        sa.Column("tenant", sa.Text, nullable=False),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("input", id_type, nullable=False),
        sa.Column("created", sa.BigInteger, nullable=False),
        sa.Column("deadline", sa.BigInteger, nullable=False),
        sa.Column("expires", sa.BigInteger),
        sa.Column("runner", sa.Text),
        sa.Column("lease", sa.Double, nullable=False),
        sa.Column("notify", sa.Double),
        sa.Column("padding", sa.LargeBinary, nullable=False),
        sa.Column("record", sa.LargeBinary, nullable=False),
    )
    for table, name, columns in [
        ("files", "by_tenant", ["tenant", "id"]),
        ("files", "by_batch", ["batch"]),
        ("files", "by_expiry", ["expires"]),
        ("batches", "by_tenant", ["tenant", "id"]),
        ("batches", "by_input", ["input"]),
        ("batches", "by_expiry", ["expires", "id"]),
        ("batches", "to_notify", ["notify"]),
    ]:
        op.create_index(f"{table}_{name}", table, columns)
