"""Shows, applies and discards staged work. An apply or a discard is a change set of its own."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from weakref import WeakValueDictionary

from sqlalchemy import or_, select

from gateway.calls.changes import wording
from gateway.calls.changes.by_hand import ByHand, Permit
from gateway.calls.changes.history import ChangeHistory
from gateway.calls.changes.journal import Entry, Journal, Settled, without_policy
from gateway.calls.changes.record import ChangeRecord, Origin, Outcome, SetState, StoredSnapshot
from gateway.calls.staging.objections import judge_unstaged, objections_to
from gateway.calls.staging.planning import Plan, as_staged, plan_for, real_bases
from gateway.calls.staging.shelf import Shelf
from gateway.calls.staging.work import Work
from gateway.core.changes import ChangedMeanwhile, FileChange, NotApplied, Snapshot, shown
from gateway.core.copies import ChangeJudge
from gateway.core.decisions import Decision
from gateway.core.effects import MAX_LISTED_CHANGES
from gateway.core.errors import CallgateError, Conflict, Forbidden, Unavailable
from gateway.core.identity import Principal, Role
from gateway.core.sessions import Session
from gateway.core.staging import Reviewed, StagedDiff
from gateway.core.text import encodable, visible
from gateway.core.tools.call import ToolCall
from gateway.sandboxes.stages.origins import Origins
from gateway.sessions.changes import events
from gateway.sessions.changes.diffs import effects_of
from gateway.sessions.changes.merging.branches import Brancher
from gateway.sessions.workspaces.resolve import note_use
from gateway.store.tables import sessions
from gateway.store.transaction import Transaction

# A file may be saved between the merge and the write, and is then merged again.
_TRIES = 3


@dataclass(frozen=True, slots=True)
class StagedWork:
    journal: Journal
    history: ChangeHistory
    judge: ChangeJudge
    by_hand: ByHand
    find_origins: Callable[[Session, Sequence[FileChange]], Awaitable[Origins]]
    # False once the config has given a session's workspace another folder.
    still_offered: Callable[[Session], bool]
    undo_bytes: int
    # By workspace, so that this replica's applies merge with each other instead of racing.
    _turns: WeakValueDictionary[tuple[str, str], asyncio.Lock] = field(
        default_factory=WeakValueDictionary
    )

    async def diff(self, principal: Principal, session_id: str, globs: Sequence[str]) -> StagedDiff:
        session = await self._session(principal, session_id)
        shelf = await Shelf.read(self.journal, session_id)
        work = shelf.work
        try:
            origins, unreachable = await self._origins(session, work.net), None
        except Unavailable as error:  # The work can be read even if its workspace is gone.
            origins, unreachable = Origins(), error.detail
        if principal.role not in (Role.APPROVER, Role.ADMIN):
            origins = replace(origins, hidden=origins.hidden | origins.withheld)
        plan = await self._plan(session, shelf, work.net, origins)
        snapshot = as_staged(work.net, plan)
        stored = replace(work.net, changes=snapshot.changes, aliases=snapshot.aliases)
        diff = await self.history.render(principal, session_id, stored, globs, undecided=True)
        objections, more = (
            await objections_to(self.judge, session, snapshot) if work else ([], False)
        )
        return StagedDiff(
            **dict(diff),
            revision=await self.journal.tasks.blocking(lambda: work.revision),
            objections=tuple(objections),
            objections_truncated=more,
            conflicts=_listed(plan.conflicts),
            repositories=_listed(work.repositories),
            left_out=(*filter(None, (*plan.conflicts.values(), unreachable)), *plan.left_out),
        )

    async def apply(
        self,
        principal: Principal,
        session_id: str,
        paths: Sequence[str] | None,
        revision: str | None,
    ) -> Reviewed:
        session = await self._session(principal, session_id)
        origin = Origin(replace(session.as_seen_by(principal.name), staged=False))
        async with self._turn(session):
            shelf, part = await self._chosen(session_id, paths, revision, "applied")
            chosen = {"revision": await self.journal.tasks.blocking(lambda: shelf.work.revision)}
            command = ToolCall(tool="Apply", input=chosen | {"paths": paths and sorted(paths)})
            for _ in range(_TRIES):
                plan = await self._plan(session, shelf, part, await self._origins(session, part))
                if plan.conflicts:
                    raise _in_conflict(plan.conflicts)
                record = await self._record(origin, plan.snapshot, shelf.work, part, "applied")
                permit = await self._permitted(principal, session, command, record, plan.snapshot)
                error = (await self._carry_out(shelf, record, permit.decision)).error
                if error is not None:
                    await self.by_hand.give_back(permit, record)
                if not isinstance(error, ChangedMeanwhile):
                    break
                shelf.reviews.add(record.id)
        if error is not None:
            raise _not_done(error, "applied")
        return Reviewed(
            id=record.id,
            effects=effects_of(record.changes, "applied") if record.changes else None,
            merged=_listed(plan.merged),
            left_out=plan.left_out,
            waiting=not shelf.work.is_all(part),
            revision=await self.journal.tasks.blocking(shelf.work.revision_without, part),
        )

    async def discard(
        self,
        principal: Principal,
        session_id: str,
        paths: Sequence[str] | None,
        revision: str | None,
    ) -> Reviewed:
        session = await self._session(principal, session_id)
        origin = Origin(session.as_seen_by(principal.name), background=True)
        async with self._turn(session):
            shelf, part = await self._chosen(session_id, paths, revision, "discarded")
            if principal.role is Role.AGENT:
                _require_own(shelf.work, part, principal.name)
            stage = self.journal.storage.base_of(session.destination)
            snapshot = replace(part.snapshot(stage), changes=part.changes.inverse(""))
            record = await self._record(origin, snapshot, shelf.work, part, "discarded")
            decision = without_policy("allow", f"discarded by {principal.name}")
            if not await self._has_stage(session_id):
                await self._write_off(shelf, replace(record, background=False), decision)
            elif error := (await self._carry_out(shelf, record, decision)).error:
                raise _not_done(error, "discarded")
        return Reviewed(
            id=record.id,
            effects=effects_of(part.changes, "discarded") if part.changes else None,
            waiting=not shelf.work.is_all(part),
            revision=await self.journal.tasks.blocking(shelf.work.revision_without, part),
        )

    async def _session(self, principal: Principal, session_id: str) -> Session:
        if not (await self.history.sessions.view(principal, session_id)).staged:
            raise Conflict(f"{session_id} is not staged: its changes land as they are made.")
        return await self.history.session_for(principal, session_id)

    def _turn(self, session: Session) -> asyncio.Lock:
        return self._turns.setdefault((session.tenant, session.workspace.identity), asyncio.Lock())

    async def _chosen(
        self, session_id: str, paths: Sequence[str] | None, revision: str | None, outcome: Outcome
    ) -> tuple[Shelf, StoredSnapshot]:
        shelf = await Shelf.read(self.journal, session_id)

        def choose() -> StoredSnapshot:
            if revision not in (None, shelf.work.revision):
                raise Conflict(
                    f"Nothing was {outcome}, because the staged work has changed since that "
                    "revision. Read its diff again."
                )
            if not shelf.work.sets:
                raise Conflict(f"{session_id} has no staged work.")
            return shelf.work.part(paths, outcome)

        return shelf, await self.journal.tasks.blocking(choose)

    async def _origins(self, session: Session, part: StoredSnapshot) -> Origins:
        if not (part.changes and self.still_offered(session)):
            return Origins()
        return await self.find_origins(session, part.changes.files)

    async def _plan(
        self, session: Session, shelf: Shelf, part: StoredSnapshot, origins: Origins
    ) -> Plan:
        journal, branch = self.journal, f"refs/heads/callgate/{shelf.session_id}"
        bases, contents = real_bases(part, origins), journal.storage.contents
        git = Brancher(branch, shelf.earlier_tips, shelf.git_history, bases, contents)
        plan = partial(plan_for, part, origins, git, journal.writer, self.undo_bytes)
        try:
            # With no base in reach it reads nothing, and the keeper may be what is out of reach.
            return await (
                journal.at(session.workspace, plan) if bases else journal.tasks.blocking(plan)
            )
        except NotApplied as error:
            raise _not_done(error, "applied") from None

    async def _record(
        self, origin: Origin, snapshot: Snapshot, work: Work, part: StoredSnapshot, outcome: Outcome
    ) -> ChangeRecord:
        progress = await self.journal.tasks.blocking(work.progress, part, outcome)
        record = ChangeRecord.new(origin, snapshot, "applying")
        # Undoing an apply then marks the calls that it completed as undone.
        done = (each.id for each in work.sets if each.state == "applied" and each.id in progress)
        marks: dict[str, SetState] = {
            each: "applied" for each in done if progress[each].staging == outcome == "applied"
        }
        return replace(
            record,
            stored=replace(record.kept, progress=progress),
            staging=record.staging and "discarded",
            review=outcome,
            decided_by=record.principal,
            marks=marks,
        )

    async def _permitted(
        self,
        principal: Principal,
        session: Session,
        command: ToolCall,
        record: ChangeRecord,
        snapshot: Snapshot,
    ) -> Permit:
        reason = f"applied by {record.decided_by}"
        if not snapshot.changes:
            return Permit(without_policy("allow", reason))
        decision = await judge_unstaged(self.judge, session, snapshot)
        if decision.verdict != "deny":
            return await self.by_hand.permit(principal, session, command, record, decision, reason)
        why = visible(wording.denial(decision))
        await self.journal.ledger.database.record(
            *events.judged(record.actor, record.changes, decision),
            *events.settled(record.actor, record.changes, "discarded", reason=why),
        )
        raise Forbidden(f"Nothing was applied, because the policy denies it: {why}.")

    async def _carry_out(self, shelf: Shelf, record: ChangeRecord, decision: Decision) -> Settled:
        journal = self.journal

        async def carry_out() -> Settled:
            await journal.commit(await self._beginning(shelf, record, decision))
            settled = await journal.apply(record)
            await journal.commit(settled.entry)
            return settled

        # Shielded, so that a sender who goes away leaves no set half settled.
        return await asyncio.shield(journal.tasks.spawn(record.session_id, carry_out()))

    async def _write_off(self, shelf: Shelf, record: ChangeRecord, decision: Decision) -> None:
        """The stage went with its session, so there is no file to put back."""
        begin = await self._beginning(shelf, record, decision)
        end = (await self.journal.closing(record, "applied")).entry

        def both(transaction: Transaction) -> None:
            begin(transaction)
            end(transaction)

        await self.journal.commit(both)

    async def _beginning(self, shelf: Shelf, record: ChangeRecord, decision: Decision) -> Entry:
        opening = await self.journal.opening(record, decision)

        def entry(transaction: Transaction) -> None:
            shelf.require_current(transaction, record.id)
            # Or a kept workspace could expire the moment that it has its work.
            note_use(transaction, record.workspace)
            opening.entry(transaction)

        return entry

    async def _has_stage(self, session_id: str) -> bool:
        live = or_(sessions.c.ended_at.is_(None), sessions.c.closing)
        query = select(sessions.c.id).where(sessions.c.id == session_id, live)
        return await self.journal.ledger.database.row(query) is not None


def _require_own(work: Work, part: StoredSnapshot, agent: str) -> None:
    if others := work.authors(part) - {agent}:
        raise Forbidden(f"Some of this work is {min(others)}'s. An approver can discard it.")


def _in_conflict(conflicts: dict[str, str | None]) -> Conflict:
    files = [path for path, why in conflicts.items() if why is None]
    both = [f"The workspace has conflicting changes to {wording.some_of(files)}."] if files else []
    sentences = ["Nothing was applied.", *both, *filter(None, conflicts.values())]
    return Conflict(" ".join(sentences), paths=_listed(conflicts))


def _not_done(error: ChangedMeanwhile | NotApplied, outcome: Outcome) -> CallgateError:
    if isinstance(error, ChangedMeanwhile):
        names = wording.some_of(list(error.paths))
        detail = f"Nothing was {outcome}, because of changes to {names} just now. Try again."
        return Conflict(detail, paths=_listed(error.paths))
    detail = f"Nothing was {outcome}. {visible(error.detail)}"
    return Unavailable(detail) if error.may_pass else Conflict(detail)


def _listed(paths: Iterable[str]) -> tuple[str, ...]:
    return tuple(encodable(shown(path)) for path in paths)[:MAX_LISTED_CHANGES]
