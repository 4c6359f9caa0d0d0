"""From a call's run to its last commit: its changes land, its hooks run, and its result is stored.

A call that has run in full never ends with a status that frees its idempotency key. A trial's
result and shell state are withheld until it is allowed.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

import structlog
from sqlalchemy import select

from gateway.calls import trials
from gateway.calls.changes import wording
from gateway.calls.changes.asking import CANCELLED
from gateway.calls.changes.claim import Claim, Landing
from gateway.calls.changes.git_hint import found_no_repository, hints_for
from gateway.calls.changes.journal import Entry, Settled
from gateway.calls.changes.notes import latest, mark_told
from gateway.calls.changes.record import Origin
from gateway.calls.changes.service import Changes
from gateway.calls.changes.tasks import retrying
from gateway.calls.label_hints import git_lacked_a_version, half_a_checkout, label_hints
from gateway.calls.record import CallRecord, Ran, may_write
from gateway.calls.transitions import CallEnd, Transitions
from gateway.core.api_models import ApprovalStatus
from gateway.core.calls import CallStatus
from gateway.core.copies import Approved, Copy
from gateway.core.decisions import Authorization
from gateway.core.effects import Effects
from gateway.core.errors import CallgateError, Unavailable
from gateway.core.sandbox import Sandboxes
from gateway.core.sessions import Session
from gateway.core.trials import NeedsFullRun
from gateway.policy.authorizer import CallAuthorizer
from gateway.policy.change_authorizer import approved_by
from gateway.policy.hooks.definitions import Event
from gateway.store.tables import change_sets
from gateway.store.transaction import Transaction

log = structlog.get_logger()
# The moment for `Copy.take` that stands for a call which an earlier gateway started.
_BEFORE_RESTART = 0


@dataclass(frozen=True, slots=True)
class AftermathDeps:
    transitions: Transitions
    authorizer: CallAuthorizer
    sandboxes: Sandboxes
    changes: Changes


class Aftermath:
    """One call's. Its methods raise Superseded if the call's row has moved on."""

    _record: CallRecord
    _end: CallEnd

    def __init__(self, deps: AftermathDeps) -> None:
        # Set when the call is cancelled: its changes no longer wait for anything.
        self.stop = asyncio.Event()
        self._deps = deps
        self._since = _BEFORE_RESTART
        self._untaken = True
        self._hooks_due = True
        self._held = False
        # It is a trial that has not been allowed or refused.
        self._on_trial = False
        # An applied set's outcome, which shares the call's next commit.
        self._outcome: Entry | None = None
        # The notes that are in the result, by the id of their set.
        self._told: dict[str, str] = {}

    async def admit(self, copy: Copy | None, allowed: Authorization) -> None:
        if copy is not None:
            await copy.admit(approved_by(allowed).reads, allowed.decision.requirement)

    @contextmanager
    def running(self, copy: Copy | None, record: CallRecord, *, collected: bool) -> Iterator[None]:
        if copy is None:
            yield
            return
        with copy.running(writes=may_write(record.judged), resumed=collected) as since:
            self._since = _BEFORE_RESTART if collected else since
            yield

    async def take(self, record: CallRecord, copy: Copy | None, end: CallEnd) -> None:
        """Lands the changes through the sandbox that ran the call, if that is still there."""
        await self.begin(record, end)
        if copy is not None:
            self._tell(label_hints(copy, end.result), failed=False)
        if copy is None or not self._untaken:
            self._untaken = False
            return
        files = record.judged.files
        try:
            if copy.changed:
                await self._land(copy, self._since, files)
            self._untaken = False
        except CallgateError as error:
            log.warning("changes.not_taken", call_id=record.id, reason=error.detail)
        for path in () if end.result.is_error else files:
            copy.edited(path)

    async def take_trial(self, record: CallRecord, copy: Copy, end: CallEnd) -> None:
        """Lands, holds or refuses a trial's changes. Raises NeedsFullRun."""
        await self.begin(record, end)
        self._tell(label_hints(copy, end.result), failed=False)
        self._on_trial, tried = True, record.judged
        try:
            landing = await self._land(copy, self._since, ()) if copy.changed else Landing()
        except Unavailable as error:
            raise NeedsFullRun(trials.not_taken(error.detail)) from error
        if landing.left is not None:
            raise NeedsFullRun(trials.not_taken(landing.left))
        if self._held:
            return
        if not landing.failed:
            grant_ids = landing.decision.grant_ids if landing.decision else ()
            changed = landing.settled is not None
            self._decided(trials.allowed(self._end, tried, changed=changed, grant_ids=grant_ids))
        elif self.stop.is_set():
            self._decided(trials.unanswered(end, CallStatus.CANCELLED))
        else:
            why = landing.refusal or (landing.settled and landing.settled.why) or ""
            by_policy = bool(landing.decision and landing.decision.policy_revision)
            self._decided(trials.refused(end, tried, why, by_policy=by_policy))

    async def recall_trial(self, record: CallRecord, end: CallEnd) -> None:
        """For a trial whose changes an earlier gateway landed."""
        await self.begin(record, end)
        self._decided(trials.allowed(self._end, record.judged, changed=True))

    async def landed_before_restart(self, record: CallRecord) -> bool:
        await self._deps.changes.until_recovered(record.id)
        stored = await retrying(lambda: self._deps.transitions.ledger.get(record.id))
        return stored.effects is not None and stored.effects.state != "discarded"

    async def begin(self, record: CallRecord, end: CallEnd) -> None:
        """Without `take`, `finish` takes the changes through a new sandbox."""
        self._record, self._end = record, end
        self._held = self._on_trial = False
        writes = may_write(record.judged)
        self._untaken = writes and not record.is_trial
        # For an interrupted call, a hook would restart the very sandbox that is being stopped.
        self._hooks_due = end.run_ms is not None and end.status is not CallStatus.INTERRUPTED
        if writes and self._since == _BEFORE_RESTART:
            await self._recall()

    async def resume(self, record: CallRecord) -> CallRecord:
        """For a call whose changes wait for a person."""
        ran, changes = record.ran, self._deps.changes
        assert ran is not None and record.result is not None
        self._record, self._held, self._untaken = record, False, False
        tried = record.judged
        allowed = tried.model_copy(update={"decision": ran.decision}) if ran.decision else None
        self._end = CallEnd(ran.status, record.result, allowed, ran.shell, ran.run_ms, ran.actor)
        self._hooks_due, settled = ran.hooks_due, None
        await self._recall()
        own = change_sets.c.call_id == record.id, change_sets.c.approval_id == record.approval_id
        waiting = change_sets.c.state == "pending"
        for each in await retrying(lambda: changes.journal.ledger.find(*own, waiting)):
            settled = await changes.lander.asking.answered(each, self.stop)
            self._note(Landing(settled=settled))
            self._outcome = settled.entry
        if record.is_trial and not allowed:
            self._decided(await self._as_answered(settled))
        return await self.finish()

    async def _as_answered(self, settled: Settled | None) -> CallEnd:
        """`settled` is None if an earlier gateway acted on the answer."""
        record, approvals = self._record, self._deps.transitions.approvals
        approval_id, tried = record.approval_id, record.judged
        assert approval_id is not None and record.effects is not None
        approval, _ = await retrying(lambda: approvals.outcome(approval_id))
        state = settled.record.state if settled else record.effects.state
        if approval.status is not ApprovalStatus.APPROVED or state != "discarded":
            return trials.answered(self._end, tried, approval)
        why = (settled and settled.why) or "its files changed while it waited"
        return trials.refused(self._end, tried, why, by_policy=bool(settled and not settled.error))

    def _decided(self, end: CallEnd) -> None:
        self._end, self._on_trial = end, False
        self._hooks_due &= trials.is_allowed(end)

    async def finish(self) -> CallRecord:
        """The call has ended when this returns, unless its changes wait for a person."""
        if self._untaken:
            await self._take_anew(self._since, self._record.judged.files)
            self._untaken = False
        if self._end.result.truncated and trials.is_allowed(self._end) and not self._held:
            await self._release_output()
        if self._hooks_due and not self._held:
            await self._run_hooks()
        if self._held:
            return self._record
        record, deps = self._record, self._deps
        untold = deps.changes.journal.notes.take(record.session_id)
        self._told.update(untold)
        notices = [*deps.sandboxes.take_notices(record.session_id)]
        if found_no_repository(self._end.result):
            notices += await hints_for((await self._session()).workspace)
        result = self._end.result.with_notes(
            *record.judged.notes, *notices, *latest(untold.values())
        )
        end = replace(self._end, result=result)
        return await retrying(lambda: deps.transitions.end(record, end, self._along))

    async def _release_output(self) -> None:
        sandboxes, record = self._deps.sandboxes, self._record
        if sandboxes.is_running(record.session_id):
            with suppress(CallgateError):
                async with sandboxes.use(await self._session()) as sandbox:
                    sandbox.release_output(record.attempt_id)

    def _along(self, transaction: Transaction) -> Effects | None:
        effects = self._outcome(transaction) if self._outcome else self._record.effects
        mark_told(transaction, self._told)
        return effects

    async def _commit_outcome(self) -> None:
        if self._outcome is not None:
            effects = await self._deps.changes.journal.commit(self._outcome)
            self._record, self._outcome = replace(self._record, effects=effects), None

    async def _run_hooks(self) -> None:
        """Runs the hooks that are in force now, and lands what those in the sandbox changed."""
        self._hooks_due = False
        record, end, allowed = self._record, self._end, self._record.judged
        session = await self._session()
        try:
            hooks = await self._deps.authorizer.hooks_of(session)
        except Exception:
            log.exception("hook.not_selected", session_id=session.id)
            return
        event: Event = "PostToolUseFailure" if end.result.is_error else "PostToolUse"
        if not hooks.wants(event, allowed.call.tool):
            return
        await self._commit_outcome()
        # The call's relative paths start where it was judged, and the shell may have moved since.
        if folder := allowed.evidence.get("cwd"):
            session = replace(session, shell=session.shell.model_copy(update={"cwd": folder}))

        async def run() -> None:
            assert end.run_ms is not None
            result = await hooks.after_call(
                session, allowed.call, record.id, end.result, end.run_ms
            )
            self._end = replace(end, result=result)

        if not any(hook.in_sandbox and hook.event == event for hook in hooks.all):
            await run()
        else:
            await self._take_anew(None, (), first=run)

    async def _take_anew(
        self,
        since: int | None,
        only: Sequence[str],
        first: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        """If the session has ended, its last changes are taken as it closes."""
        session = self._deps.transitions.sessions.open.get(self._record.session_id)
        try:
            if session is not None:
                async with self._deps.sandboxes.use(session) as sandbox:
                    if (copy := sandbox.copy) is not None:
                        with copy.running(writes=True, resumed=since == _BEFORE_RESTART) as began:
                            if first is not None:
                                step, first = first, None
                                await step()
                            if copy.changed:
                                await self._land(copy, began if since is None else since, only)
        except CallgateError as error:
            if first is None:
                self._note(Landing(left=error.detail))
        if first is not None:
            await first()

    async def _land(self, copy: Copy, since: int, only: Sequence[str]) -> Landing:
        record, changes, allowed = self._record, self._deps.changes, self._record.judged
        await self._commit_outcome()
        session, on_trial = await self._session(), self._on_trial
        is_command = allowed.call.tool == "Bash"
        git_failed = copy.labelled_in_git and git_lacked_a_version(self._end.result)
        claim = Claim(
            Origin(session.as_seen_by(record.principal), record.id),
            allowed.call,
            Approved(trial=allowed.trial) if on_trial else approved_by(allowed),
            self._hold,
            lambda: CANCELLED if self.stop.is_set() else None,
            half_a_checkout if git_failed else None,
            run=trials.report_of(self._end, on_trial=on_trial) if is_command else None,
            wider_grant=allowed.wider_grant,
        )
        landing = await changes.lander.land(copy, claim, since=since, only=only)
        if self._held:
            return landing
        self._note(landing)
        if landing.settled and not landing.committed:
            self._outcome = landing.settled.entry
        elif landing.settled:
            self._record = replace(self._record, effects=landing.effects)
        return landing

    async def _hold(self, landing: Landing) -> Effects | None:
        self._note(landing)
        held, end = landing.settled, self._end
        assert held is not None and held.record.approval_id is not None
        approval_id = held.record.approval_id
        ran = Ran(
            status=end.status,
            run_ms=end.run_ms,
            actor=end.actor,
            hooks_due=self._hooks_due,
            shell=end.shell if self._on_trial else None,
            decision=end.authorization and end.authorization.decision,
        )
        if self._on_trial:
            end = replace(end, shell=None)

        def along(transaction: Transaction) -> Effects | None:
            mark_told(transaction, self._told)
            return held.entry(transaction)

        hold = self._deps.transitions.hold_changes
        self._record = await retrying(lambda: hold(self._record, end, ran, approval_id, along))
        self._held = True
        return self._record.effects

    def _note(self, landing: Landing) -> None:
        notes = list(landing.notes)
        if landing.settled and landing.settled.note:
            self._told[landing.settled.record.id] = landing.settled.note
            notes.append(landing.settled.note)
        if landing.left is not None:
            notes.append(wording.left_in_copy(landing.left))
        self._tell(notes, failed=landing.failed)

    def _tell(self, notes: list[str], *, failed: bool) -> None:
        result = self._end.result.with_notes(*notes)
        if failed:
            result = result.model_copy(update={"is_error": True})
        self._end = replace(self._end, result=result)

    async def _recall(self) -> None:
        """Adds what came of the sets that an earlier gateway took for this call."""
        changes, call_id = self._deps.changes, self._record.id
        await changes.until_recovered(call_id)
        query = select(change_sets.c.id, change_sets.c.note).where(
            change_sets.c.call_id == call_id,
            ~change_sets.c.background,
            change_sets.c.note.is_not(None),
        )
        # Only a set that was discarded has a note for its own call.
        rows = await retrying(lambda: changes.journal.ledger.database.rows(query))
        self._told.update((row.id, row.note) for row in rows)
        self._tell([row.note for row in rows], failed=bool(rows))
        stored = await retrying(lambda: self._deps.transitions.ledger.get(call_id))
        self._record = replace(self._record, effects=stored.effects)

    async def _session(self) -> Session:
        sessions, session_id = self._deps.transitions.sessions, self._record.session_id
        return sessions.open.get(session_id) or await retrying(lambda: sessions.stored(session_id))
