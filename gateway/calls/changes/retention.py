"""Keeps the contents of change sets within `undo.retention_s` and `undo.max_mb`."""

import os
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial

from sqlalchemy import Connection, func, or_, select, update

from gateway.calls.changes.journal import Journal
from gateway.calls.changes.record import ID_PREFIX, StoredSnapshot
from gateway.core.changes import ChangeSet
from gateway.core.values import id_floor, now
from gateway.sessions.changes.config import UndoConfig
from gateway.sessions.staged import STILL_NEEDED
from gateway.store.database import AnyRow
from gateway.store.tables import change_sets
from gateway.store.transaction import Transaction

# Content this new may belong to a set that is still being frozen or judged, and has no row yet.
_SPARED_S = 900
_CHECK_S = 30
_LONGEST_BETWEEN_S = 3600
_BATCH = 200
_IS_OPEN = change_sets.c.state.in_(("pending", "applying"))
_IS_HELD = or_(_IS_OPEN, STILL_NEEDED)
# No undo needs these. What was applied of staged work is a set of its own.
_IS_SPARE = or_(change_sets.c.state == "discarded", change_sets.c.staging.is_not(None))
_AGE = func.coalesce(change_sets.c.applied_at, change_sets.c.created_at)
_KEPT = select(change_sets.c.id, _IS_HELD.label("open"), _AGE.label("at")).where(
    change_sets.c.stored.is_not(None)
)


class UndoRetention:
    def __init__(self, config: UndoConfig, journal: Journal) -> None:
        self.config = config
        self.journal = journal
        self._every = timedelta(seconds=min(_LONGEST_BETWEEN_S, config.retention_s / 4))
        self.check_s = max(1, min(_CHECK_S, config.retention_s / 4))
        self._enforced_at: datetime | None = None

    def hasten(self) -> None:
        self._enforced_at = None

    async def enforce_if_due(self) -> None:
        """Enforcing reads every set, so it waits until time has passed or much has been added."""
        began, last = now(), self._enforced_at
        if last is not None and began - last < self._every:
            added = select(func.sum(change_sets.c.size)).where(
                change_sets.c.id >= id_floor(ID_PREFIX, last)
            )
            size = await self.journal.ledger.database.read(lambda reading: reading.scalar(added))
            if (size or 0) < self.config.max_bytes // 20:
                return
        self._enforced_at = began
        await self.enforce()

    async def enforce(self, spared_s: float = _SPARED_S) -> None:
        """Discarded sets expire first, and then the oldest. An open or staged one never does."""
        database, contents = self.journal.ledger.database, self.journal.storage.contents
        keep, expired = await database.read(self._choose)
        for start in range(0, len(expired), _BATCH):
            await database.write(partial(_expire, expired[start : start + _BATCH]))
        await self.journal.tasks.blocking(contents.remove_except, keep, spared_s)

    def _choose(self, connection: Connection) -> tuple[set[str], list[str]]:
        """The digests to keep, and the ids of the sets that expire."""
        cutoff = now() - timedelta(seconds=self.config.retention_s)
        rows = connection.execute(_KEPT.order_by(_IS_SPARE, _AGE.desc())).all()
        keep, expired, room = set[str](), list[str](), self.config.max_bytes
        # These take no room, or a set that is then refused would have cost others their undo.
        waiting = set[str]()
        for row in rows:
            if row.open:
                waiting.update(_changes(connection, row).digests())
                continue
            if room >= 0 and row.at >= cutoff:
                more = self._worth_keeping(_changes(connection, row))
                if more is not None and (room := room - sum(map(self._size, more - keep))) >= 0:
                    keep |= more
                    continue
            expired.append(row.id)
        return keep | waiting, expired

    def _worth_keeping(self, changes: ChangeSet) -> set[str] | None:
        """Of a set that is too large by itself, only what it replaced. None if that is too."""
        replaced = replace(changes, files=tuple(replace(f, after=None) for f in changes.files))
        for digests in (set(changes.digests()), set(replaced.digests())):
            if sum(map(self._size, digests)) <= self.config.max_bytes:
                return digests
        return None

    def _size(self, digest: str) -> int:
        with suppress(FileNotFoundError):
            return os.stat(self.journal.storage.contents.path(digest)).st_size
        return 0


def _expire(set_ids: list[str], transaction: Transaction) -> None:
    settled = update(change_sets).where(change_sets.c.id.in_(set_ids), ~_IS_HELD)
    transaction.connection.execute(settled.values(stored=None))


def _changes(connection: Connection, row: AnyRow) -> ChangeSet:
    """One set at a time, so that a week of them need not fit in memory."""
    text = connection.scalar(select(change_sets.c.stored).where(change_sets.c.id == row.id))
    # On PostgreSQL a transaction that idles for seconds is cut off.
    connection.rollback()
    return StoredSnapshot.decode(text).changes if text else ChangeSet(row.id)
