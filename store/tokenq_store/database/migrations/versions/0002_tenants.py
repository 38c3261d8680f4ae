"""Tenants and their usage."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

_COUNTED = "jobs", "prompt_tokens", "cached_tokens", "completion_tokens"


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
        *(sa.Column(name, sa.Text, primary_key=True) for name in ("tenant", "model")),
        *(sa.Column(name, sa.BigInteger, nullable=False) for name in _COUNTED),
    )
    op.create_index("usage_by_tenant", "usage", ["tenant", "day", "model"])
    op.create_table(
        "usage_entries",
        sa.Column("stamp", sa.BigInteger, primary_key=True),
        sa.Column("digest", sa.Text, primary_key=True),
        *(sa.Column(name, sa.Integer, nullable=False) for name in ("day", "stored")),
        *(sa.Column(name, sa.BigInteger, nullable=False) for name in _COUNTED),
    )
    op.create_index("usage_entries_by_age", "usage_entries", ["stored"])
