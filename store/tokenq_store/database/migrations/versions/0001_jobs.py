"""The fleet and its ended jobs."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "fleet",
        sa.Column("archive_id", sa.Text, primary_key=True),
        sa.Column("prefix", sa.Text, nullable=False),
    )
    op.create_table(
        "jobs",
        sa.Column(
            "id", sa.Text().with_variant(sa.Text(collation="C"), "postgresql"), primary_key=True
        ),
        sa.Column("format", sa.Integer, nullable=False),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("model", sa.Text, nullable=False),
        sa.Column("tenant", sa.Text),
        sa.Column("created", sa.BigInteger, nullable=False),
        sa.Column("ended", sa.BigInteger, nullable=False),
        sa.Column("expires", sa.BigInteger),
        sa.Column("key_digest", sa.Text),
        sa.Column("named", sa.Boolean, nullable=False),
        sa.Column("to_retry", sa.Boolean, nullable=False),
        sa.Column("size", sa.Integer, nullable=False),
        sa.Column("padding", sa.LargeBinary, nullable=False),
        sa.Column("record", sa.LargeBinary, nullable=False),
        sa.Column("request", sa.LargeBinary),
        sa.Column("output", sa.LargeBinary, nullable=False),
    )
    has_tenant = sa.column("tenant").is_not(None)
    for name, columns, where in [
        ("by_status", ["status", "created"], None),
        ("by_model", ["model", "status", "created"], None),
        ("by_tenant", ["tenant", "status", "created"], has_tenant),
        ("by_both", ["tenant", "model", "status", "created"], has_tenant),
        ("by_key", ["key_digest"], sa.column("key_digest").is_not(None)),
        ("by_expiry", ["expires"], sa.column("expires").is_not(None)),
        ("named", ["id"], sa.column("named") == sa.true()),
        ("to_retry", ["ended"], sa.column("to_retry") == sa.true()),
    ]:
        op.create_index(f"jobs_{name}", "jobs", columns, sqlite_where=where, postgresql_where=where)
