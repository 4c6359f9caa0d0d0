"""The background worker that delivers the outbox, retrying with backoff. No call waits for it."""

import asyncio
import random
from contextlib import suppress
from datetime import timedelta
from http import HTTPStatus

import structlog

from gateway.calls.approvals.webhook.outbox import OUTBOX_TOPIC, Outbox
from gateway.calls.approvals.webhook.receiver import TIMEOUT_S, Receipt, Receiver
from gateway.core.errors import Unavailable
from gateway.core.values import now
from gateway.store.database import AnyRow, Database

log = structlog.get_logger()
_AT_ONCE = 16
_CLAIM = timedelta(seconds=TIMEOUT_S + 5)
_LONGEST_BACKOFF_S = 60
_LONGEST_RETRY_AFTER_S = 300
_DATABASE_RETRY_S = 1


def retry_delay_s(attempts: int, retry_after_s: int = 0) -> float:
    """About a second at first, then doubling. Jitter spreads out the retries after an outage."""
    backoff_s = min(2.0 ** min(attempts - 1, 10), _LONGEST_BACKOFF_S) * random.uniform(0.8, 1)
    return max(backoff_s, min(retry_after_s, _LONGEST_RETRY_AFTER_S))


class DeliveryWorker:
    def __init__(self, database: Database, receiver: Receiver) -> None:
        self._signals = database.signals
        self._outbox = Outbox(database)
        self._receiver = receiver
        self._underway: set[asyncio.Task[None]] = set()

    async def run(self) -> None:
        """Runs until cancelled."""
        with self._signals.subscribe(OUTBOX_TOPIC) as changes:

            def finished(task: asyncio.Task[None]) -> None:
                self._underway.discard(task)
                changes.wake()

            async with asyncio.TaskGroup() as tasks:
                while True:
                    claimed, wait_s = await self._claim_due()
                    for row in claimed:
                        task = tasks.create_task(self._deliver(row))
                        self._underway.add(task)
                        task.add_done_callback(finished)
                    await changes.wait(wait_s)

    async def _claim_due(self) -> tuple[list[AnyRow], float]:
        """Claims the messages that are due. Returns them, and the seconds until the next check."""
        claimed: list[AnyRow] = []
        room = _AT_ONCE - len(self._underway)
        try:
            upcoming = await self._outbox.upcoming(room)
            for row in upcoming:
                if await self._outbox.catch_up(row):
                    continue
                if row.due_at > now():
                    return claimed, min((row.due_at - now()).total_seconds(), _LONGEST_BACKOFF_S)
                if row.attempts and row.give_up_at <= now():
                    await self._outbox.remove(row)
                    _log_failure(row, "The message is out of date.", again=False)
                elif ours := await self._outbox.claim(row, now() + _CLAIM):
                    claimed.append(ours)
        except Unavailable:
            return claimed, _DATABASE_RETRY_S
        # Check again at once: even if another replica claimed these, more may be due after them.
        return claimed, 0 if upcoming else _LONGEST_BACKOFF_S

    async def _deliver(self, row: AnyRow) -> None:
        """If the outcome cannot be stored, the claim expires and the message is sent again."""
        with suppress(Unavailable):
            try:
                receipt = await self._receiver.post(row.id, row.payload)
            except asyncio.CancelledError:
                # Release the claim, so that the next gateway need not wait for it to expire.
                with suppress(Unavailable):
                    await self._outbox.postpone(row, now())
                raise
            except Exception:
                log.exception("webhook.crashed", webhook_id=row.id)
                receipt = Receipt(delivered=False, detail="The gateway met an internal error.")
            await self._settle(row, receipt)

    async def _settle(self, row: AnyRow, receipt: Receipt) -> None:
        again = False
        if receipt.delivered or receipt.status == HTTPStatus.GONE:
            await self._outbox.remove(row)
        else:
            delay = timedelta(seconds=retry_delay_s(row.attempts, receipt.retry_after_s))
            again = await self._outbox.postpone(row, now() + delay)
        if not receipt.delivered:
            _log_failure(row, receipt.detail, again=again)


def _log_failure(row: AnyRow, reason: str, *, again: bool) -> None:
    log.warning(
        "webhook.failed" if again else "webhook.abandoned",
        webhook_id=row.id,
        type=row.payload["type"],
        subject=row.subject,
        attempts=row.attempts,
        reason=reason,
    )
