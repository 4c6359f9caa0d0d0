"""The approvals of held connections. Each lets one request through, and then is used up."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import timedelta

from sqlalchemy import ColumnElement, or_, select, update

from gateway.calls.approvals.endorsements import barred_in
from gateway.calls.approvals.question import Question
from gateway.calls.approvals.rows import tally_in
from gateway.calls.approvals.service import Approvals
from gateway.core.api_models import Approval, ApprovalStatus, Fact, approval_link
from gateway.core.clock import CLOCK_SKEW
from gateway.core.decisions import Decision
from gateway.core.errors import NotFound, OverCapacity, Unavailable
from gateway.core.events import Event
from gateway.core.network import HeldConnection
from gateway.core.sessions import Session
from gateway.core.values import id_floor, new_id, now
from gateway.sandboxes.egress.config import EgressConfig
from gateway.store.database import AnyRow, Database
from gateway.store.large_values import whole_row
from gateway.store.tables import approvals, calls, sessions
from gateway.store.transaction import Transaction

# A program that varies its request would otherwise prompt again after each refusal.
MAX_REFUSALS = 10

_MAX_COMMAND = 500
_IS_HOLD = approvals.c.request_digest.is_not(None)
_IS_PENDING = approvals.c.status == ApprovalStatus.PENDING


class ConnectionApprovals:
    """Implements `Holds`. One replica writes all of a session's, so reading first is no race."""

    def __init__(self, database: Database, queue: Approvals, config: EgressConfig) -> None:
        # Given the id of a call when one of its connections is held.
        self.on_hold: Callable[[str], None] = lambda call_id: None
        # Given a message for the user when an approval is requested.
        self.on_request: Callable[[Session, str], None] = lambda session, message: None
        self._database = database
        self._queue = queue
        self._max_pending = config.max_session_holds
        self._window = timedelta(seconds=config.retry_window_s)
        # By approval: the call of each connection that waits for it here.
        self._waiting: dict[str, list[str]] = {}

    async def holding(self, session_id: str, call_id: str) -> tuple[str, ...]:
        """The approvals that the call's connections wait for, oldest first. Any replica knows."""
        query = select(approvals.c.id, approvals.c.waiting_calls).where(
            _IS_PENDING, _IS_HOLD, approvals.c.session_id == session_id
        )
        rows = await self._database.rows(query.order_by(approvals.c.id))
        return tuple(row.id for row in rows if call_id in row.waiting_calls)

    def link_to(self, approval_id: str) -> str:
        return approval_link(self._queue.webhook.messages.public_url, approval_id)

    async def ask(
        self, session: Session, call_id: str | None, held: HeldConnection, decision: Decision
    ) -> Approval:
        new = new_id("apr")

        def find_or_request(transaction: Transaction) -> str:
            recent = self._recent(transaction, session.id)
            same = [
                whole_row(transaction.connection, row, row.call_id)
                for row in recent
                if (row.request_digest, row.principal) == (held.digest, session.principal)
            ]
            barred = barred_in(transaction, session.id, decision.requirement)
            if found := _refusing(same, call_id) or _covering(same, decision, barred):
                return found
            self._require_room(recent)
            facts = (*held.facts, *_opened_by(transaction, call_id))
            question = Question.about_connection(session, held, facts, decision)
            self._queue.request(transaction, new, call_id or session.id, session, question)
            bind = update(approvals).where(approvals.c.id == new)
            transaction.connection.execute(bind.values(request_digest=held.digest))
            return new

        approval = await self._queue.current(await self._database.write(find_or_request))
        if approval.id == new:
            self.on_request(session, f"A connection needs your approval: {decision.reason}")
        if approval.status is ApprovalStatus.APPROVED and not await self._use(
            approval, session, call_id
        ):
            return await self.ask(session, call_id, held, decision)
        return approval

    async def outcome(self, approval_id: str, call_id: str | None) -> Approval:
        if call_id is None:
            return (await self._queue.outcome(approval_id))[0]
        waiting, settled = self._waiting.setdefault(approval_id, []), None
        waiting.append(call_id)
        try:
            await self._store_waiting(approval_id, call_id)
            self.on_hold(call_id)
            settled = (await self._queue.outcome(approval_id))[0]
            return settled
        finally:
            waiting.remove(call_id)
            if not waiting:
                del self._waiting[approval_id]
            if settled is None:
                await asyncio.shield(self._store_waiting(approval_id, call_id))

    async def _store_waiting(self, approval_id: str, changed_call: str) -> None:
        """The whole list, which also corrects one that a lost gateway left."""
        waiting = sorted(set(self._waiting.get(approval_id, ())))
        storing = update(approvals).where(approvals.c.id == approval_id)

        def store(transaction: Transaction) -> None:
            transaction.connection.execute(storing.values(waiting_calls=waiting))
            transaction.signal(changed_call)

        # It decides nothing, and the approval is in the queue either way.
        with suppress(Unavailable):
            await self._database.write(store)

    async def withdraw(self, approval_id: str) -> None:
        def withdraw(transaction: Transaction) -> None:
            self._queue.withdraw(transaction, approval_id)
            # No request has this digest, so one that is approved already serves no retry.
            unused = approvals.c.id == approval_id, approvals.c.status == ApprovalStatus.APPROVED
            transaction.connection.execute(
                update(approvals).where(*unused).values(request_digest="")
            )

        # Then it expires instead, and the rules are checked before any use.
        with suppress(Unavailable):
            await self._database.write(withdraw)

    async def end_with(self, session_id: str) -> None:
        for approval_id in await self._pending(approvals.c.session_id == session_id):
            await self.withdraw(approval_id)

    async def cancel_with(self, call_id: str) -> None:
        """Withdraws those that the call opened, unless another call waits for them too."""
        for approval_id in await self._pending(approvals.c.call_id == call_id):
            if {*self._waiting.get(approval_id, ())} <= {call_id}:
                await self.withdraw(approval_id)

    async def sweep(self) -> None:
        """Settles those that nothing waits for: their program gave up, or a gateway was lost."""
        is_open = sessions.c.id == approvals.c.session_id, sessions.c.ended_at.is_(None)
        for approval_id in await self._pending(~select(sessions.c.id).where(*is_open).exists()):
            await self.withdraw(approval_id)
        # Nothing waits for the approval of an apply or an undo either.
        overdue = select(approvals.c.id).where(_IS_PENDING, approvals.c.expires_at <= now())
        for row in await self._database.rows(overdue):
            await self._queue.outcome(row.id)

    async def _pending(self, condition: ColumnElement[bool]) -> list[str]:
        query = select(approvals.c.id).where(_IS_PENDING, _IS_HOLD, condition)
        return [row.id for row in await self._database.rows(query)]

    def _recent(self, transaction: Transaction, session_id: str) -> Sequence[AnyRow]:
        """The session's holds that can still bear on a request. Raises NotFound once it ends."""
        execute = transaction.connection.execute
        is_open = sessions.c.id == session_id, sessions.c.ended_at.is_(None)
        if execute(select(sessions.c.id).where(*is_open)).first() is None:
            raise NotFound(f"Session {session_id} has ended.")
        waiting = _IS_PENDING & (approvals.c.expires_at > now())
        # An answer that lies in the future came before the clock was set back. Its age is unknown.
        lately = approvals.c.decided_at.between(now() - self._window, now() + CLOCK_SKEW)
        answered = approvals.c.answer.is_not(None) & lately
        unused = approvals.c.session_id == session_id, _IS_HOLD, approvals.c.used_at.is_(None)
        query = select(approvals).where(*unused, or_(waiting, answered))
        return execute(query.order_by(approvals.c.id)).all()

    def _require_room(self, recent: Sequence[AnyRow]) -> None:
        statuses = [row.status for row in recent]
        if statuses.count(ApprovalStatus.PENDING) >= self._max_pending:
            raise OverCapacity(
                f"it needs approval, and {self._max_pending} of this session's connections "
                "already wait for one (egress.max_session_holds)"
            )
        if statuses.count(ApprovalStatus.DENIED) >= MAX_REFUSALS:
            raise OverCapacity(
                f"it needs approval, and nobody is asked, since {MAX_REFUSALS} of this session's "
                f"connections were refused in the last {self._window.total_seconds():g} s"
            )

    async def _use(self, approval: Approval, session: Session, call_id: str | None) -> bool:
        """False if another request was first."""
        unused = approvals.c.id == approval.id, approvals.c.used_at.is_(None)

        def use(transaction: Transaction) -> bool:
            using = update(approvals).where(*unused).values(used_at=now())
            if not transaction.connection.execute(using).rowcount:
                return False
            about = session.tenant, session.principal, session.id, call_id
            details = {"approval_id": approval.id, "tool": approval.tool}
            transaction.record(Event("approval.used", *about, details=details))
            return True

        return await self._database.write(use)


def _refusing(same: Sequence[AnyRow], call_id: str | None) -> str | None:
    """Of the holds of an identical request, a refusal that applies. It outranks any approval."""
    for row in same:
        # A call that is sent after a refusal may ask again, as it may about a refused command.
        if row.status == ApprovalStatus.DENIED and (
            call_id is None or call_id < id_floor("call", row.decided_at)
        ):
            return str(row.id)
    return None


def _covering(same: Sequence[AnyRow], decision: Decision, barred: Sequence[str]) -> str | None:
    """Of the holds of an identical request, one whose approval lets this one through."""
    for row in same:
        asked = row.status != ApprovalStatus.DENIED and {*decision.asks} <= {*row.question["asks"]}
        # The retry may come from the agent of someone who has allowed it.
        if asked and tally_in(row).holds_under(barred):
            return str(row.id)
    return None


def _opened_by(transaction: Transaction, call_id: str | None) -> list[Fact]:
    # A command that is short enough to show is never cut in its row.
    query = select(calls.c.tool, calls.c.input).where(calls.c.id == call_id)
    if (call := transaction.connection.execute(query).first()) is None:
        return [Fact(label="Opened by", text="a process whose call is not known")]
    command = str(call.input.get("command", "")) if call.tool == "Bash" else ""
    # It is not cut, since half of a secret would not be redacted.
    shown = (
        f"{call.tool}: {command}" if 0 < len(command) <= _MAX_COMMAND else f"{call.tool} {call_id}"
    )
    return [Fact(label="Opened by", text=shown)]
