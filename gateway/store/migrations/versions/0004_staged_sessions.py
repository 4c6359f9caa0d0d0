"""Adds staged sessions, and what has become of their change sets."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column(
        "sessions", sa.Column("staged", sa.Boolean(), nullable=False, server_default=sa.false())
    )
    for name in ("staging", "reviewed", "review"):
        op.add_column("change_sets", sa.Column(name, sa.Text(), nullable=True))
    op.create_index("change_sets_by_staging", "change_sets", ["staging", "session_id"])
