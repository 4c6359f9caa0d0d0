"""A call's changes of status. Each commits together with its audit events and related rows."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from gateway.calls import events, results
from gateway.calls.approvals.grants import withdraw_grants
from gateway.calls.approvals.question import Question
from gateway.calls.approvals.service import Approvals
from gateway.calls.ledger import REVIEW_TOPIC, Ledger
from gateway.calls.record import CallRecord, Ran
from gateway.core.calls import UNCERTAIN, CallStatus, Resolution
from gateway.core.decisions import Authorization
from gateway.core.effects import Effects
from gateway.core.errors import InvalidInput
from gateway.core.history import RecentCall
from gateway.core.sessions import Session, ShellState
from gateway.core.tools.call import ToolResult
from gateway.core.values import new_id, now, stay_after
from gateway.policy.analysis import analyse_off_loop
from gateway.policy.recent_calls import recent_call
from gateway.policy.remembering import Basis
from gateway.sessions.history.service import SessionHistories
from gateway.sessions.history.tally import Tally
from gateway.sessions.registry import SessionRegistry
from gateway.store.transaction import Transaction

# Writes that share a step's commit. They return the call's effects.
ChangeWrites = Callable[[Transaction], Effects | None]


@dataclass(frozen=True, slots=True)
class CallEnd:
    status: CallStatus
    result: ToolResult
    # Set if the ledger does not have it yet.
    authorization: Authorization | None = None
    shell: ShellState | None = None
    run_ms: float | None = None
    # Who cancelled it.
    actor: str | None = None


@dataclass(frozen=True, slots=True)
class Transitions:
    """Each method raises Superseded if the call's status is no longer the one in `record`."""

    ledger: Ledger
    approvals: Approvals
    sessions: SessionRegistry
    histories: SessionHistories
    # Given each decision once it is stored: the call before it, and whether it now runs.
    on_decided: Callable[[CallRecord, Authorization, bool], None] = lambda *_: None
    on_started: Callable[[CallRecord], None] = lambda _: None

    async def hold(
        self, record: CallRecord, session: Session, authorization: Authorization, diff: str | None
    ) -> CallRecord:
        approval_id = new_id("apr")

        def along(transaction: Transaction, held: CallRecord) -> None:
            transaction.record(events.decided(held, authorization))
            transaction.after_commit(lambda: self.on_decided(record, authorization, False))
            if record.status is CallStatus.RUNNING:
                self._tally(transaction, record).call_taken_back(record.run_id)
            question = Question.about(session, authorization, diff)
            self.approvals.request(transaction, approval_id, held.id, session, question)

        status = CallStatus.PENDING_APPROVAL
        return await self.ledger.step(
            record,
            along,
            status=status,
            authorization=authorization,
            approval_id=approval_id,
            runner_id=None,
        )

    async def start(
        self, record: CallRecord, authorization: Authorization, runner_id: str | None
    ) -> CallRecord:
        entry = await _as_recent(record, authorization, CallStatus.RUNNING)

        def along(transaction: Transaction, running: CallRecord) -> None:
            self._tally(transaction, record).call_started(record.run_id, entry)
            transaction.record(events.decided(running, authorization))
            transaction.after_commit(lambda: self.on_decided(record, authorization, True))
            transaction.record(events.started(running))
            transaction.after_commit(lambda: self.on_started(running))

        return await self.ledger.step(
            record,
            along,
            status=CallStatus.RUNNING,
            authorization=authorization,
            runner_id=runner_id,
        )

    async def hold_changes(
        self, record: CallRecord, end: CallEnd, ran: Ran, approval_id: str, changes: ChangeWrites
    ) -> CallRecord:
        """The call has run. Its result is stored now, and released when its changes are settled."""
        effects = None

        def along(transaction: Transaction, held: CallRecord) -> None:
            nonlocal effects
            transaction.record(events.held(held))
            self._tally(transaction, record).call_ran(record.run_id, held.status, None)
            effects = changes(transaction)
            if end.shell is not None:
                self.sessions.keep_shell(transaction, record.session_id, end.shell)

        status = CallStatus.PENDING_APPROVAL
        held = await self.ledger.step(
            record, along, status=status, approval_id=approval_id, result=end.result, ran=ran
        )
        return replace(held, effects=effects)

    async def end(
        self, record: CallRecord, end: CallEnd, changes: ChangeWrites | None = None
    ) -> CallRecord:
        authorization, effects = end.authorization, record.effects
        judged_as = authorization or record.authorization
        entry = None if record.has_started else await _as_recent(record, judged_as, end.status)

        def along(transaction: Transaction, ended: CallRecord) -> None:
            nonlocal effects
            tally = self._tally(transaction, record)
            if entry is None:
                tally.call_ran(record.run_id, end.status, end.result.exit_code)
                if (record.status, end.status) == (CallStatus.RUNNING, CallStatus.FAILED):
                    tally.call_not_delivered()
            else:
                tally.call_never_ran(record.run_id, entry)
            if changes is not None:
                effects = changes(transaction)
            if authorization is not None:
                transaction.record(events.decided(ended, authorization))
                transaction.after_commit(lambda: self.on_decided(record, authorization, False))
            if record.status is CallStatus.PENDING_APPROVAL and record.approval_id:
                self.approvals.withdraw(transaction, record.approval_id)
            if authorization is not None and authorization.outdated and record.approval_id:
                withdraw_grants(transaction, record.approval_id)
            if end.shell is not None:
                self.sessions.keep_shell(transaction, record.session_id, end.shell)
            if end.status in UNCERTAIN:
                transaction.signal(REVIEW_TOPIC)
            if end.status is CallStatus.NEEDS_REVIEW:
                self.approvals.webhook.tell_of_review(transaction, ended.view())
            transaction.record(events.ended(ended, end.run_ms, end.actor))

        judged = {"authorization": authorization} if authorization else {}
        # An undo back to this call takes the change sets that land after this moment.
        at = stay_after(now())
        ended = await self.ledger.step(
            record, along, status=end.status, result=end.result, ended_at=at, ran=None, **judged
        )
        return ended if effects is ended.effects else replace(ended, effects=effects)

    async def resolve(
        self, record: CallRecord, resolution: Resolution, run_again: Callable[[CallRecord], Any]
    ) -> CallRecord:
        def along(transaction: Transaction, resolved: CallRecord) -> None:
            transaction.record(events.resolved(resolved, resolution))
            transaction.signal(REVIEW_TOPIC)
            if resolved.status is CallStatus.QUEUED:
                transaction.after_commit(lambda: run_again(resolved))

        if resolution.outcome == "retry":
            earlier_try = ("runner_id", "approval_id", "authorization", "result", "ended_at")
            changes = {"status": CallStatus.QUEUED, "attempt": record.attempt + 1}
            return await self.ledger.step(
                record, along, resolution=resolution, **changes, **dict.fromkeys(earlier_try)
            )
        assert record.result is not None
        return await self.ledger.step(
            record,
            along,
            resolution=resolution,
            status=CallStatus.COMPLETED,
            result=results.resolved(resolution, record.result),
            ended_at=now(),
        )

    def _tally(self, transaction: Transaction, record: CallRecord) -> Tally:
        return Tally(self.histories, transaction, record.session_id)


async def _as_recent(
    record: CallRecord, judged: Authorization | None, status: CallStatus
) -> RecentCall:
    if judged is not None and judged.basis is not None:
        return recent_call(record.tool, Basis.of(judged).request.analyses[0], status)
    analysis, call = None, judged.call if judged else record.as_sent
    with suppress(InvalidInput):
        analysis = await analyse_off_loop(record.tenant, call, ShellState())
    return recent_call(record.tool, analysis, status)
