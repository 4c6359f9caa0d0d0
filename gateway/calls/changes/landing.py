"""Takes the changes from a copy, judges them, and applies, holds or discards them."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

import structlog

from gateway.calls.changes import wording
from gateway.calls.changes.asking import SESSION_ENDED, Asking
from gateway.calls.changes.journal import Journal, Settled, without_policy
from gateway.calls.changes.record import ChangeRecord, Origin
from gateway.core.changes import NotApplied, Snapshot
from gateway.core.copies import Approved, ChangeJudge, Copy, Taken
from gateway.core.decisions import Decision
from gateway.core.effects import Effects
from gateway.core.errors import CallgateError
from gateway.core.sessions import Session
from gateway.core.tools.call import ToolCall

log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class Landing:
    """What came of one taking."""

    # For the model, besides the set's own note.
    notes: tuple[str, ...] = ()
    settled: Settled | None = None
    # False while the caller has yet to commit `settled.entry`, which is only for an applied set.
    committed: bool = True
    # Those of the set's call, once committed.
    effects: Effects | None = None
    # Why the changes are still in the copy.
    left: str | None = None
    # They were discarded without a set being made of them.
    refused: bool = False

    @property
    def failed(self) -> bool:
        discarded = self.settled is not None and self.settled.record.state == "discarded"
        return discarded or self.refused or self.left is not None


@dataclass(frozen=True, slots=True)
class Claim:
    """Whose changes are being taken, and what to do if they ask."""

    origin: Origin
    call: ToolCall | None = None
    approved: Approved = field(default_factory=Approved)
    # Commits the entry of a set that asks. With none, such a set is discarded.
    hold: Callable[[Landing], Awaitable[Effects | None]] | None = None
    # Why a set that asks cannot wait for an answer, if it cannot.
    cannot_wait: Callable[[], str | None] = lambda: None
    # For an upload: leaves out of a snapshot what has been judged already.
    unjudged: Callable[[Snapshot], Snapshot] | None = None
    uploaded: frozenset[str] = frozenset()


@dataclass(frozen=True, slots=True)
class Lander:
    journal: Journal
    asking: Asking
    judge: ChangeJudge

    async def land(
        self, copy: Copy, claim: Claim, *, since: int | None = None, only: str | None = None
    ) -> Landing:
        """Raises Unavailable if the copy cannot be reached, and nothing was taken."""
        landing = None
        try:
            async with copy.take(since=since, only=only, pre_judged=claim.uploaded) as taken:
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
            decision = await self._decision(snapshot, claim)
            asks, refusal = decision.verdict == "ask", self._refusal(decision, claim)
            if asks and refusal is None:
                record = ChangeRecord.new(claim.origin, snapshot, "pending")
                held = await self.asking.request(session, record, decision, claim.call)
        except CallgateError as error:
            return Landing(notes, left=error.detail)
        if refusal is not None:
            record = ChangeRecord.new(claim.origin, snapshot, "discarded")
            settled = await journal.opening(record, decision, refusal)
            effects = await journal.commit(settled.entry)
        elif asks:
            assert claim.hold is not None
            settled, effects = held, await claim.hold(Landing(notes, held))
        else:
            return await self._apply(taken, claim.origin, decision, notes)
        taken.recorded()
        return Landing(notes, settled, effects=effects)

    async def _apply(
        self, taken: Taken, origin: Origin, decision: Decision, notes: tuple[str, ...]
    ) -> Landing:
        journal, record = self.journal, ChangeRecord.new(origin, taken.snapshot, "applying")
        await journal.begin(record, decision)
        taken.recorded()
        settled = await journal.apply(record)
        if settled.error is None:
            taken.landed()
            return Landing(notes, settled, committed=False)
        if isinstance(settled.error, NotApplied) and settled.error.may_pass:
            taken.leave()
            why = settled.error.detail
            settled = await journal.closing(record, "discarded", why, silently=True)
            return Landing(notes, settled, effects=await journal.commit(settled.entry), left=why)
        return Landing(notes, settled, effects=await journal.commit(settled.entry))

    async def _decision(self, snapshot: Snapshot, claim: Claim) -> Decision:
        if snapshot.refusal is not None:
            return without_policy("deny", snapshot.refusal)
        if claim.unjudged is not None:
            snapshot = await self.journal.tasks.blocking(claim.unjudged, snapshot)
            if not snapshot.changes:
                return without_policy("allow", f"uploaded by {claim.origin.transfer_id}")
        return await self.judge.judge(claim.origin.session, snapshot, claim.approved, claim.call)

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
            await journal.tasks.blocking(journal.writer.keep_scratch, keepable, snapshot.bases)
        except CallgateError as error:
            return (wording.not_kept(error.detail),)
        if len(keepable) == len(snapshot.scratch):
            return ()
        return await journal.tasks.blocking(wording.left_out, snapshot.scratch, keepable)


def _without_a_set(notes: tuple[str, ...], refusal: str | None, taken: Taken) -> Landing:
    """A refusal may come with no changes listed, such as when there were too many to take."""
    if refusal is None:
        taken.landed()
        return Landing(notes)
    return Landing((*notes, wording.all_discarded(refusal)), refused=True)
