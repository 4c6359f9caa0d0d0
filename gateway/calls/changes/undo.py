"""Reverts a call or a session. An undo is a change set of its own, journalled like any other."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from weakref import WeakValueDictionary

from gateway.calls.changes import wording
from gateway.calls.changes.by_hand import ByHand, Permit
from gateway.calls.changes.history import ChangeHistory
from gateway.calls.changes.journal import Journal, without_policy
from gateway.calls.changes.netting import Net, marks_for, net_of
from gateway.calls.changes.record import ChangeRecord, Origin
from gateway.core.changes import ChangedMeanwhile, ChangeSet, NotApplied, Snapshot, shown
from gateway.core.copies import Approved, ChangeJudge
from gateway.core.decisions import Decision
from gateway.core.effects import MAX_LISTED_CHANGES, EffectsState, Undone
from gateway.core.errors import CallgateError, Conflict, Forbidden, Unavailable
from gateway.core.identity import Principal, Role
from gateway.core.sessions import Session, Workspace
from gateway.core.text import encodable, visible
from gateway.core.tools.call import ToolCall
from gateway.sandboxes.git.places import outermost
from gateway.sessions.changes import events
from gateway.sessions.changes.apply import BaseWriter
from gateway.sessions.changes.diffs import effects_of
from gateway.sessions.changes.git import without_changed
from gateway.store.contents import ChangeStorage


@dataclass(frozen=True, slots=True)
class Undos:
    journal: Journal
    history: ChangeHistory
    judge: ChangeJudge
    by_hand: ByHand
    # False once the config has given a session's workspace another folder.
    still_offered: Callable[[Session], bool]
    _undoing: WeakValueDictionary[str, asyncio.Lock] = field(default_factory=WeakValueDictionary)

    async def undo_call(self, principal: Principal, call_id: str, *, skip_changed: bool) -> Undone:
        if not (records := await self.history.of_call(principal, call_id)):
            raise Conflict(f"{call_id} changed nothing, so there is nothing to undo.")
        session_id = records[0].session_id
        async with self._undoing.setdefault(session_id, asyncio.Lock()):
            records = await self.history.of_call(principal, call_id)
            if not (applied := [each for each in records if each.state == "applied"]):
                raise Conflict(_why_not(call_id, {each.state for each in records}))
            return await self._undo(principal, session_id, applied, skip_changed)

    async def undo_session(
        self, principal: Principal, session_id: str, to: str | None, *, skip_changed: bool
    ) -> Undone:
        async with self._undoing.setdefault(session_id, asyncio.Lock()):
            records = await self.history.of_session(principal, session_id, to)
            if principal.role is Role.AGENT:
                records = _own_work(records, principal.name)
            # A staged session's sets are on two bases. What reached the workspace comes first.
            applied = [each for each in records if each.staging is None]
            staged = [each for each in records if each.staging == "staged"]
            records = staged if staged and (to or not applied) else applied
            return await self._undo(principal, session_id, records, skip_changed)

    async def _undo(
        self,
        principal: Principal,
        session_id: str,
        records: Sequence[ChangeRecord],
        skip_changed: bool,
    ) -> Undone:
        tasks = self.journal.tasks
        session = await self.history.session_for(principal, session_id)
        if not self.still_offered(session):
            raise Conflict("The config no longer offers this session's workspace or profile.")
        if on_stage := any(each.staging for each in records):
            _require_staged(records, is_open=session_id in self.history.sessions.open)
        # A staged session's sandbox does not follow the workspace, so its model need not hear.
        stays_apart, session = session.staged, replace(session, staged=on_stage)
        net = await tasks.blocking(net_of, [each.kept for each in records], "")
        if not net.stored.changes.undoable:
            raise Conflict("These changes replaced too much to be kept, so they cannot be undone.")
        try:
            snapshot, skipped = await self.journal.at(
                session.workspace, _revertible, self.journal.storage, net, session.destination
            )
        except NotApplied as error:
            raise _not_undone(error) from None
        if skipped and not skip_changed:
            raise _changed_since(skipped)
        origin = Origin(session.as_seen_by(principal.name), background=on_stage or not stays_apart)
        record = replace(
            ChangeRecord.new(origin, snapshot, "applying"),
            decided_by=principal.name,
            marks=marks_for(_reverted(records, snapshot.changes, whole=not skipped)),
        )
        done = f"undone by {principal.name}"
        permit = Permit(without_policy("allow", done))
        if principal.role is Role.AGENT and snapshot.changes:
            permit = Permit(await self._permitted(session, record, snapshot, records))
        elif not on_stage and (asks := await self.by_hand.required(session, snapshot)):
            what = {"change_sets": [each.id for each in records], "skipped": [*_listed(skipped)]}
            command = ToolCall(tool="Undo", input=what)
            permit = await self.by_hand.permit(principal, session, command, record, asks, done)
        # Shielded, so that a sender who goes away leaves no set half settled.
        await asyncio.shield(tasks.spawn(session_id, self._apply(record, permit)))
        state: EffectsState = "staged" if on_stage else "applied"
        effects = effects_of(snapshot.changes, state) if snapshot.changes else None
        return Undone(id=record.id, effects=effects, skipped=_listed(skipped))

    async def _permitted(
        self,
        session: Session,
        record: ChangeRecord,
        snapshot: Snapshot,
        reverted: Sequence[ChangeRecord],
    ) -> Decision:
        """An agent's undo is judged like any change, but cannot wait for approval."""
        rules = await self.history.entry.entry_rules(session)
        hidden = await rules.hidden([each.path for each in snapshot.changes.files], ())
        # A file with a secret's name that the agent itself changed is one that git tracks.
        own = {f.path for each in reverted if each.call_id for f in each.changes.files}
        unseen = {
            at for at, why in hidden.items() if why == "deny" or (why == "secret" and at not in own)
        }
        snapshot = replace(snapshot, over_hidden=frozenset(unseen))
        approved, judgements = Approved(already_counted=True), self.journal.judgements
        decision = await self.judge.judge(session, snapshot, approved, None)
        await judgements.changes_judged(
            Origin(session), None, snapshot, approved, decision, record.created_at
        )
        if decision.verdict == "allow":
            return decision
        why = visible(wording.denial(decision))
        logged = events.judged(record.actor, record.changes, decision)
        logged += events.settled(record.actor, record.changes, "discarded", reason=why)
        await self.journal.ledger.database.record(*logged)
        if decision.verdict == "ask":
            raise Forbidden(f"This undo needs approval: {why}. An approver can do it.")
        raise Forbidden(f"The policy denies this undo: {why}.")

    async def _apply(self, record: ChangeRecord, permit: Permit) -> None:
        await self.journal.begin(record, permit.decision)
        settled = await self.journal.apply(record)
        await self.journal.commit(settled.entry)
        if settled.error is not None:
            await self.by_hand.give_back(permit, record)
            raise _not_undone(settled.error)


def _revertible(
    storage: ChangeStorage, net: Net, workspace: Workspace
) -> tuple[Snapshot, list[str]]:
    """Blocks. What can be reverted without losing anyone's work, and the names of the rest."""
    snapshot = net.stored.snapshot(storage.base_of(workspace))
    undo, bases = snapshot.changes.inverse(""), snapshot.bases
    skipped = changed = set(net.interleaved_paths)
    while True:
        undo = replace(undo, files=tuple(f for f in undo.files if f.path not in changed))
        found = BaseWriter(storage).changed_since(undo, bases) if undo.files else ()
        # Leaving a file alone may keep its folder from being removed, hence the loop.
        if not (changed := set(found) - skipped):
            break
        skipped = skipped | changed
    left_out = set(map(outermost, net.interleaved_refs))
    whole = [each for each in undo.repositories if outermost(each.git_folder) not in left_out]
    repositories, refs = without_changed(tuple(whole), bases, storage.contents)
    refs += [name for names in net.interleaved_refs.values() for name in names]
    undo = replace(undo, repositories=repositories)
    return replace(snapshot, changes=undo), [*_innermost(skipped), *dict.fromkeys(refs)]


def _require_staged(records: Sequence[ChangeRecord], *, is_open: bool) -> None:
    if any(each.staging == "applied" or "applied" in each.outcomes.values() for each in records):
        raise Conflict("These changes were staged, and then applied. Undo the apply instead.")
    if any(each.staging == "discarded" for each in records):
        raise Conflict("These changes were staged, and then discarded.")
    if not is_open:
        raise Conflict("These changes are staged, and their session has ended. Discard them.")


def _own_work(records: Sequence[ChangeRecord], agent: str) -> list[ChangeRecord]:
    """Leaves out the sets of others, and those of the agent's that others have undone."""
    marked = {key for each in records if each.principal != agent for key in each.marks or ()}
    return [
        each
        for each in records
        if each.principal == agent and not (each.id in marked and each.state == "undone")
    ]


def _reverted(
    records: Sequence[ChangeRecord], undo: ChangeSet, *, whole: bool
) -> Sequence[ChangeRecord]:
    """A set counts as undone unless all of it was skipped."""
    if whole:
        return records if undo else ()
    places = {*(each.path for each in undo.files), *(each.worktree for each in undo.repositories)}
    return [
        record
        for record in records
        if any(each.path in places for each in record.changes.files)
        or any(each.worktree in places for each in record.changes.repositories)
    ]


def _innermost(paths: set[str]) -> list[str]:
    """A folder is not named if it is left alone only for the sake of a path that is."""
    return sorted(paths - {path.rpartition("/")[0] for path in paths})


def _why_not(call_id: str, states: set[str]) -> str:
    if states & {"pending", "applying"}:
        return f"The changes of {call_id} have not been applied yet."
    if "undone" in states:
        return f"{call_id} is undone already. To get its changes back, undo that undo."
    return f"The changes of {call_id} were discarded, so there is nothing to undo."


def _not_undone(error: ChangedMeanwhile | NotApplied) -> CallgateError:
    if isinstance(error, ChangedMeanwhile):
        return _changed_since(list(error.paths))
    detail = f"Nothing was undone. {visible(error.detail)}"
    return Unavailable(detail) if error.may_pass else Conflict(detail)


def _changed_since(names: list[str]) -> Conflict:
    return Conflict(
        f"Nothing was undone, because of later changes to {wording.some_of(names)}. "
        "With skip_changed, those are left alone and the rest is undone.",
        paths=_listed(names),
    )


def _listed(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(encodable(shown(name)) for name in names)[:MAX_LISTED_CHANGES]
