"""Deletes old ended calls from the ledger, which also frees their idempotency keys."""

from collections import defaultdict
from datetime import datetime
from functools import partial

from sqlalchemy import Column, delete, func, select

from gateway.audit.chain import timestamp
from gateway.core.calls import OPEN, UNCERTAIN
from gateway.core.events import CALLS_FORGOTTEN, Event
from gateway.core.values import id_floor
from gateway.store.database import Database
from gateway.store.large_values import forget_unowned
from gateway.store.tables import (
    approvals,
    calls,
    change_sets,
    judgements,
    recent_calls,
    sessions,
    shadow_counts,
    shadow_differences,
    shadow_labels,
)
from gateway.store.transaction import Transaction

# Small enough that calls sharing a commit with a batch do not notice it.
_BATCH = 200
_LARGE_BATCH = 10


async def forget_calls_ended_before(database: Database, cutoff: datetime) -> None:
    """An uncertain call is kept until it is resolved: deleting it would let a retry run again."""
    old = (
        select(calls.c.id, calls.c.tenant, calls.c.ended_at)
        .where(
            calls.c.id < id_floor("call", cutoff),
            calls.c.ended_at < cutoff,
            calls.c.status.not_in(OPEN | UNCERTAIN),
            ~select(change_sets.c.id)
            .where(change_sets.c.call_id == calls.c.id, change_sets.c.state == "pending")
            .exists(),
        )
        .limit(_BATCH)
    )

    def forget_batch(transaction: Transaction) -> int:
        ids, ends = [], defaultdict(list)
        for call_id, tenant, ended_at in transaction.connection.execute(old).all():
            ids.append(call_id)
            ends[tenant].append(ended_at)
        # This event lets `audit verify` tell retention from tampering.
        for tenant, times in ends.items():
            details = {"count": len(times), "ended_through": timestamp(max(times))}
            transaction.record(Event(CALLS_FORGOTTEN, tenant, details=details))
        transaction.connection.execute(delete(approvals).where(approvals.c.call_id.in_(ids)))
        transaction.connection.execute(delete(calls).where(calls.c.id.in_(ids)))
        return len(ids)

    while await database.write(forget_batch) == _BATCH:
        pass
    expired = (change_sets.c.stored.is_(None), change_sets.c.created_at < cutoff)

    def forget_sets(transaction: Transaction) -> None:
        # The approval of a set that no call made stands under the set's own id.
        unclaimed = approvals.c.call_id.in_(select(change_sets.c.id).where(*expired))
        transaction.connection.execute(delete(approvals).where(unclaimed))
        transaction.connection.execute(delete(change_sets).where(*expired))

    await database.write(forget_sets)
    has_changes = select(change_sets.c.id).where(change_sets.c.session_id == sessions.c.id).exists()
    has_calls = select(calls.c.id).where(calls.c.session_id == sessions.c.id).exists()
    long_ended = sessions.c.ended_at < cutoff, ~sessions.c.closing

    def forget_sessions(transaction: Transaction) -> None:
        of_those = recent_calls.c.session_id.in_(select(sessions.c.id).where(*long_ended))
        transaction.connection.execute(delete(recent_calls).where(of_those))
        empty = delete(sessions).where(*long_ended, ~has_calls, ~has_changes)
        transaction.connection.execute(empty)

    await database.write(forget_sessions)
    # The approval of a connection whose call is not known stands under its session's id.
    of_no_call = delete(approvals).where(
        approvals.c.call_id == approvals.c.session_id, approvals.c.expires_at < cutoff
    )
    await database.write(lambda transaction: transaction.connection.execute(of_no_call))
    while await database.write(partial(forget_unowned, limit=_LARGE_BATCH)) == _LARGE_BATCH:
        pass
    await _forget_judgements(database, cutoff)


async def _forget_judgements(database: Database, cutoff: datetime) -> None:
    """The evidence for replays, and what a shadow found."""

    def forget_batch(transaction: Transaction, at: Column[datetime]) -> int:
        oldest = select(at.label("at")).where(at < cutoff).order_by(at).limit(_BATCH).subquery()
        batch = delete(at.table).where(at <= select(func.max(oldest.c.at)).scalar_subquery())
        return transaction.connection.execute(batch).rowcount

    for at in (judgements.c.at, shadow_counts.c.at, shadow_differences.c.created_at):
        while await database.write(partial(forget_batch, at=at)) >= _BATCH:
            pass
    gone = ~select(sessions.c.id).where(sessions.c.id == shadow_labels.c.session_id).exists()
    await database.write(lambda it: it.connection.execute(delete(shadow_labels).where(gone)))
