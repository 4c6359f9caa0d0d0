"""Keeps the contents of change sets within `undo.retention_s` and `undo.max_mb`."""

import time
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial

import structlog
from sqlalchemy import Connection, func, or_, select, update

from gateway.calls.changes.journal import Journal
from gateway.calls.changes.record import ID_PREFIX, StoredSnapshot, workspace_in
from gateway.core.changes import ChangeSet
from gateway.core.errors import NotFound
from gateway.core.keepers import Keeper, KeeperLost
from gateway.core.values import id_floor, now
from gateway.sessions.changes.config import UndoConfig
from gateway.sessions.staged import STILL_NEEDED
from gateway.store.contents import Contents
from gateway.store.database import AnyRow
from gateway.store.tables import change_sets
from gateway.store.transaction import Transaction

log = structlog.get_logger()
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
_KEPT = (
    select(*change_sets.c["id", "workspace", "tenant", "host_path", "fresh"])
    .add_columns(_IS_HELD.label("open"), _AGE.label("at"))
    .where(change_sets.c.stored.is_not(None))
    .order_by(_IS_SPARE, _AGE.desc())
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
        if last is not None and timedelta() <= began - last < self._every:
            added = select(func.sum(change_sets.c.size)).where(
                change_sets.c.id >= id_floor(ID_PREFIX, last)
            )
            size = await self.journal.ledger.database.read(lambda reading: reading.scalar(added))
            if (size or 0) < self.config.max_bytes // 20:
                return
        self._enforced_at = began
        await self.enforce()

    async def enforce(self, spared_s: float = _SPARED_S) -> None:
        """Discarded sets expire first, and then the oldest. An open or staged one never does.

        Each keeper has its own contents. One that is asleep is woken only for a set that is due.
        """
        journal, cutoff = self.journal, now() - timedelta(seconds=self.config.retention_s)
        began = time.monotonic()
        # A keeper that is left with no set may still have their contents.
        rows: dict[Keeper, list[AnyRow]] = {keeper: [] for keeper in journal.keepers.all_awake()}
        for row in await journal.ledger.database.rows(_KEPT):
            rows.setdefault(journal.keepers.of(workspace_in(row)), []).append(row)
        for keeper, own in rows.items():
            if keeper.awake or any(not row.open and row.at < cutoff for row in own):
                try:
                    await self._enforce_at(keeper, own, cutoff, began - spared_s)
                except NotFound:  # Their contents went with the workspace.
                    await self._expire([row.id for row in own if row.at < cutoff])
                except KeeperLost as error:
                    log.warning("changes.not_expired", reason=error.detail)

    async def _enforce_at(
        self, keeper: Keeper, rows: Sequence[AnyRow], cutoff: datetime, spared_since: float
    ) -> None:
        """Content added since `spared_since`, by `time.monotonic`, may be in no row yet."""
        database, contents = self.journal.ledger.database, self.journal.storage.contents
        blocking = self.journal.tasks.blocking
        # Or old versions could leave no room on a small volume for the workspace itself.
        most = min(self.config.max_bytes, await blocking(keeper.run, contents.capacity) // 3)
        keep, expired, room = set[str](), list[str](), most
        # These take no room, or a set that is then refused would have cost others their undo.
        waiting = set[str]()
        for row in rows:
            if row.open:
                waiting.update((await database.read(partial(_changes, row))).digests())
                continue
            if room >= 0 and row.at >= cutoff:
                changes = await database.read(partial(_changes, row))
                more = await blocking(keeper.run, _worth_keeping, changes, contents, most)
                if (
                    more is not None
                    and (room := room - sum(map(more.__getitem__, more.keys() - keep))) >= 0
                ):
                    keep.update(more)
                    continue
            expired.append(row.id)
        await self._expire(expired)
        spared_s = time.monotonic() - spared_since
        await blocking(keeper.run, contents.remove_except, keep | waiting, spared_s)

    async def _expire(self, set_ids: list[str]) -> None:
        database = self.journal.ledger.database
        for start in range(0, len(set_ids), _BATCH):
            await database.write(partial(_expire, set_ids[start : start + _BATCH]))


def _worth_keeping(changes: ChangeSet, contents: Contents, most: int) -> dict[str, int] | None:
    """Sizes by digest. Of a set that is too large by itself, only what it replaced, or None."""
    replaced = replace(changes, files=tuple(replace(f, after=None) for f in changes.files))
    for part in (changes, replaced):
        sizes = {digest: contents.size(digest) for digest in part.digests()}
        if sum(sizes.values()) <= most:
            return sizes
    return None


def _expire(set_ids: list[str], transaction: Transaction) -> None:
    settled = update(change_sets).where(change_sets.c.id.in_(set_ids), ~_IS_HELD)
    transaction.connection.execute(settled.values(stored=None))


def _changes(row: AnyRow, connection: Connection) -> ChangeSet:
    """One set at a time, so that a week of them need not fit in memory."""
    text = connection.scalar(select(change_sets.c.stored).where(change_sets.c.id == row.id))
    # On PostgreSQL a transaction that idles for seconds is cut off.
    connection.rollback()
    return StoredSnapshot.decode(text).changes if text else ChangeSet(row.id)
