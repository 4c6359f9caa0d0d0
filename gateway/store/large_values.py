"""Keeps large documents out of the rows of `calls` and `approvals`, and stores each one once.

The row holds the document's start, so listing and updating rows cost the same whatever was sent.
Its `large` column names each *part* that was cut, with the digest of the whole in `large_values`.
Anything that acts on a row's documents must read it through `whole_row`.
"""

import hashlib
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, cast

from pydantic_core import from_json, to_json
from sqlalchemy import ColumnElement, Connection, delete, inspect, literal, null, select

from gateway.core.cutting import cut_freely, cut_record, is_cut_of
from gateway.core.errors import Unavailable
from gateway.core.values import JsonObject
from gateway.store.database import AnyRow
from gateway.store.engine import Serialized
from gateway.store.statements import insert_into
from gateway.store.tables import approvals, calls, large_values
from gateway.store.transaction import Transaction

LARGEST_IN_ROW = 32 * 1024
_LARGEST_CUT = 2 * LARGEST_IN_ROW
_COLUMNS = ("input", "judgement", "result", "question")
# An input inside another document is a part of its own, so that equal ones share one value.
_INPUTS = {"judgement": ("call", "input"), "question": ("input",)}
# Answers are counted against the row alone, and a shorter requirement would be a weaker one.
_NEVER_CUT = ("requirement",)

# For each part that was cut: `digest` and `bytes`.
Large = Mapping[str, JsonObject]


class Damaged(Unavailable):
    def __init__(self, part: str) -> None:
        super().__init__(f"The stored {part} is missing, or differs from its start in the row.")
        self.part = part


@dataclass(slots=True)
class Split:
    """`columns` go in the row, and `save` stores the rest."""

    columns: dict[str, Any]
    large: dict[str, JsonObject]
    _values: dict[str, bytes] = field(default_factory=dict)

    @classmethod
    def of(cls, columns: Mapping[str, Any], before: Large | None = None) -> "Split":
        """`before` is what the row's `large` holds now."""
        kept = {part: v for part, v in (before or {}).items() if _column(part) not in columns}
        split = cls(dict(columns), kept)
        for name in _COLUMNS:
            if (value := columns.get(name)) is not None:
                split.columns[name] = split._for_row(name, value)
        if split.large != (before or {}):
            split.columns["large"] = split.large or None
        return split

    def save(self, connection: Connection, owner: str) -> None:
        """`owner` is the call's id, or an approval's `call_id`."""
        for digest, value in self._values.items():
            if connection.scalar(select(large_values.c.digest).where(*_key(owner, digest))) is None:
                adding = insert_into(large_values, connection.dialect).on_conflict_do_nothing()
                connection.execute(adding, {"owner": owner, "digest": digest, "value": value})

    def _for_row(self, name: str, value: Any) -> Any:
        text = value.json if isinstance(value, Serialized) else to_json(value)
        if len(text) <= LARGEST_IN_ROW:
            return Serialized(text)
        if name == "input":
            return self._cut(name, value, text)
        document = from_json(text)
        holder = _holder_of_input(name, document)
        given = holder.pop("input", None)
        if given is not None and len(text_of_input := to_json(given)) > LARGEST_IN_ROW:
            given = self._cut(f"{name}.input", given, text_of_input)
        if len(rest := to_json(document)) > LARGEST_IN_ROW:
            document = self._cut(name, document, rest)
        if given is not None:
            _holder_of_input(name, document)["input"] = given
        return document

    def _cut(self, part: str, value: JsonObject, text: bytes) -> Any:
        digest = hashlib.sha256(text).hexdigest()
        self._values[digest] = text
        self.large[part] = {"digest": digest, "bytes": len(text)}
        return _start_of(part, value)


def _start_of(part: str, whole: JsonObject) -> Any:
    """`audit verify` works it out again, so it is a stored format."""
    if not part.endswith("input"):
        return cut_record(whole) | {name: whole[name] for name in _NEVER_CUT if name in whole}
    if len(whole) < 100 and len(to_json(start := cut_record(whole))) <= _LARGEST_CUT:
        return start
    return cut_freely(whole)


class _WholeRow:
    def __init__(self, columns: dict[str, Any]) -> None:
        self._mapping = columns
        self.__dict__.update(columns)

    def _asdict(self) -> dict[str, Any]:
        return dict(self._mapping)


def whole_row(connection: Connection, row: AnyRow, owner: str) -> AnyRow:
    """`row` has `large`. If it has `judgement`, it has `input` too."""
    columns = whole_columns(connection, row._asdict(), owner)
    return cast(AnyRow, _WholeRow(columns | {"large": None}))


def whole_columns(
    connection: Connection, columns: JsonObject, owner: str, *, exact: bool = False
) -> JsonObject:
    """Raises Damaged if a start is not part of its whole.

    With `exact`, also if it leaves out more than cutting does, which would hide that from lists.
    """
    columns, large = dict(columns), columns["large"] or {}
    loaded: dict[str, tuple[Any, int]] = {}

    def whole(part: str, start: Any) -> Any:
        if part not in large:
            return start
        if (digest := large[part]["digest"]) not in loaded:
            text = connection.scalar(select(large_values.c.value).where(*_key(owner, digest)))
            loaded[digest] = text and from_json(text), len(text or b"")
        value, size = loaded[digest]
        if not is_cut_of(start, value):
            raise Damaged(part)
        was_due = exact and large[part]["bytes"] == size > LARGEST_IN_ROW
        if exact and not (was_due and start == _start_of(part, value)):
            raise Damaged(part)
        return value

    for name in _COLUMNS if large else ():
        if (document := columns.get(name)) is not None:
            document = deepcopy(document)
            given = _holder_of_input(name, document).pop("input", None)
            columns[name] = whole(name, document)
            if given is not None:
                _holder_of_input(name, columns[name])["input"] = whole(f"{name}.input", given)
    return with_judged_input(columns)


def with_judged_input(columns: JsonObject) -> JsonObject:
    """A judgement leaves out the input, unless a hook has rewritten it."""
    judgement: Any = columns.get("judgement")
    match judgement:
        case {"call": dict(call)} if "input" not in call:
            call = call | {"input": columns["input"]}
            return columns | {"judgement": {**judgement, "call": call}}
    return columns


def large_column(connection: Connection) -> ColumnElement[Any]:
    """That of `calls`, in a database that may not have been migrated."""
    stored = {column["name"] for column in inspect(connection).get_columns(calls.name)}
    return calls.c.large if "large" in stored else null().label("large")


def hand_over(connection: Connection, large: Large | None, before: str, after: str) -> None:
    """For a row whose owner changes. It copies, since other rows may share the values."""
    for digest in {each["digest"] for each in (large or {}).values()}:
        stored = select(literal(after), *large_values.c["digest", "value"])
        adding = insert_into(large_values, connection.dialect).from_select(
            ["owner", "digest", "value"], stored.where(*_key(before, digest))
        )
        connection.execute(adding.on_conflict_do_nothing())


def forget_unowned(transaction: Transaction, limit: int) -> int:
    owner, key = large_values.c.owner, (large_values.c.owner, large_values.c.digest)
    of_call = select(calls.c.id).where(calls.c.id == owner).exists()
    of_approval = select(approvals.c.id).where(approvals.c.call_id == owner).exists()
    execute = transaction.connection.execute
    unowned = execute(select(*key).where(~of_call, ~of_approval).limit(limit)).all()
    for row in unowned:
        execute(delete(large_values).where(*_key(row.owner, row.digest)))
    return len(unowned)


def _column(part: str) -> str:
    return part.partition(".")[0]


def _holder_of_input(name: str, document: JsonObject) -> JsonObject:
    """The object in a document that has the key `input`. An empty one if there is none."""
    if name not in _INPUTS:
        return {}
    for key in _INPUTS[name][:-1]:
        document = document[key]
    return document


def _key(owner: str, digest: str) -> tuple[ColumnElement[bool], ...]:
    return large_values.c.owner == owner, large_values.c.digest == digest
