"""The webhook as the rest of the gateway uses it. With no receiver set, it queues nothing."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from gateway.audit.redaction import Redactor
from gateway.calls.approvals.config import ApprovalsConfig
from gateway.calls.approvals.webhook.delivery import DeliveryWorker
from gateway.calls.approvals.webhook.messages import Messages
from gateway.calls.approvals.webhook.outbox import enqueue
from gateway.calls.approvals.webhook.receiver import Receipt, Receiver, open_receiver
from gateway.core.api_models import Approval
from gateway.core.calls import Call
from gateway.core.errors import Conflict
from gateway.core.values import new_id
from gateway.store.database import Database
from gateway.store.transaction import Transaction


@dataclass(frozen=True, slots=True)
class Webhook:
    messages: Messages
    receiver: Receiver | None

    def tell_of_approval(self, transaction: Transaction, event: str, approval: Approval) -> None:
        if self.receiver is not None:
            enqueue(transaction, self.messages.about_approval(event, approval))

    def tell_of_review(self, transaction: Transaction, call: Call) -> None:
        if self.receiver is not None:
            enqueue(transaction, self.messages.about_review(call))

    async def send_sample(self) -> Receipt:
        """Sends a sample once, bypassing the outbox."""
        if self.receiver is None:
            raise Conflict("No webhook is set. Set approvals.webhook_url in the gateway's config.")
        return await self.receiver.post(new_id("msg"), self.messages.sample())


@asynccontextmanager
async def open_webhook(
    config: ApprovalsConfig,
    state_dir: Path,
    public_url: str,
    redactor: Redactor,
    database: Database,
) -> AsyncIterator[Webhook]:
    async with open_receiver(config, state_dir, redactor) as receiver:
        webhook = Webhook(Messages(redactor, public_url), receiver)
        if receiver is None:
            yield webhook
            return
        delivery = asyncio.create_task(DeliveryWorker(database, receiver).run())
        try:
            yield webhook
        finally:
            delivery.cancel()
            await asyncio.wait([delivery])
