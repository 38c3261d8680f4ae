"""Stored responses."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    id_type = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
    op.add_column("jobs", sa.Column("response", sa.LargeBinary))
    op.create_table(
        "turns",
        sa.Column("id", id_type, primary_key=True),
        sa.Column("previous", id_type),
        sa.Column("size", sa.Integer, nullable=False),
        sa.Column("padding", sa.LargeBinary, nullable=False),
        sa.Column("input", sa.LargeBinary, nullable=False),
    )
    op.create_index("turns_by_previous", "turns", ["previous"])
    op.create_table("released_turns", sa.Column("id", id_type, primary_key=True))
