"""Keyed digests of a call's ledger row, which events carry so that edits to it show. No I/O.

Digests are taken of the stored JSON, never of a model parsed from it: a later release may add
fields to the model. The text that is digested is a stored format, so it must not change.
"""

import json
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any

import pydantic_core

from gateway.audit.chain import timestamp
from gateway.audit.keys import Keyring
from gateway.core.events import PROGRESS_COLUMNS, REQUEST_COLUMNS
from gateway.core.values import JsonObject
from gateway.store.tables import microseconds

DOCUMENTS = ("input", "judgement", "result", "resolution")
# Parts of a row that never change once the call is received.
FIXED_PARTS = ("request", "input")
PARTS = (*FIXED_PARTS, "judged_input", "decision", "result", "resolution")

# Canonical JSON, so that digests still match after a copy to another database reformats it.
_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":"), check_circular=False).encode
_PIECE = 128 * 1024
# A container with more items is quicker to encode in one go.
_FEW = 30


def digest_details(keyring: Keyring, call_id: str, columns: Mapping[str, Any]) -> JsonObject:
    """The `ledger` and `digests` fields of an event's details, from the columns just written."""
    progress = {name: columns[name] for name in PROGRESS_COLUMNS}
    progress["ended_at"] = columns["ended_at"] and timestamp(columns["ended_at"])
    stored = {name: _as_stored(name, value) for name, value in columns.items()}
    sign = _sign_in_pieces if columns.get("large") else _sign
    digests = {
        name: None if value is None else sign(keyring, call_id, name, value)
        for name, value in parts_of(stored).items()
    }
    return {"ledger": progress, "digests": digests}


def parts_of(stored: Mapping[str, Any]) -> JsonObject:
    """The value to digest for each part that these columns contain. Times are in microseconds."""
    parts = {}
    if "input" in stored:
        parts["request"] = [stored[name] for name in REQUEST_COLUMNS]
        parts["input"] = stored["input"]
    if "judgement" in stored:
        parts["judged_input"], parts["decision"] = _split(stored["judgement"])
    return parts | {name: stored[name] for name in ("result", "resolution") if name in stored}


def matches(keyring: Keyring, call_id: str, name: str, value: Any, digest: str | None) -> bool:
    if value is None or digest is None:
        return value is digest
    try:
        return keyring.signed(_text(call_id, name, value), digest)
    except (TypeError, RecursionError):  # Such as bytes, which SQLite takes in any column.
        return False


def _as_stored(name: str, value: Any) -> Any:
    if name == "created_at":
        return microseconds(value)
    if name in DOCUMENTS and value is not None:
        return pydantic_core.to_jsonable_python(value)
    return value


def _split(judgement: Any) -> tuple[Any, Any]:
    """Separates the input that will run from the decision about it.

    An approver's answer changes the decision, but must leave the input's digest unchanged.
    """
    match judgement:
        case {"call": {"tool": tool, "input": judged_input, **more}}:
            return [tool, judged_input], {**judgement, "call": more}
    return None, judgement


def _text(call_id: str, name: str, value: Any) -> str:
    """The prefix keeps this distinct from everything else that the audit key signs."""
    return f"digest:{_canonical([call_id, name, value])}"


def _sign(keyring: Keyring, call_id: str, name: str, value: Any) -> str:
    return keyring.sign(_text(call_id, name, value))


def _sign_in_pieces(keyring: Keyring, call_id: str, name: str, value: Any) -> str:
    """The same text. Built whole, a large one takes many times its size, and stalls the loop."""
    return keyring.sign_pieces(chain(["digest:"], _pieces([call_id, name, value])))


def _pieces(value: Any) -> Iterator[str]:
    if isinstance(value, str) and len(value) > _PIECE:
        yield '"'
        for start in range(0, len(value), _PIECE):
            yield _canonical(value[start : start + _PIECE])[1:-1]
        yield '"'
    elif isinstance(value, dict) and 0 < len(value) <= _FEW:
        for place, key in enumerate(sorted(value)):
            yield f"{',' if place else '{'}{_canonical(key)}:"
            yield from _pieces(value[key])
        yield "}"
    elif isinstance(value, list) and 0 < len(value) <= _FEW:
        for place, item in enumerate(value):
            yield "," if place else "["
            yield from _pieces(item)
        yield "]"
    else:
        yield _canonical(value)
