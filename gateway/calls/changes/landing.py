"""Takes the changes from a copy, judges them, and applies, holds or discards them."""

from collections.abc import Sequence
from dataclasses import dataclass

import structlog

from gateway.calls.changes import wording
from gateway.calls.changes.asking import SESSION_ENDED, Asking
from gateway.calls.changes.claim import Claim, Landing
from gateway.calls.changes.journal import Journal, without_policy
from gateway.calls.changes.record import ChangeRecord, Origin, SetState
from gateway.core.changes import NotApplied, Snapshot
from gateway.core.copies import ChangeJudge, Copy, Taken
from gateway.core.decisions import Decision
from gateway.core.errors import CallgateError
from gateway.core.sessions import Session

log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class Lander:
    journal: Journal
    asking: Asking
    judge: ChangeJudge

    async def land(
        self, copy: Copy, claim: Claim, *, since: int | None = None, only: Sequence[str] = ()
    ) -> Landing:
        """Raises Unavailable if the copy cannot be reached, and nothing was taken."""
        landing = None
        try:
            async with (
                copy.take(since=since, only=only, pre_judged=claim.uploaded) as taken,
                self.journal.counting.in_turn(claim.origin.session),
            ):
                landing = Landing() if taken is None else await self._land(taken, claim)
        except CallgateError as error:
            if landing is None:
                raise
            # The outcome stands. The next sandbox brings the copy back in step with the base.
            session_id = claim.origin.session.id
            log.warning("changes.copy_lost", session_id=session_id, reason=error.detail)
        return landing

    async def _land(self, taken: Taken, claim: Claim) -> Landing:
        snapshot, journal, session = taken.snapshot, self.journal, claim.origin.session
        notes = snapshot.notes
        try:
            notes += await self._keep_scratch(session, snapshot)
            if not snapshot.changes:
                taken.recorded()
                return _without_a_set(notes, snapshot.refusal, taken)
            if (trial := claim.approved.trial) and trial.alone and _not_worth_asking(snapshot):
                taken.recorded()
                return Landing(notes)
            decision = await self._decision(snapshot, claim)
            asks, refusal = decision.verdict == "ask", self._refusal(decision, claim)
            if asks and refusal is None:
                record = _new_record(taken, claim.origin, "pending")
                held = await self.asking.request(record, decision, claim, snapshot.confidential)
        except CallgateError as error:
            return Landing(notes, left=error.detail)
        if refusal is not None:
            record = _new_record(taken, claim.origin, "discarded")
            settled = await journal.opening(record, decision, refusal)
            effects = await journal.commit(settled.entry)
        elif asks:
            assert claim.hold is not None
            settled, effects = held, await claim.hold(Landing(notes, held))
        else:
            return await self._apply(taken, claim.origin, decision, notes)
        taken.recorded()
        return Landing(notes, settled, effects=effects, decision=decision)

    async def _apply(
        self, taken: Taken, origin: Origin, decision: Decision, notes: tuple[str, ...]
    ) -> Landing:
        journal, record = self.journal, _new_record(taken, origin, "applying")
        await journal.begin(record, decision)
        taken.recorded()
        settled = await journal.apply(record)
        if settled.error is None:
            taken.landed()
            return Landing(notes, settled, committed=False, decision=decision)
        if isinstance(settled.error, NotApplied) and settled.error.may_pass:
            taken.leave()
            why = settled.error.detail
            settled = await journal.closing(record, "discarded", why, silently=True)
            return Landing(notes, settled, effects=await journal.commit(settled.entry), left=why)
        return Landing(notes, settled, effects=await journal.commit(settled.entry))

    async def _decision(self, snapshot: Snapshot, claim: Claim) -> Decision:
        if snapshot.refusal is not None:
            return without_policy("deny", snapshot.refusal)
        if claim.spoilt and (why := claim.spoilt(snapshot)):
            return without_policy("deny", why)
        if claim.unjudged is not None:
            snapshot = await self.journal.tasks.blocking(claim.unjudged, snapshot)
            if not snapshot.changes:
                return without_policy("allow", f"uploaded by {claim.origin.transfer_id}")
        origin, approved, call = claim.origin, claim.approved, claim.call
        decision = await self.judge.judge(origin.session, snapshot, approved, call)
        await self.journal.judgements.changes_judged(origin, call, snapshot, approved, decision)
        return decision

    def _refusal(self, decision: Decision, claim: Claim) -> str | None:
        if decision.verdict != "ask":
            return wording.denial(decision) if decision.verdict == "deny" else None
        ended = claim.origin.session.id not in self.asking.sessions.open
        why = SESSION_ENDED if ended else claim.cannot_wait()
        if why is None and claim.hold is None:
            why = "they need approval"
        return why and f"{why} ({decision.reason})"

    async def _keep_scratch(self, session: Session, snapshot: Snapshot) -> tuple[str, ...]:
        if not snapshot.scratch:
            return ()
        journal = self.journal
        keepable = await self.judge.keepable(session, snapshot)
        await journal.until_owner()
        try:
            await journal.at(
                session.workspace, journal.writer.keep_scratch, keepable, snapshot.bases
            )
        except CallgateError as error:
            return (wording.not_kept(error.detail),)
        if len(keepable) == len(snapshot.scratch):
            return ()
        return await journal.tasks.blocking(wording.left_out, snapshot.scratch, keepable)


def _new_record(taken: Taken, origin: Origin, state: SetState) -> ChangeRecord:
    record = ChangeRecord.new(origin, taken.snapshot, state)
    taken.recording(record.id)
    return record


def _not_worth_asking(snapshot: Snapshot) -> bool:
    """Such changes are dropped, since they cannot land unasked and nothing depends on them."""
    changes = snapshot.changes
    plain = not (changes.files or snapshot.refusal)
    return plain and all(each.is_only_bookkeeping for each in changes.repositories)


def _without_a_set(notes: tuple[str, ...], refusal: str | None, taken: Taken) -> Landing:
    """A refusal may come with no changes listed, such as when there were too many to take."""
    if refusal is None:
        taken.landed()
        return Landing(notes)
    return Landing((*notes, wording.all_discarded(refusal)), refusal=refusal)
