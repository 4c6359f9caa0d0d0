"""The path of one call: claim its key, authorize it, wait for approval, run it, land its changes.

A call runs at most once because `running` is committed to the ledger before anything is
dispatched, and a call that is found `running` after a restart is collected, never sent again.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    nullcontext,
    suppress,
)
from dataclasses import dataclass, field
from typing import TypeVar
from weakref import WeakValueDictionary

import structlog

from gateway.calls import results
from gateway.calls.aftermath import Aftermath, AftermathDeps
from gateway.calls.approvals.diffs import diff_of
from gateway.calls.checking import CallCheck
from gateway.calls.executors import Executor, Executors
from gateway.calls.ledger import Superseded
from gateway.calls.output import OutputFeed
from gateway.calls.record import CallRecord
from gateway.calls.transitions import CallEnd, Transitions
from gateway.core.calls import OPEN, CallStatus
from gateway.core.decisions import Authorization, Stage
from gateway.core.errors import CallgateError, NotFound, OutcomeUnknown, Unavailable
from gateway.core.sandbox import KEY_VARIABLE, Attempt, Outcome
from gateway.core.sessions import Session
from gateway.core.tools.builtin import action_of
from gateway.core.tools.spec import Action
from gateway.policy.authorizer import CallAuthorizer, CallContext
from gateway.sandboxes.egress.notices import CallRefusals

Value = TypeVar("Value")
log = structlog.get_logger()
_DATABASE_RETRY_S = 0.5


@dataclass(frozen=True, slots=True)
class PipelineDeps:
    """What all calls share."""

    transitions: Transitions
    authorizer: CallAuthorizer
    executors: Executors
    watch_network: Callable[[str], AbstractContextManager[CallRefusals]]
    # Waits while this replica's lease is in doubt, since another may have taken its sessions.
    until_owner: Callable[[], Awaitable[None]]
    aftermath: AftermathDeps
    _editing: WeakValueDictionary[object, asyncio.Lock] = field(default_factory=WeakValueDictionary)

    def edit_lock(self, session: Session, call: Authorization) -> AbstractAsyncContextManager[None]:
        """Without it, two approved edits of one file could both be rechecked before either ran."""
        if action_of(call.call.tool) is not Action.EDIT:
            return nullcontext()
        file = (session.tenant, session.workspace.identity, call.target)
        return self._editing.setdefault(file, asyncio.Lock())


class CallPipeline:
    def __init__(self, deps: PipelineDeps, record: CallRecord) -> None:
        self.record = record
        self.output = OutputFeed()
        self.timings: Mapping[Stage, tuple[int, int]] = {}
        # Why the call failed, for the sender who is still waiting.
        self.failure: CallgateError | None = None
        # Set once a sender has no reason to wait: the call ended, needs a person, or is stuck.
        self.answerable = asyncio.Event()
        self._deps = deps
        self._transitions = deps.transitions
        self._check = CallCheck(deps.authorizer, deps.transitions.sessions, record)
        # An allow that the ledger does not have yet. It is stored even if the call cannot start.
        self._unstored: Authorization | None = None
        self._executor: Executor | None = None
        self._interrupted_by: str | None = None
        self._dispatched = record.status is CallStatus.RUNNING or record.ran is not None
        self._aftermath = Aftermath(deps.aftermath)

    async def claim(self, session: Session) -> CallRecord | None:
        """Stores a new call. If an earlier call holds its idempotency key, returns that instead."""
        self._check.begin(session)
        stored = None
        try:
            stored = await self._transitions.ledger.claim(self.record)
        finally:
            if stored is not self.record:
                self._check.close()
        return None if stored is self.record else stored

    async def run(self) -> CallRecord:
        """Cancelling this leaves the ledger as it is, for the next gateway to continue from."""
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
            self.close()

    def close(self) -> None:
        self._check.close()
        self.output.close()
        self.answerable.set()

    async def cancel(self, actor: str | None) -> None:
        """As `interrupt`, and changes that need approval are discarded."""
        self._aftermath.stop.set()
        await self.interrupt(actor)

    async def interrupt(self, actor: str | None) -> None:
        """Stops the call if it is running, and keeps it from starting if it is about to."""
        self._interrupted_by = actor or "the gateway"
        if self._executor is not None:
            # If its sandbox is gone, the call is ending for that reason already.
            with suppress(Unavailable):
                await self._executor.interrupt(self.record.attempt_id)

    async def _advance(self) -> None:
        """Takes the call on from its status in the ledger, which is all that a restart leaves."""
        await self._deps.until_owner()
        match self.record.status:
            case CallStatus.QUEUED:
                await self._decide()
            case CallStatus.PENDING_APPROVAL if self.record.ran:
                self.answerable.set()
                self.record = await self._aftermath.resume(self.record)
            case CallStatus.PENDING_APPROVAL:
                await self._await_approval()
            case _:
                await self._collect()

    # 1. The permission check.

    async def _decide(self) -> None:
        context, authorization = await self._check.authorize()
        self.timings = authorization.timings
        match authorization.decision.verdict:
            case "allow":
                await self._execute(context, authorization)
            case "ask":
                await self._request_approval(context, authorization)
            case _:
                await self._deny(authorization)

    # 2. A person's approval, if the check asked for it.

    async def _request_approval(self, context: CallContext, asking: Authorization) -> None:
        session, deps = context.session, self._deps
        diff = await diff_of(asking, session, deps.authorizer, deps.executors.sandboxes)
        self.record = await self._transitions.hold(self.record, session, asking, diff)
        self.answerable.set()
        message = f"{asking.call.tool} needs your approval: {asking.decision.reason}"
        await context.hooks.notify(session, message)

    async def _await_approval(self) -> None:
        self.answerable.set()
        approval_id, asked = self.record.approval_id, self.record.authorization
        assert approval_id is not None and asked is not None
        asked_at = self.timings.get(Stage.CONFIRMATION, (time.time_ns(),))[0]
        approvals = self._transitions.approvals
        approval, shell = await self._retrying(lambda: approvals.outcome(approval_id))
        self.timings = {**self.timings, Stage.CONFIRMATION: (asked_at, time.time_ns())}
        if approval.answer is None:
            # If it was withdrawn instead, the call has ended already and this raises Superseded.
            await self._end(CallEnd(CallStatus.EXPIRED, results.expired()))
            return
        verdict = approval.answer.verdict
        decision = asked.decision.confirmed(verdict, results.answer_reason(approval))
        answered = asked.model_copy(
            update={"decision": decision, "decided_by": approval.decided_by}
        )
        # It runs in the directory, and with the variables, that the approver was shown.
        session = await self._check.session(shell)
        if verdict != "allow":
            await self._deny(answered)
            return
        async with self._deps.edit_lock(session, answered):
            context, rechecked = await self._check.recheck(session, answered)
            if rechecked.decision.verdict == "allow":
                await self._execute(context, rechecked)
            else:
                await self._deny(rechecked.model_copy(update={"decided_by": None}))

    # 3. Running it.

    async def _execute(self, context: CallContext, allowed: Authorization) -> None:
        self._unstored = allowed
        await self._deps.until_owner()
        session = await self._transitions.sessions.current(self.record.session_id)
        async with self._deps.executors.for_tool(session, allowed.call.tool) as executor:
            if not await self._check.still_holds(context):
                self._unstored = None
                return  # Its status is unchanged, so `run` authorizes it again.
            await self._aftermath.admit(executor.copy, allowed)
            self.record = await self._transitions.start(self.record, allowed, executor.runner_id)
            self._unstored = None
            await self._deps.until_owner()
            if self._interrupted_by is not None:
                await self._end_cancelled(f"{self._interrupted_by} stopped it")
                return
            attempt = _attempt(self.record, context, allowed)
            with self._aftermath.running(executor.copy, self.record, collected=False):
                end = await self._watch(executor, self._send(executor, attempt))
                await self._aftermath.take(self.record, executor.copy, end)
        await self._finish(executor)

    async def _send(self, executor: Executor, attempt: Attempt) -> Outcome:
        self._dispatched = True
        try:
            return await executor.run(attempt, self.output.write)
        except Unavailable:
            self._dispatched = False
            raise

    async def _collect(self) -> None:
        """Waits for a call that an earlier gateway dispatched."""
        if not self._dispatched:
            raise Unavailable("The database did not confirm that the call could start.")
        session = await self._transitions.sessions.current(self.record.session_id)
        async with self._deps.executors.rejoin(session, self.record.runner_id) as sandbox:
            with self._aftermath.running(sandbox.copy, self.record, collected=True):
                collecting = sandbox.collect(self.record.attempt_id, self.output.write)
                end = await self._watch(sandbox, collecting)
                # Changes in the copy are not those of a call that never reached it.
                copy = None if end.status is CallStatus.FAILED else sandbox.copy
                await self._aftermath.take(self.record, copy, end)
        await self._finish(sandbox)

    async def _watch(self, executor: Executor, running: Awaitable[Outcome | None]) -> CallEnd:
        """Times the run, lets it be interrupted, and adds the proxy's refusals to its result."""
        began = time.perf_counter()
        self._executor = executor
        try:
            with self._deps.watch_network(self.record.session_id) as refusals:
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

    # 4. Ending it.

    async def _finish(self, executor: Executor) -> None:
        self.record = await self._aftermath.finish()
        executor.acknowledge(self.record.attempt_id)

    async def _deny(self, denial: Authorization) -> None:
        result = results.denied(denial).with_notes(*denial.notes)
        await self._end(CallEnd(CallStatus.DENIED, result, denial))

    async def _end_after(self, error: Exception) -> None:
        if not isinstance(error, CallgateError):
            log.error("call.crashed", call_id=self.record.id, exc_info=error)
            error = Unavailable("The gateway met an internal error; its log has the details.")
        with suppress(Superseded):
            if self._dispatched or isinstance(error, OutcomeUnknown):
                await self._end_unknown(error.detail)
            elif isinstance(error, NotFound):
                await self._end_cancelled("its session ended")
            else:
                self.failure = error
                result = results.failed(error.detail)
                await self._end(CallEnd(CallStatus.FAILED, result, self._unstored))
            return
        await self._reload()

    async def _end_unknown(self, cause: str) -> None:
        """Whatever the call changed before it was lost is judged all the same."""
        end = CallEnd(CallStatus.NEEDS_REVIEW, results.unknown(cause))
        if self.record.status is CallStatus.RUNNING:
            try:
                await self._aftermath.begin(self.record, end)
                self.record = await self._aftermath.finish()
                return
            except Superseded:
                raise
            except Exception:
                log.exception("call.crashed", call_id=self.record.id)
        await self._end(end)

    async def _end_cancelled(self, why: str) -> None:
        await self._end(CallEnd(CallStatus.CANCELLED, results.cancelled(why)))

    async def _end(self, end: CallEnd) -> None:
        self.record = await self._retrying(lambda: self._transitions.end(self.record, end))

    # What every stage uses.

    async def _reload(self) -> None:
        self.record = await self._retrying(lambda: self._transitions.ledger.get(self.record.id))

    async def _retrying(self, use_database: Callable[[], Awaitable[Value]]) -> Value:
        """Retries for ever, so that a database outage or a full disk loses no result."""
        while True:
            try:
                return await use_database()
            except Unavailable:
                if self.failure is not None:
                    self.answerable.set()
                await asyncio.sleep(_DATABASE_RETRY_S)


def _attempt(record: CallRecord, context: CallContext, allowed: Authorization) -> Attempt:
    """Exactly what was authorized."""
    return Attempt(
        id=record.attempt_id,
        call=allowed.call,
        shell=context.session.shell,
        target=allowed.target,
        definition=allowed.definition,
        confine_to_reading=allowed.confine_to_reading,
        env={KEY_VARIABLE: record.key} if record.key else {},
    )
