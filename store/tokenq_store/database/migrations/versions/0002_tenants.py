"""Tenants and their usage."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "tenants",
        sa.Column("digest", sa.Text, primary_key=True),
        sa.Column("version", sa.BigInteger, nullable=False),
        sa.Column("keyed", sa.Boolean, nullable=False),
        sa.Column("record", sa.Text),
    )
    op.create_table(
        "usage",
        sa.Column("day", sa.Integer, primary_key=True),
        *(sa.Column(name, sa.Text, primary_key=True) for name in ("tenant", "model", "epoch")),
        *(
            sa.Column(name, sa.BigInteger, nullable=False)
            for name in ("jobs", "prompt_tokens", "cached_tokens", "completion_tokens")
        ),
    )
    op.create_index("usage_by_tenant", "usage", ["tenant", "day", "model", "epoch"])
