"""Sending, waiting for, cancelling and resolving calls."""

import asyncio
import time
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from gateway.audit.redaction import Redactor
from gateway.calls import results
from gateway.calls.approvals.holds import ConnectionApprovals
from gateway.calls.config import CallsConfig
from gateway.calls.idempotency import fingerprint
from gateway.calls.ledger import Superseded
from gateway.calls.output import Chunk
from gateway.calls.record import CallRecord
from gateway.calls.supervisor import Supervisor
from gateway.calls.transitions import CallEnd, Transitions
from gateway.core.api_models import Answer, Approval, ApprovalStatus
from gateway.core.calls import OPEN, UNCERTAIN, Call, CallStatus, Resolution, ResolutionOutcome
from gateway.core.errors import Conflict, NotFound, OverCapacity, Unavailable
from gateway.core.fair_share import compute_if, shares
from gateway.core.identity import Principal, Role
from gateway.core.json_limits import SMALL_WEIGHT, weight_of
from gateway.core.sessions import Session
from gateway.core.tools.call import ToolCall
from gateway.core.values import MakeRoom, Page, new_id, now
from gateway.sandboxes.disk.room import Room
from gateway.sessions.quotas import Quotas
from gateway.store.paging import Window
from gateway.store.signals import Signals

_ACTIVE = frozenset({CallStatus.QUEUED, CallStatus.RUNNING})
_HELD = frozenset({CallStatus.PENDING_APPROVAL})
# How long a reply waits for the call to show the effect of an answer or a cancel.
_EFFECT_WAIT_S = 5
_TO_DECIDE = UNCERTAIN | {CallStatus.PENDING_APPROVAL}
# The fields that may hold an agent's text. The rest are the gateway's own ids, names and times.
_AGENTS_TEXT = ("input", "rewritten_input", "key", "decision", "result", "resolution")


@dataclass(frozen=True, slots=True)
class Calls:
    config: CallsConfig
    transitions: Transitions
    supervisor: Supervisor
    signals: Signals
    quotas: Quotas
    redactor: Redactor
    holds: ConnectionApprovals
    room: Room

    async def submit(
        self,
        principal: Principal,
        session: Session,
        call: ToolCall,
        make_room: MakeRoom,
        *,
        key: str | None = None,
        join: bool = False,
        wait_s: float = 0,
        traceparent: str | None = None,
    ) -> Call:
        """Returns when the call ends or needs a person, or when the time is up.

        If the gateway could not judge or start it, raises why, with `call_id`.
        """
        await self.room.for_call(session, weight_of(call.input))
        record = CallRecord(
            id=new_id("call"),
            tenant=session.tenant,
            principal=principal.name,
            session_id=session.id,
            tool=call.tool,
            input=call.input,
            key=key,
            fingerprint=await _fingerprint(call, session) if key or join else None,
            status=CallStatus.QUEUED,
            created_at=now(),
        )
        if self.supervisor.draining:
            raise Unavailable("The gateway is shutting down. Nothing ran.")
        try:
            self.supervisor.open_calls.require_room(record, self.config.max_open_per_session)
            self.quotas.spend_call(session.tenant)
        except OverCapacity:
            await asyncio.sleep(shares.pause_before_refusing(session.tenant))
            raise
        # Shielded, so that a sender who goes away leaves no stored call that nobody runs.
        pipeline = await asyncio.shield(self.supervisor.accept(record, session, traceparent))
        if isinstance(pipeline, CallRecord):
            earlier = await self._wait_while(pipeline.view(), _ACTIVE, wait_s)
            earlier = _unless_failed(await self._whole(earlier, make_room))
            return await self._with_waiting_for(earlier.model_copy(update={"replayed": True}))
        with suppress(TimeoutError):
            async with asyncio.timeout(wait_s):
                await pipeline.answerable.wait()
        if pipeline.failure is not None:
            pipeline.failure.context["call_id"] = record.id
            raise pipeline.failure
        return await self._with_waiting_for(pipeline.record.view())

    async def get(
        self,
        principal: Principal,
        call_id: str,
        make_room: MakeRoom,
        wait_s: float = 0,
        *,
        until_held: bool = False,
    ) -> Call:
        call = await self.transitions.ledger.peek(call_id, principal)
        call = await self._wait_while(call, _ACTIVE if until_held else OPEN, wait_s)
        call = await self._with_waiting_for(await self._whole(call, make_room))
        return await self._shown(principal, call)

    async def list(self, principal: Principal, window: Window, **filters: Any) -> Page[Call]:
        page = await self.transitions.ledger.list(principal, window, **filters)
        items = [await self._shown(principal, await self._with_holds(c)) for c in page.items]
        return Page(items=items, next=page.next)

    async def follow(
        self, principal: Principal, call_id: str, make_room: MakeRoom
    ) -> AsyncIterator[Chunk]:
        """Output as it comes; for a call that has ended, what was kept of it."""
        streamed = False
        if pipeline := self.supervisor.find(call_id):
            async for chunk in pipeline.output.follow():
                # A secret may be split between two chunks, so only the whole can be redacted.
                if not _sees_redacted(principal):
                    streamed = True
                    yield chunk
        if not streamed and (result := (await self.get(principal, call_id, make_room)).result):
            for stream, text in (("stdout", result.stdout), ("stderr", result.stderr)):
                if text:
                    yield Chunk(stream, text)

    async def answer(
        self, principal: Principal, approval_id: str, answer: Answer, make_room: MakeRoom
    ) -> Approval:
        approvals = self.transitions.approvals
        approval = await approvals.answer(principal, approval_id, answer, make_room)
        if approval.status is ApprovalStatus.PENDING:
            return approval
        # Background changes may have no call, or one that has ended.
        with suppress(NotFound):
            call = await self.transitions.ledger.peek(approval.call_id)
            await self._wait_while(call, _HELD, _EFFECT_WAIT_S, approval_id)
        return approval

    async def cancel(self, principal: Principal, call_id: str, make_room: MakeRoom) -> Call:
        """A call that has ended stays as it is."""
        record = await self._record(principal, call_id, make_room)
        await self._stop(record, principal.name, f"{principal.name} withdrew it")
        call = await self.get(principal, call_id, make_room, _EFFECT_WAIT_S)
        if record.status is CallStatus.RUNNING:
            await self.holds.cancel_with(call_id)
        return call

    async def stop_all_in(self, session_id: str, actor: str | None) -> None:
        pipelines = list(self.supervisor.in_session(session_id))
        await asyncio.gather(
            *(self._stop(pipeline.record, actor, "its session ended") for pipeline in pipelines)
        )
        await self.holds.end_with(session_id)
        await self.supervisor.until_ended(pipelines, _EFFECT_WAIT_S)

    async def resolve(
        self,
        principal: Principal,
        call_id: str,
        outcome: ResolutionOutcome,
        note: str | None,
        make_room: MakeRoom,
    ) -> Call:
        record = await self._record(principal, call_id, make_room)
        if record.status not in UNCERTAIN:
            if record.resolution is not None and record.resolution.outcome == outcome:
                return await self._shown(principal, record.view())
            raise Conflict(f"The call is {record.status}; only an uncertain call is resolved.")
        if outcome == "retry" and record.session_id not in self.transitions.sessions.open:
            raise Conflict(
                "The call's session has ended, so it cannot run again there. "
                "Resolve it as failed, and send it in a new session with a new key."
            )
        resolution = Resolution(
            outcome=outcome, note=note, resolved_by=principal.name, resolved_at=now()
        )
        try:
            resolved = await self.transitions.resolve(record, resolution, self.supervisor.start)
        except Superseded:
            raise Conflict("Someone else has just resolved this call.") from None
        return await self._shown(principal, resolved.view())

    async def resume(self) -> None:
        """Continues the calls that an earlier gateway left open."""
        orphans: list[CallRecord] = []

        def start(records: Sequence[CallRecord]) -> None:
            self.supervisor.start_missing(records)
            live = self.transitions.sessions.open
            orphans.extend(record for record in records if record.session_id not in live)

        await self.transitions.ledger.hand_out_open(start)
        for record in orphans:
            # Nobody should be asked about a call whose session has ended.
            if record.status is CallStatus.PENDING_APPROVAL:
                await self._stop(record, None, "its session ended")

    def answer_sender(self, call_id: str) -> None:
        """One of the call's connections is held, and its sender must learn where to approve it."""
        if pipeline := self.supervisor.find(call_id):
            pipeline.answerable.set()

    async def _record(self, principal: Principal, call_id: str, make_room: MakeRoom) -> CallRecord:
        ledger = self.transitions.ledger
        await make_room(sum((await ledger.peek(call_id, principal)).cut.values()))
        return await ledger.get(call_id)

    async def _whole(self, call: Call, make_room: MakeRoom) -> Call:
        if not call.cut:
            return call
        await make_room(sum(call.cut.values()))
        return (await self.transitions.ledger.get(call.id)).view()

    async def _with_holds(self, call: Call) -> Call:
        active = call.status in _ACTIVE
        if active and (held_by := await self.holds.holding(call.session_id, call.id)):
            return call.model_copy(update={"held_by": held_by, "approval_id": held_by[0]})
        return call

    async def _with_waiting_for(self, call: Call) -> Call:
        call = await self._with_holds(call)
        # The call's own decision does not say who must approve its changes or its connections.
        may_require = call.effects or (call.decision and call.decision.requirement)
        if not (call.approval_id and (call.held_by or (call.status in _HELD and may_require))):
            return call
        approval = await self.transitions.approvals.current(call.approval_id)
        return call.model_copy(update={"waiting_for": approval.waiting_for})

    async def _shown(self, principal: Principal, call: Call) -> Call:
        if not _sees_redacted(principal):
            return call
        return await asyncio.to_thread(_as_shown_to, principal, call, self.redactor)

    async def _stop(self, record: CallRecord, actor: str | None, why: str) -> None:
        end = CallEnd(CallStatus.CANCELLED, results.cancelled(why), actor=actor)
        while record.status in OPEN - {CallStatus.RUNNING} and record.ran is None:
            try:
                record = await self.transitions.end(record, end)
            except Superseded:
                record = await self.transitions.ledger.get(record.id)
        if record.status in OPEN and (pipeline := self.supervisor.find(record.id)):
            await pipeline.cancel(actor)
            # A trial that was stopped may have come to ask about its text meanwhile.
            if pipeline.record.status is CallStatus.PENDING_APPROVAL and not pipeline.record.ran:
                with suppress(Superseded):
                    await self.transitions.end(pipeline.record, end)

    async def _wait_while(
        self,
        call: Call,
        statuses: Collection[CallStatus],
        wait_s: float,
        approval_id: str | None = None,
    ) -> Call:
        """What it returns may be cut, since a wait must not hold a large call in memory."""
        if call.status not in statuses or wait_s <= 0:
            return call
        deadline = time.monotonic() + wait_s
        with self.signals.subscribe(call.id) as changes:
            while (call := await self.transitions.ledger.peek(call.id)).status in statuses:
                remaining_s = deadline - time.monotonic()
                asks_anew = approval_id not in (None, call.approval_id)
                if remaining_s <= 0 or asks_anew or self.signals.closed:
                    break
                # A wait that ends when the call needs a person ends for a held connection too.
                stops_for_a_person = _HELD.isdisjoint(statuses)
                if stops_for_a_person and await self.holds.holding(call.session_id, call.id):
                    break
                await changes.wait(remaining_s)
        return call


async def _fingerprint(call: ToolCall, session: Session) -> str:
    is_large = weight_of(call.input) > SMALL_WEIGHT
    return await compute_if(is_large, session.tenant, fingerprint, call, session.workspace)


def _unless_failed(call: Call) -> Call:
    if call.status is CallStatus.FAILED and call.result is not None:
        raise Unavailable(call.result.content, call_id=call.id)
    return call


def _sees_redacted(principal: Principal) -> bool:
    """Approvers and auditors read other principals' calls, and so see them redacted."""
    return principal.role in (Role.APPROVER, Role.AUDITOR)


def _as_shown_to(principal: Principal, call: Call, redactor: Redactor) -> Call:
    """Redacts a call, unless it waits for this approver's decision. Slow for a large call."""
    if principal.role is Role.APPROVER and call.status in _TO_DECIDE:
        return call
    fields = call.model_dump(mode="json", exclude={"result": {"image"}})
    return Call.model_validate(
        fields
        | {
            name: (redactor.cut if name in call.cut else redactor.whole)(fields[name])
            for name in _AGENTS_TEXT
        }
    )
