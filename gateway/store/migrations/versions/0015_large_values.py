"""Moves large inputs, judgements, results and questions out of their rows.

It cuts as `store.large_values` did at this schema, with code of its own so that it never changes.
"""

import hashlib
from typing import Any

import sqlalchemy as sa
from alembic import op
from pydantic_core import to_json

revision = "0015"
down_revision = "0014"

_LARGEST_IN_ROW = 32 * 1024
_KEPT_CHARACTERS = 6096
_ALLOWANCE = 16_384


def upgrade() -> None:
    values = op.create_table(
        "large_values",
        sa.Column("owner", sa.Text(), primary_key=True),
        sa.Column("digest", sa.Text(), primary_key=True),
        sa.Column("value", sa.LargeBinary(), nullable=False),
    )
    _split_rows(values, "calls", "id", "input", "judgement", "result")
    _split_rows(values, "approvals", "call_id", "question")


def _split_rows(values: sa.Table, name: str, owner: str, *documents: str) -> None:
    op.add_column(name, sa.Column("large", sa.JSON()))
    json = (sa.column(each, sa.JSON(none_as_null=True)) for each in (*documents, "large"))
    table = sa.table(name, *map(sa.column, {"id", owner}), *json)
    lengths = (sa.func.length(sa.cast(table.c[each], sa.Text)) for each in documents)
    # A character takes up to four bytes.
    long = sa.or_(*(length > _LARGEST_IN_ROW // 4 for length in lengths))
    connection = op.get_bind()
    for row_id in connection.scalars(sa.select(table.c.id).where(long)).all():
        this = table.c.id == row_id
        row = connection.execute(sa.select(table).where(this)).mappings().one()
        columns, wholes = split({each: row[each] for each in documents})
        for digest, whole in wholes.items():
            key = {"owner": row[owner], "digest": digest}
            if not connection.scalar(sa.select(values.c.digest).filter_by(**key)):
                connection.execute(values.insert(), {**key, "value": whole})
        if wholes:
            connection.execute(table.update().where(this).values(columns))


def split(documents: dict[str, Any]) -> tuple[dict[str, Any], dict[str, bytes]]:
    """The row's new columns, and the whole of each part that was cut, by its digest."""
    large: dict[str, Any] = {}
    wholes: dict[str, bytes] = {}

    def fitted(part: str, value: Any) -> Any:
        if len(text := to_json(value)) <= _LARGEST_IN_ROW:
            return value
        wholes[digest := hashlib.sha256(text).hexdigest()] = text
        large[part] = {"digest": digest, "bytes": len(text)}
        return _start_of(part, value)

    columns: dict[str, Any] = {}
    for name, document in documents.items():
        if document is None or len(to_json(document)) <= _LARGEST_IN_ROW:
            continue
        given = fitted(f"{name}.input", _holder_of_input(name, document).pop("input", None))
        columns[name] = fitted(name, document)
        if given is not None:
            _holder_of_input(name, columns[name])["input"] = given
    return columns | {"large": large}, wholes


def _holder_of_input(name: str, document: dict[str, Any]) -> Any:
    return document["call"] if name == "judgement" else document if name == "question" else {}


def _start_of(part: str, whole: dict[str, Any]) -> Any:
    record = {name: _cut(value, [_ALLOWANCE], shaped=True) for name, value in whole.items()}
    if not part.endswith("input"):
        return record | {name: whole[name] for name in whole.keys() & {"requirement"}}
    if len(whole) < 100 and len(to_json(record)) <= 2 * _LARGEST_IN_ROW:
        return record
    return _cut(whole, [_ALLOWANCE], shaped=False)


def _cut(value: Any, allowance: list[int], *, shaped: bool) -> Any:
    allowance[0] -= 16
    if isinstance(value, str):
        allowance[0] -= min(len(value), _KEPT_CHARACTERS)
        rest = len(value) - _KEPT_CHARACTERS
        return f"{value[:_KEPT_CHARACTERS]}…[+{rest} characters]" if rest > 0 else value
    if isinstance(value, list):
        items: list[Any] = []
        for item in value:
            if allowance[0] <= 0 and not (shaped and len(value) <= 4):
                break
            items.append(_cut(item, allowance, shaped=shaped))
        return items
    if isinstance(value, dict):
        kept = {}
        for key, item in value.items():
            if allowance[0] <= 0 and not (shaped and len(value) <= 50):
                break
            allowance[0] -= len(key)
            if len(key) <= 1000:
                kept[key] = _cut(item, allowance, shaped=shaped)
        return kept
    if isinstance(value, int):
        allowance[0] -= value.bit_length() // 3
    return value
