"""Forgets ended calls, and with them their keys, once they are old enough."""

from datetime import datetime

from sqlalchemy import delete, select

from gateway.core.calls import OPEN, UNCERTAIN
from gateway.core.values import id_floor
from gateway.store.database import Database
from gateway.store.tables import approvals, calls, sessions
from gateway.store.transaction import Transaction

# Small enough that calls sharing a commit with a batch do not notice it.
_BATCH = 200


async def forget_calls_ended_before(database: Database, cutoff: datetime) -> None:
    """An uncertain call is kept until it is resolved: forgetting it would let it run again."""
    old = (
        select(calls.c.id)
        .where(
            calls.c.id < id_floor("call", cutoff),
            calls.c.ended_at < cutoff,
            calls.c.status.not_in(OPEN | UNCERTAIN),
        )
        .limit(_BATCH)
    )

    def forget_batch(transaction: Transaction) -> int:
        ids = transaction.connection.scalars(old).all()
        transaction.connection.execute(delete(approvals).where(approvals.c.call_id.in_(ids)))
        transaction.connection.execute(delete(calls).where(calls.c.id.in_(ids)))
        return len(ids)

    while await database.write(forget_batch) == _BATCH:
        pass
    has_calls = select(calls.c.id).where(calls.c.session_id == sessions.c.id).exists()
    empty_sessions = delete(sessions).where(sessions.c.ended_at < cutoff, ~has_calls)
    await database.write(lambda transaction: transaction.connection.execute(empty_sessions))
