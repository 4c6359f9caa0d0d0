"""The steps that a call can take, each committed with its events and its side rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gateway.calls import events, results
from gateway.calls.approvals.grants import withdraw_grants
from gateway.calls.approvals.service import Approvals
from gateway.calls.ledger import REVIEW_TOPIC, Ledger
from gateway.calls.record import Entry
from gateway.core.calls import UNCERTAIN, CallStatus, Resolution
from gateway.core.decisions import Judgement
from gateway.core.sessions import Session, ShellState
from gateway.core.tools.call import ToolResult
from gateway.core.values import new_id, now
from gateway.sessions.registry import SessionRegistry
from gateway.store.transaction import Transaction


@dataclass(frozen=True, slots=True)
class Ruling:
    """A judgement that has not been recorded yet, and the person behind it if there is one."""

    judgement: Judgement
    decided_by: str | None = None


@dataclass(frozen=True, slots=True)
class Ending:
    status: CallStatus
    result: ToolResult
    ruling: Ruling | None = None
    shell: ShellState | None = None
    run_ms: float | None = None
    # Who cancelled it.
    actor: str | None = None


@dataclass(frozen=True, slots=True)
class Steps:
    """Each raises Superseded if the call is no longer where `entry` says."""

    ledger: Ledger
    approvals: Approvals
    sessions: SessionRegistry

    async def hold(
        self, entry: Entry, session: Session, judgement: Judgement, diff: str | None
    ) -> Entry:
        approval_id = new_id("apr")

        def along(transaction: Transaction, held: Entry) -> None:
            transaction.record(events.decided(held, judgement))
            self.approvals.request(transaction, approval_id, held.id, session, judgement, diff)

        status = CallStatus.PENDING_APPROVAL
        return await self.ledger.step(
            entry, along, status=status, judgement=judgement, approval_id=approval_id
        )

    async def start(self, entry: Entry, ruling: Ruling, runner_id: str | None) -> Entry:
        def along(transaction: Transaction, running: Entry) -> None:
            transaction.record(events.decided(running, ruling.judgement, ruling.decided_by))
            transaction.record(events.started(running))

        return await self.ledger.step(
            entry, along, status=CallStatus.RUNNING, judgement=ruling.judgement, runner_id=runner_id
        )

    async def end(self, entry: Entry, ending: Ending) -> Entry:
        ruling = ending.ruling

        def along(transaction: Transaction, ended: Entry) -> None:
            if ruling is not None:
                transaction.record(events.decided(ended, ruling.judgement, ruling.decided_by))
            if entry.status is CallStatus.PENDING_APPROVAL and entry.approval_id:
                self.approvals.withdraw(transaction, entry.approval_id)
            if ruling is not None and ruling.judgement.outdated and entry.approval_id:
                withdraw_grants(transaction, entry.approval_id)
            if ending.shell is not None:
                self.sessions.keep_shell(transaction, entry.session_id, ending.shell)
            if ending.status in UNCERTAIN:
                transaction.signal(REVIEW_TOPIC)
            if ending.status is CallStatus.NEEDS_REVIEW:
                self.approvals.webhook.tell_of_review(transaction, ended.view())
            transaction.record(events.ended(ended, ending.run_ms, ending.actor))

        judged = {"judgement": ruling.judgement} if ruling else {}
        return await self.ledger.step(
            entry, along, status=ending.status, result=ending.result, ended_at=now(), **judged
        )

    async def resolve(
        self, entry: Entry, resolution: Resolution, run_again: Callable[[Entry], Any]
    ) -> Entry:
        def along(transaction: Transaction, resolved: Entry) -> None:
            transaction.record(events.resolved(resolved, resolution))
            transaction.signal(REVIEW_TOPIC)
            if resolved.status is CallStatus.QUEUED:
                transaction.after_commit(lambda: run_again(resolved))

        if resolution.outcome == "retry":
            earlier_try = ("runner_id", "approval_id", "judgement", "result", "ended_at")
            changes = {"status": CallStatus.QUEUED, "attempt": entry.attempt + 1}
            return await self.ledger.step(
                entry, along, resolution=resolution, **changes, **dict.fromkeys(earlier_try)
            )
        assert entry.result is not None
        return await self.ledger.step(
            entry,
            along,
            resolution=resolution,
            status=CallStatus.COMPLETED,
            result=results.resolved(resolution, entry.result),
            ended_at=now(),
        )
