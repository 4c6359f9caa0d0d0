"""What a session's model has yet to hear about changes that no call of its own waited for.

A note stays in its set's row until the commit of the result that carries it.
"""

from collections.abc import Iterable, Mapping

from sqlalchemy import bindparam, update

from gateway.store.statements import Prepared
from gateway.store.tables import change_sets
from gateway.store.transaction import Transaction

_MAX_TOLD = 10
_TOLD = Prepared(
    update(change_sets).where(
        change_sets.c.id == bindparam("set_id"), change_sets.c.note == bindparam("told")
    )
)


class UntoldNotes:
    def __init__(self) -> None:
        self._by_session: dict[str, dict[str, str]] = {}

    def add(self, session_id: str, set_id: str, note: str) -> None:
        self._by_session.setdefault(session_id, {})[set_id] = note

    def take(self, session_id: str) -> Mapping[str, str]:
        """Each note, by the id of its set."""
        return self._by_session.pop(session_id, {})

    def clear(self) -> None:
        self._by_session.clear()


def latest(notes: Iterable[str]) -> list[str]:
    """A job that is refused every second must not flood the model."""
    distinct = list(dict.fromkeys(notes))
    if (left_out := len(distinct) - _MAX_TOLD) <= 0:
        return distinct
    return [f"{left_out:,} earlier notes about changes are left out.", *distinct[left_out:]]


def mark_told(transaction: Transaction, notes: Mapping[str, str]) -> None:
    if notes:
        rows = ({"set_id": each, "told": note, "note": None} for each, note in notes.items())
        _TOLD.run(transaction.connection, *rows)
