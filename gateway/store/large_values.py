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
from sqlalchemy import ColumnElement, Connection, delete, inspect, null, select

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
            return self._cut_input(name, value, text)
        document = from_json(text)
        holder = _holder_of_input(name, document)
        given = holder.pop("input", None)
        if given is not None and len(text_of_input := to_json(given)) > LARGEST_IN_ROW:
            given = self._cut_input(f"{name}.input", given, text_of_input)
        if len(rest := to_json(document)) > LARGEST_IN_ROW:
            self._keep(name, rest)
            document = cut_record(document) | {k: document[k] for k in _NEVER_CUT if k in document}
        if given is not None:
            _holder_of_input(name, document)["input"] = given
        return document

    def _cut_input(self, part: str, value: JsonObject, text: bytes) -> Any:
        self._keep(part, text)
        if len(value) < 100 and len(to_json(start := cut_record(value))) <= _LARGEST_CUT:
            return start
        return cut_freely(value)

    def _keep(self, part: str, text: bytes) -> None:
        digest = hashlib.sha256(text).hexdigest()
        self._values[digest] = text
        self.large[part] = {"digest": digest, "bytes": len(text)}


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


def whole_columns(connection: Connection, columns: JsonObject, owner: str) -> JsonObject:
    """Raises Damaged if a start is not that of its whole, so that an edit to either shows."""
    columns, large = dict(columns), columns["large"] or {}
    loaded: dict[str, Any] = {}

    def whole(part: str, start: Any) -> Any:
        if part not in large:
            return start
        if (digest := large[part]["digest"]) not in loaded:
            text = connection.scalar(select(large_values.c.value).where(*_key(owner, digest)))
            loaded[digest] = text and from_json(text)
        if not is_cut_of(start, loaded[digest]):
            raise Damaged(part)
        return loaded[digest]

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
