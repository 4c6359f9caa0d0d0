"""A transactional outbox: each message commits together with the change that it reports."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from sqlalchemy import ColumnElement, and_, delete, func, insert, select, update

from gateway.calls.approvals.webhook.messages import Message
from gateway.core.values import new_id, now
from gateway.store.database import AnyRow, Database
from gateway.store.tables import deliveries
from gateway.store.transaction import Transaction

OUTBOX_TOPIC = "webhook"
# Longer than any delay or claim.
_FURTHEST_AHEAD = timedelta(minutes=10)


def enqueue(transaction: Transaction, message: Message) -> None:
    """Supersedes earlier messages on the subject: each is still tried once, but not retried."""
    execute, earlier = transaction.connection.execute, deliveries.c.subject == message.subject
    execute(delete(deliveries).where(earlier, deliveries.c.attempts > 0, ~deliveries.c.sending))
    execute(update(deliveries).where(earlier).values(give_up_at=now()))
    # Messages are ordered by id, and the last id may come from a replica whose clock is ahead.
    last = execute(select(func.max(deliveries.c.id)).where(earlier)).scalar()
    execute(
        insert(deliveries).values(
            id=max(new_id("msg"), f"{last}0" if last else ""),
            subject=message.subject,
            payload=message.payload,
            attempts=0,
            sending=False,
            due_at=now(),
            give_up_at=message.give_up_at,
        )
    )
    transaction.signal(OUTBOX_TOPIC)


class Outbox:
    """Every update is conditional on the row's `attempts`, so one replica wins each attempt."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def upcoming(self, limit: int) -> Sequence[AnyRow]:
        """The first message of each subject, soonest first."""
        other = deliveries.alias()
        behind = select(other.c.id).where(
            other.c.subject == deliveries.c.subject, other.c.id < deliveries.c.id
        )
        query = select(deliveries).where(~behind.exists()).order_by(deliveries.c.due_at)
        return await self._database.rows(query.limit(limit))

    async def catch_up(self, seen: AnyRow) -> bool:
        """Makes it due now, if it only waits because the clock has been set back."""
        if seen.due_at <= now() + _FURTHEST_AHEAD:
            return False
        due = update(deliveries).where(_unchanged(seen)).values(due_at=now())
        await self._database.write(lambda change: change.connection.execute(due))
        return True

    async def claim(self, seen: AnyRow, until: datetime) -> AnyRow | None:
        """None if another replica claimed it first. The claim expires at `until`."""
        claim = (
            update(deliveries)
            .where(_unchanged(seen), deliveries.c.due_at <= now())
            .values(attempts=seen.attempts + 1, sending=True, due_at=until)
            .returning(deliveries)
        )
        return await self._database.write(lambda change: change.connection.execute(claim).first())

    async def remove(self, row: AnyRow) -> None:
        await self._database.write(lambda transaction: _remove(transaction, row))

    async def postpone(self, claimed: AnyRow, until: datetime) -> bool:
        """Schedules a retry. Returns False and drops the message if it would expire by then."""

        def postpone(transaction: Transaction) -> bool:
            kept = transaction.connection.execute(
                update(deliveries)
                .where(_unchanged(claimed), deliveries.c.give_up_at > until)
                .values(sending=False, due_at=until)
            ).rowcount
            if not kept:
                _remove(transaction, claimed)
            transaction.signal(OUTBOX_TOPIC)
            return bool(kept)

        return await self._database.write(postpone)


def _remove(transaction: Transaction, row: AnyRow) -> None:
    transaction.connection.execute(delete(deliveries).where(_unchanged(row)))
    transaction.signal(OUTBOX_TOPIC)


def _unchanged(row: AnyRow) -> ColumnElement[bool]:
    return and_(deliveries.c.id == row.id, deliveries.c.attempts == row.attempts)
