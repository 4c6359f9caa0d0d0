"""One call, taken from wherever the ledger has it to its end.

`running` is committed before anything is dispatched, and a call found `running` is only ever
collected, never sent again. That is the whole of "at most once".
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from typing import Protocol, TypeVar
from weakref import WeakValueDictionary

import structlog

from gateway.calls import results
from gateway.calls.approvals.diffs import diff_of
from gateway.calls.early_authorization import HeadStart, as_seen_by
from gateway.calls.executors import Worker, Workers
from gateway.calls.ledger import Superseded
from gateway.calls.output import OutputFeed
from gateway.calls.record import Entry
from gateway.calls.transitions import Ending, Ruling, Steps
from gateway.core.authorizer import Judge
from gateway.core.calls import OPEN, CallStatus
from gateway.core.decisions import Judgement, Stage
from gateway.core.errors import CallgateError, NotFound, OutcomeUnknown, Unavailable
from gateway.core.sandbox import KEY_VARIABLE, Attempt, Outcome
from gateway.core.sessions import Session, ShellState
from gateway.core.tools.call import ToolResult

Value = TypeVar("Value")
log = structlog.get_logger()
_DATABASE_RETRY_S = 0.5


class Refusals(Protocol):
    def annotate(self, result: ToolResult) -> ToolResult: ...


@dataclass(frozen=True, slots=True)
class Parts:
    """What every call works with."""

    steps: Steps
    judge: Judge
    workers: Workers
    watch_network: Callable[[str], AbstractContextManager[Refusals]]
    # Waits while another replica may have taken this one's sessions.
    until_owner: Callable[[], Awaitable[None]]
    _writing: WeakValueDictionary[object, asyncio.Lock] = field(default_factory=WeakValueDictionary)

    def turn_to_write(self, session: Session, call: Judgement) -> AbstractAsyncContextManager[None]:
        """Or two approvals for one file could both be checked before either is written."""
        if call.target is None or call.call.tool not in ("Write", "Edit"):
            return nullcontext()
        file = (session.tenant, session.workspace.identity, call.target)
        return self._writing.setdefault(file, asyncio.Lock())


class CallLife:
    def __init__(self, parts: Parts, entry: Entry, head_start: HeadStart | None = None) -> None:
        self.entry = entry
        self.output = OutputFeed()
        self.timings: Mapping[Stage, tuple[int, int]] = {}
        # Why the call failed, for the sender who is still waiting.
        self.failure: CallgateError | None = None
        # Set once a sender has no reason to wait: the call ended, needs a person, or is stuck.
        self.answerable = asyncio.Event()
        self._parts = parts
        self._steps = parts.steps
        self._head_start = head_start
        self._ruling: Ruling | None = None
        self._worker: Worker | None = None
        self._interrupted_by: str | None = None
        self._dispatched = entry.status is CallStatus.RUNNING

    async def run(self) -> Entry:
        """Cancelling this leaves the ledger as it is, for the next gateway to carry on from."""
        try:
            while self.entry.status in OPEN:
                try:
                    await self._advance()
                except Superseded:
                    await self._reload()
                except Exception as error:
                    await self._end_after(error)
            return self.entry
        finally:
            if self._head_start:
                self._head_start.drop()
            self.output.close()
            self.answerable.set()

    async def interrupt(self, actor: str | None) -> None:
        """Stops the call if it is running, and keeps it from starting if it is about to."""
        self._interrupted_by = actor or "the gateway"
        if self._worker is not None:
            # If its sandbox is gone, the call ends by that road instead.
            with suppress(Unavailable):
                await self._worker.interrupt(self.entry.attempt_id)

    async def _advance(self) -> None:
        await self._parts.until_owner()
        match self.entry.status:
            case CallStatus.QUEUED:
                await self._judge()
            case CallStatus.PENDING_APPROVAL:
                await self._confirm()
            case _:
                await self._collect()

    async def _session(self, shell: ShellState | None = None) -> Session:
        """Today's session, as seen by this call's sender."""
        session = await self._steps.sessions.current(self.entry.session_id)
        return as_seen_by(self.entry.principal, session, shell)

    async def _judge(self) -> None:
        session = await self._session()
        head_start, self._head_start = self._head_start, None
        judgement = await head_start.finish(session) if head_start else None
        if judgement is None:
            judgement = await self._parts.judge.judge(session, self.entry.as_sent, self.entry.id)
        self.timings = judgement.timings
        if judgement.decision.verdict != "ask":
            await self._carry_out(session, Ruling(judgement))
            return
        diff = await diff_of(judgement, session, self._parts.judge, self._parts.workers.sandboxes)
        self.entry = await self._steps.hold(self.entry, session, judgement, diff)
        self.answerable.set()
        await self._parts.judge.announce(session, judgement)

    async def _confirm(self) -> None:
        self.answerable.set()
        approval_id, asked = self.entry.approval_id, self.entry.judgement
        assert approval_id is not None and asked is not None
        asked_at = self.timings.get(Stage.CONFIRMATION, (time.time_ns(),))[0]
        approval, shell = await self._patiently(lambda: self._steps.approvals.outcome(approval_id))
        self.timings = {**self.timings, Stage.CONFIRMATION: (asked_at, time.time_ns())}
        if approval.answer is None:
            # If it was withdrawn instead, the call has ended already and this step is superseded.
            await self._end(Ending(CallStatus.EXPIRED, results.expired()))
            return
        decision = asked.decision.confirmed(
            approval.answer.verdict, results.answer_reason(approval)
        )
        judgement = asked.model_copy(update={"decision": decision})
        session = await self._session(shell)
        async with self._parts.turn_to_write(session, judgement):
            if decision.verdict == "allow":
                judgement = await self._parts.judge.recheck(session, judgement, self.entry.as_sent)
            decided_by = (
                approval.decided_by if judgement.decision.verdict == decision.verdict else None
            )
            await self._carry_out(session, Ruling(judgement, decided_by))

    async def _carry_out(self, judged_in: Session, ruling: Ruling) -> None:
        judgement = ruling.judgement
        if judgement.decision.verdict != "allow":
            result = results.denied(judgement).with_notes(*judgement.notes)
            await self._end(Ending(CallStatus.DENIED, result, ruling))
            return
        self._ruling = ruling
        await self._parts.until_owner()
        session = await self._steps.sessions.current(judged_in.id)
        if session.mode is not judged_in.mode:
            # The mode changed while hooks ran. Leaving the call where it is judges it afresh.
            self._ruling = None
            return
        attempt = Attempt(
            id=self.entry.attempt_id,
            call=judgement.call,
            shell=judged_in.shell,
            target=judgement.target,
            definition=judgement.definition,
            confine_to_reading=judgement.confine_to_reading,
            env={KEY_VARIABLE: self.entry.key} if self.entry.key else {},
        )
        async with self._parts.workers.engage(session, judgement.call.tool) as worker:
            self.entry = await self._steps.start(self.entry, ruling, worker.runner_id)
            self._ruling = None
            await self._parts.until_owner()
            if self._interrupted_by is not None:
                await self._end_cancelled(f"{self._interrupted_by} stopped it")
                return
            ending = await self._attend(worker, self._send(worker, attempt))
        await self._finish(session, worker, ending)

    async def _collect(self) -> None:
        if not self._dispatched:
            raise Unavailable("The database did not confirm that the call could start.")
        session = await self._steps.sessions.current(self.entry.session_id)
        async with self._parts.workers.rejoin(session, self.entry.runner_id) as sandbox:
            collecting = sandbox.collect(self.entry.attempt_id, self.output.write)
            ending = await self._attend(sandbox, collecting)
        await self._finish(session, sandbox, ending)

    async def _send(self, worker: Worker, attempt: Attempt) -> Outcome:
        self._dispatched = True
        try:
            return await worker.run(attempt, self.output.write)
        except Unavailable:
            self._dispatched = False
            raise

    async def _attend(self, worker: Worker, running: Awaitable[Outcome | None]) -> Ending:
        began = time.perf_counter()
        self._worker = worker
        try:
            with self._parts.watch_network(self.entry.session_id) as refusals:
                outcome = await running
        finally:
            self._worker = None
        if outcome is None:
            cause = "The gateway restarted before the call reached its sandbox."
            return Ending(CallStatus.FAILED, results.failed(cause))
        return Ending(
            CallStatus(outcome.end),
            refusals.annotate(outcome.result),
            shell=outcome.shell,
            run_ms=round((time.perf_counter() - began) * 1000, 3),
            actor=self._interrupted_by if outcome.end == "interrupted" else None,
        )

    async def _finish(self, session: Session, worker: Worker, ending: Ending) -> None:
        judgement, result = self.entry.judgement, ending.result
        assert judgement is not None
        # A hook would start a sandbox again for a call that is being stopped.
        if ending.run_ms is not None and ending.status is not CallStatus.INTERRUPTED:
            session = self._steps.sessions.open.get(session.id, session)
            result = await self._parts.judge.after_call(
                session, judgement, self.entry.id, result, ending.run_ms
            )
        notices = self._parts.workers.sandboxes.take_notices(session.id)
        await self._end(replace(ending, result=result.with_notes(*judgement.notes, *notices)))
        worker.acknowledge(self.entry.attempt_id)

    async def _end_after(self, error: Exception) -> None:
        if not isinstance(error, CallgateError):
            log.error("call.crashed", call_id=self.entry.id, exc_info=error)
            error = Unavailable("The gateway met an internal error; its log has the details.")
        with suppress(Superseded):
            if self._dispatched or isinstance(error, OutcomeUnknown):
                await self._end(Ending(CallStatus.NEEDS_REVIEW, results.unknown(error.detail)))
            elif isinstance(error, NotFound):
                await self._end_cancelled("its session ended")
            else:
                self.failure = error
                await self._end(
                    Ending(CallStatus.FAILED, results.failed(error.detail), self._ruling)
                )
            return
        await self._reload()

    async def _end_cancelled(self, why: str) -> None:
        await self._end(Ending(CallStatus.CANCELLED, results.cancelled(why)))

    async def _end(self, ending: Ending) -> None:
        self.entry = await self._patiently(lambda: self._steps.end(self.entry, ending))

    async def _reload(self) -> None:
        self.entry = await self._patiently(lambda: self._steps.ledger.get(self.entry.id))

    async def _patiently(self, use_database: Callable[[], Awaitable[Value]]) -> Value:
        """A result in hand is not dropped because the database is away or its disk is full."""
        while True:
            try:
                return await use_database()
            except Unavailable:
                if self.failure is not None:
                    self.answerable.set()
                await asyncio.sleep(_DATABASE_RETRY_S)
