"""Sending, waiting for, cancelling and resolving calls."""

import asyncio
import time
from collections.abc import AsyncIterator, Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from gateway.audit.redaction import Redactor
from gateway.calls import results
from gateway.calls.config import CallsConfig
from gateway.calls.idempotency import fingerprint
from gateway.calls.ledger import Superseded
from gateway.calls.output import Chunk
from gateway.calls.pipeline import CallLife
from gateway.calls.privacy import as_shown_to, oversees
from gateway.calls.record import Entry
from gateway.calls.supervisor import Supervisor
from gateway.calls.transitions import Ending, Steps
from gateway.core.api_models import Answer, Approval
from gateway.core.calls import OPEN, UNCERTAIN, Call, CallStatus, Resolution, ResolutionOutcome
from gateway.core.errors import Conflict, OverCapacity, Unavailable
from gateway.core.identity import Principal
from gateway.core.sessions import Session
from gateway.core.tools.call import ToolCall
from gateway.core.values import Page, new_id, now
from gateway.sessions.quotas import Quotas
from gateway.store.paging import Window
from gateway.store.signals import Signals

_AT_WORK = frozenset({CallStatus.QUEUED, CallStatus.RUNNING})
_HELD = frozenset({CallStatus.PENDING_APPROVAL})
# How long a reply waits for the call to show the effect of an answer or a cancel.
_EFFECT_WAIT_S = 5


@dataclass(frozen=True, slots=True)
class Calls:
    config: CallsConfig
    steps: Steps
    supervisor: Supervisor
    signals: Signals
    quotas: Quotas
    redactor: Redactor

    async def submit(
        self,
        principal: Principal,
        session: Session,
        call: ToolCall,
        *,
        key: str | None = None,
        join: bool = False,
        wait_s: float = 0,
        traceparent: str | None = None,
    ) -> Call:
        """Returns when the call ends or needs a person, or when the time is up.

        If the gateway could not judge or start it, raises why, with `call_id`.
        """
        self._require_room(session, key)
        entry = Entry(
            id=new_id("call"),
            tenant=session.tenant,
            principal=principal.name,
            session_id=session.id,
            tool=call.tool,
            input=call.input,
            key=key,
            fingerprint=fingerprint(call, session.workspace) if key or join else None,
            status=CallStatus.QUEUED,
            created_at=now(),
        )
        lives: list[CallLife] = []
        head_start = self.supervisor.head_start(session, entry)
        try:
            stored = await self.steps.ledger.claim(
                entry, lambda new: lives.append(self.supervisor.start(new, traceparent, head_start))
            )
        finally:
            if not lives:
                head_start.drop()
        if not lives:
            joined = await self._wait_while(stored, _AT_WORK, wait_s)
            return _unless_failed(joined).view(replayed=True)
        life = lives[0]
        with suppress(TimeoutError):
            async with asyncio.timeout(wait_s):
                await life.answerable.wait()
        if life.failure is not None:
            life.failure.context["call_id"] = entry.id
            raise life.failure
        return life.entry.view()

    async def get(self, principal: Principal, call_id: str, wait_s: float = 0) -> Call:
        entry = await self.steps.ledger.get(call_id, principal)
        return await self._shown(principal, (await self._wait_while(entry, OPEN, wait_s)).view())

    async def list(self, principal: Principal, window: Window, **filters: Any) -> Page[Call]:
        page = await self.steps.ledger.list(principal, window, **filters)
        return Page(items=[await self._shown(principal, c) for c in page.items], next=page.next)

    async def follow(self, principal: Principal, call: Call) -> AsyncIterator[Chunk]:
        """Output as it comes; for a call that has ended, what was kept of it."""
        streamed = False
        if life := self.supervisor.find(call.id):
            async for chunk in life.output.follow():
                # A secret may be split between two chunks, so only the whole can be redacted.
                if not oversees(principal):
                    streamed = True
                    yield chunk
        if not streamed and (result := (await self.get(principal, call.id)).result):
            for stream, text in (("stdout", result.stdout), ("stderr", result.stderr)):
                if text:
                    yield Chunk(stream, text)

    async def answer(self, principal: Principal, approval_id: str, answer: Answer) -> Approval:
        approval = await self.steps.approvals.answer(principal, approval_id, answer)
        entry = await self.steps.ledger.get(approval.call_id)
        if entry.approval_id == approval_id:
            await self._wait_while(entry, _HELD, _EFFECT_WAIT_S)
        return approval

    async def cancel(self, principal: Principal, call_id: str) -> Call:
        """A call that has ended stays as it is."""
        entry = await self.steps.ledger.get(call_id, principal)
        await self._stop(entry, principal.name, f"{principal.name} withdrew it")
        return await self.get(principal, call_id, _EFFECT_WAIT_S)

    async def stop_all_in(self, session_id: str, actor: str | None) -> None:
        lives = list(self.supervisor.in_session(session_id))
        await asyncio.gather(
            *(self._stop(life.entry, actor, "its session ended") for life in lives)
        )
        await self.supervisor.until_ended(lives, _EFFECT_WAIT_S)

    async def resolve(
        self, principal: Principal, call_id: str, outcome: ResolutionOutcome, note: str | None
    ) -> Call:
        entry = await self.steps.ledger.get(call_id, principal)
        if entry.status not in UNCERTAIN:
            if entry.resolution is not None and entry.resolution.outcome == outcome:
                return await self._shown(principal, entry.view())
            raise Conflict(f"The call is {entry.status}; only an uncertain call is resolved.")
        if outcome == "retry" and entry.session_id not in self.steps.sessions.open:
            raise Conflict(
                "The call's session has ended, so it cannot run again there. "
                "Resolve it as failed, and send it in a new session with a new key."
            )
        resolution = Resolution(
            outcome=outcome, note=note, resolved_by=principal.name, resolved_at=now()
        )
        try:
            resolved = await self.steps.resolve(entry, resolution, self.supervisor.start)
        except Superseded:
            raise Conflict("Someone else has just resolved this call.") from None
        return await self._shown(principal, resolved.view())

    async def resume(self) -> None:
        """Carries on with what an earlier gateway left open."""
        await self.steps.ledger.hand_out_open(self.supervisor.start_missing)

    async def _shown(self, principal: Principal, call: Call) -> Call:
        if not oversees(principal):
            return call
        return await asyncio.to_thread(as_shown_to, principal, call, self.redactor)

    def _require_room(self, session: Session, key: str | None) -> None:
        if self.supervisor.draining:
            raise Unavailable("The gateway is shutting down. Nothing ran.")
        lives = self.supervisor.in_session(session.id)
        limit = self.config.max_open_per_session
        if len(lives) >= limit and not (key and any(life.entry.key == key for life in lives)):
            raise OverCapacity(
                f"The session has {limit} open calls. Wait for some, or cancel them."
            )
        self.quotas.spend_call(session.tenant)

    async def _stop(self, entry: Entry, actor: str | None, why: str) -> None:
        ending = Ending(CallStatus.CANCELLED, results.cancelled(why), actor=actor)
        while entry.status in OPEN - {CallStatus.RUNNING}:
            try:
                entry = await self.steps.end(entry, ending)
            except Superseded:
                entry = await self.steps.ledger.get(entry.id)
        if entry.status is CallStatus.RUNNING and (life := self.supervisor.find(entry.id)):
            await life.interrupt(actor)

    async def _wait_while(
        self, entry: Entry, statuses: Collection[CallStatus], wait_s: float
    ) -> Entry:
        if entry.status not in statuses or wait_s <= 0:
            return entry
        deadline = time.monotonic() + wait_s
        with self.signals.subscribe(entry.id) as changes:
            while (entry := await self.steps.ledger.get(entry.id)).status in statuses:
                remaining_s = deadline - time.monotonic()
                if remaining_s <= 0 or self.signals.closed:
                    break
                await changes.wait(remaining_s)
        return entry


def _unless_failed(entry: Entry) -> Entry:
    if entry.status is CallStatus.FAILED and entry.result is not None:
        raise Unavailable(entry.result.content, call_id=entry.id)
    return entry
