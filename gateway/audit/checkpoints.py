"""Reading and writing the signed rows that say where chains begin and end."""

from sqlalchemy import Connection, func, select

from gateway.audit.chain import CheckpointKind, Head, checkpoint_text
from gateway.audit.keys import Keyring
from gateway.store import tables
from gateway.store.upsert import insert_into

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
