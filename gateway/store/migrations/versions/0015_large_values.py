"""Moves large inputs, judgements, results and questions out of their rows."""

import sqlalchemy as sa
from alembic import op

from gateway.store.large_values import LARGEST_IN_ROW, Split

revision = "0015"
down_revision = "0014"


def upgrade() -> None:
    op.create_table(
        "large_values",
        sa.Column("owner", sa.Text(), primary_key=True),
        sa.Column("digest", sa.Text(), primary_key=True),
        sa.Column("value", sa.LargeBinary(), nullable=False),
    )
    _split("calls", "id", "input", "judgement", "result")
    _split("approvals", "call_id", "question")


def _split(name: str, owner: str, *documents: str) -> None:
    op.add_column(name, sa.Column("large", sa.JSON()))
    json = (sa.column(each, sa.JSON(none_as_null=True)) for each in (*documents, "large"))
    table = sa.table(name, *map(sa.column, {"id", owner}), *json)
    lengths = (sa.func.length(sa.cast(table.c[each], sa.Text)) for each in documents)
    # A character takes up to four bytes.
    long = sa.or_(*(length > LARGEST_IN_ROW // 4 for length in lengths))
    connection = op.get_bind()
    for row_id in connection.scalars(sa.select(table.c.id).where(long)).all():
        this = table.c.id == row_id
        row = connection.execute(sa.select(table).where(this)).mappings().one()
        split = Split.of({each: row[each] for each in documents})
        if split.large:
            split.save(connection, row[owner])
            connection.execute(table.update().where(this).values(split.columns))
