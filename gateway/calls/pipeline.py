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
from gateway.calls.early_authorization import EarlyAuthorization, as_seen_by
from gateway.calls.executors import Executor, Executors
from gateway.calls.ledger import Superseded
from gateway.calls.output import OutputFeed
from gateway.calls.record import CallRecord
from gateway.calls.transitions import CallEnd, Ruling, Transitions
from gateway.core.authorizer import Authorizer
from gateway.core.calls import OPEN, CallStatus
from gateway.core.decisions import Authorization, Stage
from gateway.core.errors import CallgateError, NotFound, OutcomeUnknown, Unavailable
from gateway.core.sandbox import KEY_VARIABLE, Attempt, Outcome
from gateway.core.sessions import Session, ShellState
from gateway.core.tools.builtin import action_of
from gateway.core.tools.call import ToolResult
from gateway.core.tools.spec import Action

Value = TypeVar("Value")
log = structlog.get_logger()
_DATABASE_RETRY_S = 0.5


class Refusals(Protocol):
    def annotate(self, result: ToolResult) -> ToolResult: ...


@dataclass(frozen=True, slots=True)
class PipelineDeps:
    """What every call works with."""

    transitions: Transitions
    authorizer: Authorizer
    executors: Executors
    watch_network: Callable[[str], AbstractContextManager[Refusals]]
    # Waits while another replica may have taken this one's sessions.
    until_owner: Callable[[], Awaitable[None]]
    _writing: WeakValueDictionary[object, asyncio.Lock] = field(default_factory=WeakValueDictionary)

    def turn_to_write(
        self, session: Session, call: Authorization
    ) -> AbstractAsyncContextManager[None]:
        """Or two approvals for one file could both be checked before either is written."""
        if call.target is None or action_of(call.call.tool) is not Action.EDIT:
            return nullcontext()
        file = (session.tenant, session.workspace.identity, call.target)
        return self._writing.setdefault(file, asyncio.Lock())


class CallPipeline:
    def __init__(
        self,
        parts: PipelineDeps,
        record: CallRecord,
        early_authorization: EarlyAuthorization | None = None,
    ) -> None:
        self.record = record
        self.output = OutputFeed()
        self.timings: Mapping[Stage, tuple[int, int]] = {}
        # Why the call failed, for the sender who is still waiting.
        self.failure: CallgateError | None = None
        # Set once a sender has no reason to wait: the call ended, needs a person, or is stuck.
        self.answerable = asyncio.Event()
        self._parts = parts
        self._transitions = parts.transitions
        self._early_authorization = early_authorization
        self._ruling: Ruling | None = None
        self._executor: Executor | None = None
        self._interrupted_by: str | None = None
        self._dispatched = record.status is CallStatus.RUNNING

    async def run(self) -> CallRecord:
        """Cancelling this leaves the ledger as it is, for the next gateway to carry on from."""
        try:
            while self.record.status in OPEN:
                try:
                    await self._advance()
                except Superseded:
                    await self._reload()
                except Exception as error:
                    await self._end_after(error)
            return self.record
        finally:
            if self._early_authorization:
                self._early_authorization.drop()
            self.output.close()
            self.answerable.set()

    async def interrupt(self, actor: str | None) -> None:
        """Stops the call if it is running, and keeps it from starting if it is about to."""
        self._interrupted_by = actor or "the gateway"
        if self._executor is not None:
            # If its sandbox is gone, the call ends by that road instead.
            with suppress(Unavailable):
                await self._executor.interrupt(self.record.attempt_id)

    async def _advance(self) -> None:
        await self._parts.until_owner()
        match self.record.status:
            case CallStatus.QUEUED:
                await self._authorize()
            case CallStatus.PENDING_APPROVAL:
                await self._confirm()
            case _:
                await self._collect()

    async def _session(self, shell: ShellState | None = None) -> Session:
        """Today's session, as seen by this call's sender."""
        session = await self._transitions.sessions.current(self.record.session_id)
        return as_seen_by(self.record.principal, session, shell)

    async def _authorize(self) -> None:
        session = await self._session()
        early_authorization, self._early_authorization = self._early_authorization, None
        authorization = await early_authorization.finish(session) if early_authorization else None
        if authorization is None:
            authorization = await self._parts.authorizer.authorize(
                session, self.record.as_sent, self.record.id
            )
        self.timings = authorization.timings
        if authorization.decision.verdict != "ask":
            await self._carry_out(session, Ruling(authorization))
            return
        diff = await diff_of(
            authorization, session, self._parts.authorizer, self._parts.executors.sandboxes
        )
        self.record = await self._transitions.hold(self.record, session, authorization, diff)
        self.answerable.set()
        await self._parts.authorizer.announce(session, authorization)

    async def _confirm(self) -> None:
        self.answerable.set()
        approval_id, asked = self.record.approval_id, self.record.authorization
        assert approval_id is not None and asked is not None
        asked_at = self.timings.get(Stage.CONFIRMATION, (time.time_ns(),))[0]
        approval, shell = await self._patiently(
            lambda: self._transitions.approvals.outcome(approval_id)
        )
        self.timings = {**self.timings, Stage.CONFIRMATION: (asked_at, time.time_ns())}
        if approval.answer is None:
            # If it was withdrawn instead, the call has ended already and this step is superseded.
            await self._end(CallEnd(CallStatus.EXPIRED, results.expired()))
            return
        decision = asked.decision.confirmed(
            approval.answer.verdict, results.answer_reason(approval)
        )
        authorization = asked.model_copy(update={"decision": decision})
        session = await self._session(shell)
        async with self._parts.turn_to_write(session, authorization):
            if decision.verdict == "allow":
                authorization = await self._parts.authorizer.recheck(
                    session, authorization, self.record.as_sent
                )
            decided_by = (
                approval.decided_by if authorization.decision.verdict == decision.verdict else None
            )
            await self._carry_out(session, Ruling(authorization, decided_by))

    async def _carry_out(self, judged_in: Session, ruling: Ruling) -> None:
        authorization = ruling.authorization
        if authorization.decision.verdict != "allow":
            result = results.denied(authorization).with_notes(*authorization.notes)
            await self._end(CallEnd(CallStatus.DENIED, result, ruling))
            return
        self._ruling = ruling
        await self._parts.until_owner()
        session = await self._transitions.sessions.current(judged_in.id)
        if session.mode is not judged_in.mode:
            # The mode changed while hooks ran. Leaving the call where it is judges it afresh.
            self._ruling = None
            return
        attempt = Attempt(
            id=self.record.attempt_id,
            call=authorization.call,
            shell=judged_in.shell,
            target=authorization.target,
            definition=authorization.definition,
            confine_to_reading=authorization.confine_to_reading,
            env={KEY_VARIABLE: self.record.key} if self.record.key else {},
        )
        async with self._parts.executors.for_tool(session, authorization.call.tool) as executor:
            self.record = await self._transitions.start(self.record, ruling, executor.runner_id)
            self._ruling = None
            await self._parts.until_owner()
            if self._interrupted_by is not None:
                await self._end_cancelled(f"{self._interrupted_by} stopped it")
                return
            end = await self._attend(executor, self._send(executor, attempt))
        await self._finish(session, executor, end)

    async def _collect(self) -> None:
        if not self._dispatched:
            raise Unavailable("The database did not confirm that the call could start.")
        session = await self._transitions.sessions.current(self.record.session_id)
        async with self._parts.executors.rejoin(session, self.record.runner_id) as sandbox:
            collecting = sandbox.collect(self.record.attempt_id, self.output.write)
            end = await self._attend(sandbox, collecting)
        await self._finish(session, sandbox, end)

    async def _send(self, executor: Executor, attempt: Attempt) -> Outcome:
        self._dispatched = True
        try:
            return await executor.run(attempt, self.output.write)
        except Unavailable:
            self._dispatched = False
            raise

    async def _attend(self, executor: Executor, running: Awaitable[Outcome | None]) -> CallEnd:
        began = time.perf_counter()
        self._executor = executor
        try:
            with self._parts.watch_network(self.record.session_id) as refusals:
                outcome = await running
        finally:
            self._executor = None
        if outcome is None:
            cause = "The gateway restarted before the call reached its sandbox."
            return CallEnd(CallStatus.FAILED, results.failed(cause))
        return CallEnd(
            CallStatus(outcome.end),
            refusals.annotate(outcome.result),
            shell=outcome.shell,
            run_ms=round((time.perf_counter() - began) * 1000, 3),
            actor=self._interrupted_by if outcome.end == "interrupted" else None,
        )

    async def _finish(self, session: Session, executor: Executor, end: CallEnd) -> None:
        authorization, result = self.record.authorization, end.result
        assert authorization is not None
        # A hook would start a sandbox again for a call that is being stopped.
        if end.run_ms is not None and end.status is not CallStatus.INTERRUPTED:
            session = self._transitions.sessions.open.get(session.id, session)
            result = await self._parts.authorizer.after_call(
                session, authorization, self.record.id, result, end.run_ms
            )
        notices = self._parts.executors.sandboxes.take_notices(session.id)
        await self._end(replace(end, result=result.with_notes(*authorization.notes, *notices)))
        executor.acknowledge(self.record.attempt_id)

    async def _end_after(self, error: Exception) -> None:
        if not isinstance(error, CallgateError):
            log.error("call.crashed", call_id=self.record.id, exc_info=error)
            error = Unavailable("The gateway met an internal error; its log has the details.")
        with suppress(Superseded):
            if self._dispatched or isinstance(error, OutcomeUnknown):
                await self._end(CallEnd(CallStatus.NEEDS_REVIEW, results.unknown(error.detail)))
            elif isinstance(error, NotFound):
                await self._end_cancelled("its session ended")
            else:
                self.failure = error
                await self._end(
                    CallEnd(CallStatus.FAILED, results.failed(error.detail), self._ruling)
                )
            return
        await self._reload()

    async def _end_cancelled(self, why: str) -> None:
        await self._end(CallEnd(CallStatus.CANCELLED, results.cancelled(why)))

    async def _end(self, end: CallEnd) -> None:
        self.record = await self._patiently(lambda: self._transitions.end(self.record, end))

    async def _reload(self) -> None:
        self.record = await self._patiently(lambda: self._transitions.ledger.get(self.record.id))

    async def _patiently(self, use_database: Callable[[], Awaitable[Value]]) -> Value:
        """A result in hand is not dropped because the database is away or its disk is full."""
        while True:
            try:
                return await use_database()
            except Unavailable:
                if self.failure is not None:
                    self.answerable.set()
                await asyncio.sleep(_DATABASE_RETRY_S)
