"""Removes old events from the start of each chain, leaving a signed checkpoint in their place."""

from datetime import datetime
from functools import partial

import structlog
from sqlalchemy import Connection, delete, select

from gateway.audit.chain import CheckpointKind, Head, timestamp
from gateway.audit.checkpoints import Checkpoints, Forged, lock_checkpoints
from gateway.audit.keys import Keyring
from gateway.audit.verification import Broken, chain_rows, follow
from gateway.store.database import Database
from gateway.store.tables import checkpoints, events, microseconds
from gateway.store.transaction import Transaction

# Small enough that calls waiting on the writer barely notice.
BATCH = 250


async def prune(database: Database, keyring: Keyring, before: datetime) -> int:
    """Returns how many were deleted. Each is verified first, so pruning hides no tampering."""
    writers = checkpoints.c.writer
    oldest = select(events.c.at).where(events.c.writer == writers).order_by(events.c.seq).limit(1)
    old = select(writers).where(
        checkpoints.c.kind == CheckpointKind.HEAD, oldest.scalar_subquery() < before
    )
    log = structlog.get_logger()
    total = 0
    for (writer,) in await database.rows(old):
        removed, head = 0, None
        try:
            while True:
                start, end, at = await database.read(partial(_next_batch, keyring, writer, before))
                if start == end or not await database.write(
                    partial(_delete_batch, keyring, start, end, at)
                ):
                    break
                removed, head = removed + end.seq - start.seq, end
        except Broken as broken:
            log.error("audit.prune_refused", writer=writer, problem=str(broken.problem))
        except Forged:
            log.error("audit.prune_refused", writer=writer, problem="its checkpoint is not signed")
        if removed:
            log.info("audit.pruned", events=removed, through=str(head), before=timestamp(before))
        total += removed
    return total


def _start(connection: Connection, keyring: Keyring, writer: int) -> Head:
    pruned = Checkpoints(connection, keyring).read(connection, CheckpointKind.PRUNED, writer)
    return pruned or Head(writer)


def _next_batch(
    keyring: Keyring, writer: int, before: datetime, connection: Connection
) -> tuple[Head, Head, int]:
    """The heads before and after the next batch to prune, and the batch's latest timestamp."""
    start = head = _start(connection, keyring, writer)
    rows = connection.execute(chain_rows(writer).limit(BATCH)).all()
    if _start(connection, keyring, writer) != start:
        return start, start, 0  # Another replica is pruning this chain.
    latest = 0
    for row in rows:
        following = follow(keyring, head, row)
        if row.at >= microseconds(before):
            break
        head, latest = following, max(latest, row.at)
    return start, head, latest


def _delete_batch(
    keyring: Keyring, start: Head, end: Head, latest: int, transaction: Transaction
) -> bool:
    """False if another replica got there first."""
    connection = transaction.connection
    lock_checkpoints(connection)
    if _start(connection, keyring, start.writer) != start:
        return False
    connection.execute(delete(events).where(events.c.writer == end.writer, events.c.seq <= end.seq))
    stored = Checkpoints(connection, keyring)
    earlier = stored.read(connection, CheckpointKind.PRUNED_AT, end.writer) or Head(end.writer)
    stored.write(connection, CheckpointKind.PRUNED, end)
    stored.write(connection, CheckpointKind.PRUNED_AT, end._replace(seq=max(latest, earlier.seq)))
    return True
