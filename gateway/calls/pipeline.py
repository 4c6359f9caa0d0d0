"""The path of one call: claim its key, authorize it, try it or ask, run it, land its changes.

A call runs at most once because `running` is committed to the ledger before anything is
dispatched, and a call that is found `running` after a restart is collected, never sent again.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import TypeVar

import structlog

from gateway.calls import results, trials
from gateway.calls.aftermath import Aftermath
from gateway.calls.approvals.diffs import diff_of
from gateway.calls.checking import CallCheck
from gateway.calls.dispatch import Dispatch
from gateway.calls.executors import Executor
from gateway.calls.ledger import Superseded
from gateway.calls.pipeline_deps import PipelineDeps
from gateway.calls.record import CallRecord
from gateway.calls.starting import Overtaken, Starting
from gateway.calls.transitions import CallEnd
from gateway.core.calls import OPEN, CallStatus
from gateway.core.decisions import Authorization, Stage
from gateway.core.errors import CallgateError, NotFound, OutcomeUnknown, Unavailable
from gateway.core.sandbox import Sandbox
from gateway.core.sessions import Session
from gateway.core.trials import NeedsFullRun
from gateway.policy.authorizer import CallContext

Value = TypeVar("Value")
log = structlog.get_logger()
_DATABASE_RETRY_S = 0.5


class CallPipeline:
    def __init__(self, deps: PipelineDeps, record: CallRecord) -> None:
        self.record = record
        self._dispatch = Dispatch(deps.watch_network, sent=record.has_started)
        self.output = self._dispatch.output
        self.timings: Mapping[Stage, tuple[int, int]] = {}
        # Why the call failed, for the sender who is still waiting.
        self.failure: CallgateError | None = None
        # Set once a sender has no reason to wait: the call ended, needs a person, or is stuck.
        self.answerable = asyncio.Event()
        self._deps = deps
        self._transitions = deps.transitions
        self._check = CallCheck(deps.authorizer, deps.transitions.sessions, record)
        self._starting = Starting(deps.authorizer, deps.transitions.histories)
        # An allow that the ledger does not have yet. It is stored even if the call cannot start.
        self._unstored: Authorization | None = None
        self._aftermath = Aftermath(deps.aftermath)

    async def claim(self, session: Session) -> CallRecord | None:
        """Stores a new call. If an earlier call holds its idempotency key, returns that instead."""
        self._check.begin(session)
        is_new = False
        try:
            stored = await self._transitions.ledger.claim(self.record)
            is_new = stored.id == self.record.id
        finally:
            if not is_new:
                self._check.close()
        if not is_new:
            return stored
        self.record = stored
        return None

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
        await self._dispatch.interrupt(actor)

    async def _advance(self) -> None:
        """Takes the call on from its status in the ledger, which is all that a restart leaves."""
        await self._deps.until_owner()
        try:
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
        except Overtaken as overtaken:
            self._unstored = None
            if overtaken.denial is None:
                self._check.go_round_again()
            else:
                await self._deny(overtaken.denial)

    # 1. The permission check.

    async def _decide(self) -> None:
        context, authorization = await self._check.authorize()
        self.timings = authorization.timings
        match authorization.decision.verdict:
            case "allow":
                await self._execute(context, authorization)
            case "ask" if authorization.trial:
                await self._try(context, authorization)
            case "ask":
                await self._request_approval(context, authorization)
            case _:
                await self._deny(authorization)

    # 2. A trial, if the check asks only because nothing allows the command.

    async def _try(self, context: CallContext, asking: Authorization) -> None:
        self._unstored = asking
        await self._deps.until_owner()
        session = await self._transitions.sessions.current(self.record.session_id)
        sandboxes = self._deps.executors.sandboxes
        try:
            # Another call would see the trial's files, or take them for its own.
            async with sandboxes.use(session, exclusively=True) as sandbox:
                # Only a sandbox that has started can tell what its kernel supports.
                unable = await sandboxes.why_no_trials(session)
                if not await self._check.still_holds(context) or unable:
                    self._unstored = None
                    return
                await self._run_trial(sandbox, context, asking)
        except NeedsFullRun as stopped:
            await self._ask_instead(context, asking, stopped.detail)
        except OutcomeUnknown:
            await self._ask_instead(context, asking, trials.SANDBOX_LOST)
        else:
            await self._finish(sandbox)

    async def _run_trial(
        self, sandbox: Sandbox, context: CallContext, asking: Authorization
    ) -> None:
        assert asking.trial is not None
        place = await sandbox.place_for_trial(alone=asking.trial.alone)
        copy, changes = sandbox.copy, self._deps.aftermath.changes
        assert copy is not None
        if not await changes.background.land_earlier(context.session, copy):
            raise NeedsFullRun(trials.EARLIER_CHANGES)
        asking = await self._starting.labelled(context, asking)
        await self._aftermath.admit(copy, asking)
        async with copy.trying(beside_jobs=place == "beside_jobs") as wrote_only:
            if not await self._start(context, asking, sandbox):
                raise NeedsFullRun(trials.INTERRUPTED)
            with self._aftermath.running(copy, self.record, collected=False):
                ran = await self._dispatch.run(sandbox, self.record, context.session.shell, place)
                assert ran.outcome is not None
                wrote_only(ran.outcome.written)
                if why := trials.why_stopped(ran.outcome, ran.hosts):
                    sandbox.acknowledge(self.record.attempt_id)
                    raise NeedsFullRun(why)
                await self._aftermath.take_trial(self.record, copy, trials.with_advice(ran.end))

    async def _ask_instead(self, context: CallContext, tried: Authorization, why: str) -> None:
        """Nothing of the trial is left, so it is as if the call had never been sent."""
        self._unstored, self._dispatch.sent = None, False
        if self._dispatch.interrupted_by is None:
            asking = await self._deps.authorizer.without_trial(context, tried, why)
            await self._request_approval(context, asking)
        # Until that commit it was running, and a cancel could only interrupt it.
        if actor := self._dispatch.interrupted_by:
            dropped = results.trial_dropped(expired=False)
            await self._end(CallEnd(CallStatus.CANCELLED, dropped, actor=actor))

    # 3. A person's approval, if the check asked for it.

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

    # 4. Running it.

    async def _execute(self, context: CallContext, allowed: Authorization) -> None:
        self._unstored = allowed
        await self._deps.until_owner()
        session = await self._transitions.sessions.current(self.record.session_id)
        async with self._deps.executors.for_tool(session, allowed.call.tool) as executor:
            if not await self._check.still_holds(context):
                self._unstored = None
                return  # Its status is unchanged, so `run` authorizes it again.
            allowed = await self._starting.labelled(context, allowed)
            await self._aftermath.admit(executor.copy, allowed)
            if not await self._start(context, allowed, executor):
                await self._end_cancelled(f"{self._dispatch.interrupted_by} stopped it")
                return
            with self._aftermath.running(executor.copy, self.record, collected=False):
                ran = await self._dispatch.run(executor, self.record, context.session.shell)
                await self._aftermath.take(self.record, executor.copy, ran.end)
        await self._finish(executor)

    async def _start(self, context: CallContext, going: Authorization, executor: Executor) -> bool:
        """Commits `running`. False if the call has been interrupted meanwhile."""
        async with self._starting.in_turn(context, going) as current:
            self.record = await self._transitions.start(self.record, current, executor.runner_id)
        self._unstored = None
        await self._deps.until_owner()
        return self._dispatch.interrupted_by is None

    async def _collect(self) -> None:
        """Waits for a call that an earlier gateway dispatched."""
        if not self._dispatch.sent:
            raise Unavailable("The database did not confirm that the call could start.")
        record = self.record
        session = await self._transitions.sessions.current(record.session_id)
        if record.is_trial and not await self._aftermath.landed_before_restart(record):
            context = await self._check.context(await self._check.session())
            await self._ask_instead(context, record.judged, trials.RESTARTED)
            return
        async with self._deps.executors.rejoin(session, record.runner_id) as sandbox:
            with self._aftermath.running(sandbox.copy, record, collected=True):
                end = (await self._dispatch.collect(sandbox, record, session.shell)).end
                if record.is_trial:
                    await self._aftermath.recall_trial(record, end)
                else:
                    # Changes in the copy are not those of a call that never reached it.
                    copy = None if end.status is CallStatus.FAILED else sandbox.copy
                    await self._aftermath.take(record, copy, end)
        await self._finish(sandbox)

    # 5. Ending it.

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
            if self._dispatch.sent or isinstance(error, OutcomeUnknown):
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
