"""Checkpoints: signed rows that say where each chain begins and ends, so truncation shows."""

import heapq
import math
from collections.abc import Iterable
from dataclasses import dataclass

from sqlalchemy import Connection, func, select

from gateway.audit.chain import CheckpointKind, Head, checkpoint_text
from gateway.audit.keys import Keyring
from gateway.audit.query import RAW_TIME
from gateway.store import tables
from gateway.store.statements import insert_into
from gateway.store.tables import events

_rows = tables.checkpoints


class Forged(Exception):
    """A checkpoint exists, but none of the audit keys signed it."""


class Checkpoints:
    def __init__(self, connection: Connection, keyring: Keyring) -> None:
        self._keyring = keyring
        named = tables.installation.c
        self._installation = connection.scalar(select(named.value).where(named.name == "id"))

    def signature(self, kind: CheckpointKind, head: Head) -> str:
        return self._keyring.sign(checkpoint_text(str(self._installation), kind, head))

    def read(self, connection: Connection, kind: CheckpointKind, writer: int) -> Head | None:
        query = select(_rows).where(_rows.c.writer == writer, _rows.c.kind == kind)
        row = connection.execute(query).first()
        if row is None:
            return None
        head = Head(writer, row.seq, row.mac)
        text = checkpoint_text(str(self._installation), kind, head)
        if not self._keyring.signed(text, str(row.signature)):
            raise Forged
        return head

    def write(self, connection: Connection, kind: CheckpointKind, head: Head) -> None:
        values = {"seq": head.seq, "mac": head.mac, "signature": self.signature(kind, head)}
        insert = insert_into(_rows, connection.dialect).values(
            writer=head.writer, kind=kind, **values
        )
        connection.execute(
            insert.on_conflict_do_update(index_elements=["writer", "kind"], set_=values)
        )

    def enrol(self, connection: Connection) -> Head:
        """Registers a new writer. Writers are numbered with no gaps, so a deleted chain shows."""
        lock_checkpoints(connection)
        seen = _last_writer(connection)
        try:
            counted = self.read(connection, CheckpointKind.WRITERS, 0)
            trusted = counted is not None or seen == 0
        except Forged:
            counted, trusted = None, False
        head = Head(max(seen, counted.seq if counted else 0) + 1)
        # Signing over a count that was tampered with would hide the tampering.
        if trusted:
            self.write(connection, CheckpointKind.WRITERS, Head(0, head.writer))
        self.write(connection, CheckpointKind.HEAD, head)
        return head


def lock_checkpoints(connection: Connection) -> None:
    """Locks the shared checkpoints against other replicas until the transaction ends.

    It locks the `installation` rows, because the checkpoint's own row may not exist yet.
    """
    connection.execute(select(tables.installation).with_for_update()).all()


def _last_writer(connection: Connection) -> int:
    """The highest writer number in the checkpoints or events, whether validly signed or not."""
    return max(
        connection.scalar(select(func.max(table.c.writer))) or 0 for table in (_rows, tables.events)
    )


def is_committed_head(connection: Connection, head: Head) -> bool:
    """Whether `head` was committed. The row lock waits for a commit that is still in progress."""
    query = select(_rows.c.mac).where(
        _rows.c.writer == head.writer, _rows.c.kind == CheckpointKind.HEAD
    )
    return bool(connection.scalar(query.with_for_update()) == head.mac)


@dataclass(frozen=True, slots=True)
class PruneHorizon:
    """How far the audit log has been pruned. Times are in microseconds."""

    # No pruned event is later than this.
    latest: float
    # (time of its latest pruned event, writer) for the two writers that were pruned furthest. Two
    # are enough to answer `of_others` for any writer.
    furthest: list[tuple[int, int]]

    def of_others(self, writer: int) -> float:
        """The time of the latest event that was pruned from any other writer's chain."""
        return next((at for at, other in self.furthest if other != writer), -math.inf)


def read_horizon(
    connection: Connection, checkpoints: Checkpoints, writers: Iterable[int]
) -> PruneHorizon:
    latest, known = -math.inf, []
    for writer in writers:
        try:
            pruned = checkpoints.read(connection, CheckpointKind.PRUNED, writer)
            dated = checkpoints.read(connection, CheckpointKind.PRUNED_AT, writer)
        except Forged:
            latest = math.inf  # Verifying the chain reports the forged checkpoint.
            continue
        if pruned and dated and dated.mac == pruned.mac:
            known.append((dated.seq, writer))
            latest = max(latest, dated.seq)
        elif pruned:
            latest = max(latest, _before_what_is_kept(connection, writer))
    return PruneHorizon(latest, heapq.nlargest(2, known))


def _before_what_is_kept(connection: Connection, writer: int) -> float:
    """An upper bound on pruned events' times, for version 0.1.0, which did not store one."""
    own = select(RAW_TIME).where(events.c.writer == writer).order_by(events.c.seq).limit(1)
    first = connection.scalar(own) or connection.scalar(select(func.min(RAW_TIME)))
    return first - 1 if isinstance(first, int) else math.inf
