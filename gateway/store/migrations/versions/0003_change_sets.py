"""Adds the journal of change sets, and what a call records of its own."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("calls", sa.Column("effects", sa.JSON(), nullable=True))
    op.add_column("calls", sa.Column("ran", sa.JSON(), nullable=True))
    op.add_column(
        "sessions", sa.Column("closing", sa.Boolean(), nullable=False, server_default=sa.false())
    )
    op.create_index("sessions_closing", "sessions", ["closing"])
    op.create_table(
        "change_sets",
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("tenant", sa.Text(), nullable=False),
        sa.Column("principal", sa.Text(), nullable=False),
        sa.Column("session_id", sa.Text(), nullable=False),
        sa.Column("call_id", sa.Text()),
        sa.Column("transfer_id", sa.Text()),
        sa.Column("workspace", sa.Text(), nullable=False),
        sa.Column("host_path", sa.Text()),
        sa.Column("fresh", sa.Boolean(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("background", sa.Boolean(), nullable=False),
        sa.Column("approval_id", sa.Text()),
        sa.Column("decided_by", sa.Text()),
        sa.Column("note", sa.Text()),
        sa.Column("created_at", sa.BigInteger(), nullable=False),
        sa.Column("applied_at", sa.BigInteger()),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("marks", sa.JSON()),
        sa.Column("effects", sa.JSON()),
        sa.Column("stored", sa.Text()),
    )
    op.create_index("change_sets_by_call", "change_sets", ["call_id"])
    op.create_index("change_sets_by_session", "change_sets", ["session_id", "id"])
    op.create_index("change_sets_by_state", "change_sets", ["state"])
