"""Reading and writing the signed rows that say where chains begin and end."""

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
    """A checkpoint is there, and none of the keys signed it."""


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
        """Numbers a new writer. The numbers have no gaps, so a missing writer shows."""
        take_turn(connection)
        seen = last_writer(connection)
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


def take_turn(connection: Connection) -> None:
    """Keeps other replicas from the checkpoints that they share, even one not yet written."""
    connection.execute(select(tables.installation).with_for_update()).all()


def last_writer(connection: Connection) -> int:
    """The highest number that appears anywhere, signed or not."""
    return max(
        connection.scalar(select(func.max(table.c.writer))) or 0 for table in (_rows, tables.events)
    )


def holds_head(connection: Connection, head: Head) -> bool:
    """The lock waits out a commit that the server is still finishing."""
    query = select(_rows.c.mac).where(
        _rows.c.writer == head.writer, _rows.c.kind == CheckpointKind.HEAD
    )
    return bool(connection.scalar(query.with_for_update()) == head.mac)


@dataclass(frozen=True, slots=True)
class Horizon:
    """Times are in microseconds."""

    # No pruned event is later than this.
    latest: float
    # The time of the latest pruned event, and its writer, for the two that are furthest on.
    furthest: list[tuple[int, int]]

    def of_others(self, writer: int) -> float:
        return next((at for at, other in self.furthest if other != writer), -math.inf)


def read_horizon(
    connection: Connection, checkpoints: Checkpoints, writers: Iterable[int]
) -> Horizon:
    latest, known = -math.inf, []
    for writer in writers:
        try:
            pruned = checkpoints.read(connection, CheckpointKind.PRUNED, writer)
            dated = checkpoints.read(connection, CheckpointKind.PRUNED_AT, writer)
        except Forged:
            latest = math.inf  # The check of the chain reports it.
            continue
        if pruned and dated and dated.mac == pruned.mac:
            known.append((dated.seq, writer))
            latest = max(latest, dated.seq)
        elif pruned:
            latest = max(latest, _before_what_is_kept(connection, writer))
    return Horizon(latest, heapq.nlargest(2, known))


def _before_what_is_kept(connection: Connection, writer: int) -> float:
    """For a pruning by version 0.1.0, which noted no time."""
    own = select(RAW_TIME).where(events.c.writer == writer).order_by(events.c.seq).limit(1)
    first = connection.scalar(own) or connection.scalar(select(func.min(RAW_TIME)))
    return first - 1 if isinstance(first, int) else math.inf
