"""Finds the change sets that a principal may see, and shows them as diffs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from sqlalchemy import or_, select

from gateway.audit.redaction import Redactor
from gateway.calls.changes.journal import Journal
from gateway.calls.changes.ledger import effects_in
from gateway.calls.changes.netting import net_of
from gateway.calls.changes.record import ChangeRecord, StoredSnapshot
from gateway.calls.changes.withholding import withheld_from
from gateway.core.changes import ChangeSet, shown
from gateway.core.copies import EntrySource, Hiding
from gateway.core.effects import ChangeSetView, Diff
from gateway.core.errors import Forbidden, InvalidInput, NotFound
from gateway.core.globs import PathGlob
from gateway.core.identity import Principal, Role
from gateway.core.sessions import Session
from gateway.core.values import Page, made_at
from gateway.sessions.changes.diffs import render_diff
from gateway.sessions.registry import SessionRegistry
from gateway.store.database import AnyRow
from gateway.store.paging import Window, made_by, matching
from gateway.store.tables import calls, change_sets

_LANDED = ("applied", "undone")
_LISTED = [column for column in change_sets.c if column.name != "stored"]


@dataclass(frozen=True, slots=True)
class ChangeHistory:
    journal: Journal
    sessions: SessionRegistry
    entry: EntrySource
    redactor: Redactor

    async def list(
        self, principal: Principal, window: Window, session_id: str | None
    ) -> Page[ChangeSetView]:
        query = select(*_LISTED).where(
            made_by(principal, change_sets),
            change_sets.c.effects.is_not(None),
            *matching(change_sets, session_id=session_id),
            *([change_sets.c.id < window.after] if window.after else []),
        )
        newest = query.order_by(change_sets.c.id.desc()).limit(window.limit + 1)
        rows = await self.journal.ledger.database.rows(newest)
        items = [_view(row) for row in rows[: window.limit]]
        return Page(items=items, next=items[-1].id if len(rows) > len(items) else None)

    async def of_call(self, principal: Principal, call_id: str) -> Sequence[ChangeRecord]:
        """`call_id` may also be the id of one set, such as an undo."""
        named = or_(change_sets.c.call_id == call_id, change_sets.c.id == call_id)
        records = await self.journal.ledger.find(named, made_by(principal, change_sets))
        if not records:
            call = select(calls.c.id).where(calls.c.id == call_id, made_by(principal, calls))
            if await self.journal.ledger.database.row(call) is None:
                raise NotFound(f"There is no call {call_id}.")
        return records

    async def of_session(
        self, principal: Principal, session_id: str, after: str | None = None
    ) -> Sequence[ChangeRecord]:
        """The sets that have landed, undone ones and undos included."""
        await self.sessions.view(principal, session_id)
        wanted = [change_sets.c.session_id == session_id, change_sets.c.state.in_(_LANDED)]
        wanted.append(change_sets.c.effects.is_not(None))
        if after is not None:
            call = await self.journal.ledger.database.row(
                select(calls.c.created_at, calls.c.ended_at).where(
                    calls.c.id == after, calls.c.session_id == session_id
                )
            )
            if call is None:
                raise InvalidInput("to", f"the session has no call {after}")
            # Its id is the later of the two if the clock had been set back.
            since = change_sets.c.applied_at > max(call.ended_at or call.created_at, made_at(after))
            wanted.append(
                or_(change_sets.c.call_id > after, change_sets.c.call_id.is_(None) & since)
            )
        return await self.journal.ledger.find(*wanted)

    async def call_diff(
        self, principal: Principal, call_id: str, globs: Sequence[str] = ()
    ) -> Diff:
        """It shows the same sets as the call's `effects`."""
        records = await self.of_call(principal, call_id)
        if principal.role is Role.AGENT:
            records = await self._released(records)
        for states in (("pending", "applying", "applied"), ("undone",), ("discarded",)):
            if chosen := [each for each in records if each.state in states]:
                return await self._diff(principal, chosen, globs)
        return await self._diff(principal, (), globs)

    async def session_diff(
        self, principal: Principal, session_id: str, globs: Sequence[str] = ()
    ) -> Diff:
        return await self._diff(principal, await self.of_session(principal, session_id), globs)

    async def session_for(self, principal: Principal, session_id: str) -> Session:
        """As the policy should see it. An approver makes no calls, so it stands for the agent."""
        session = self.sessions.open.get(session_id) or await self.sessions.stored(session_id)
        if principal.role is Role.AGENT:
            return session.as_seen_by(principal.name)
        return session.as_seen_by(session.agents[0]) if session.agents else session

    async def _released(self, records: Sequence[ChangeRecord]) -> Sequence[ChangeRecord]:
        """What a trial wrote is kept from the model, like its output, unless it has landed."""
        if all(each.state in _LANDED for each in records):
            return records
        query = select(calls.c.judgement).where(calls.c.id == records[0].call_id)
        row = await self.journal.ledger.database.row(query)
        if not (row and row.judgement and row.judgement.get("trial")):
            return records
        if landed := [each for each in records if each.state in _LANDED]:
            return landed
        raise Forbidden("An agent sees the changes of a trial only once they are allowed.")

    async def _diff(
        self, principal: Principal, records: Sequence[ChangeRecord], globs: Sequence[str]
    ) -> Diff:
        if not records:
            return Diff(changes=(), diff="")
        net = await self.journal.tasks.blocking(net_of, [each.kept for each in records], "")
        undecided = records[-1].state == "pending"
        return await self.render(
            principal, records[0].session_id, net.stored, globs, undecided=undecided
        )

    async def render(
        self,
        principal: Principal,
        session_id: str,
        net: StoredSnapshot,
        globs: Sequence[str],
        *,
        undecided: bool,
    ) -> Diff:
        """An approver sees changes that are `undecided` as they are, with nothing redacted."""
        tasks, contents = self.journal.tasks, self.journal.storage.contents
        changes = await tasks.blocking(_narrowed, net.changes, globs) if globs else net.changes
        session = await self.session_for(principal, session_id)
        rules = await self.entry.entry_rules(session)
        # An approver decides whether a file under an ask rule may be read, and so may read it.
        approves = principal.role in (Role.APPROVER, Role.ADMIN)
        readable: tuple[Hiding, ...] = ("ask",) if approves else ()
        withheld = await withheld_from(replace(net, changes=changes), rules, readable=readable)
        named = [each.path for each in changes.files if shown(each.path) in globs] if globs else ()
        diff = await self.journal.at(
            session.workspace, render_diff, changes, contents, withheld=withheld, as_text=named
        )
        deciding = principal.role is Role.APPROVER and undecided
        if deciding or principal.role in (Role.AGENT, Role.ADMIN):
            return diff
        return await tasks.blocking(diff.redacted, self.redactor.text)


def _narrowed(changes: ChangeSet, globs: Sequence[str]) -> ChangeSet:
    wanted = list(map(PathGlob, globs))
    files = (c for c in changes.listed() if any(glob.matches(shown(c.path)) for glob in wanted))
    return replace(changes, files=tuple(files), repositories=())


def _view(row: AnyRow) -> ChangeSetView:
    undoes = [set_id for set_id, mark in (row.marks or {}).items() if mark == "undone"]
    return ChangeSetView.model_validate(
        {**row._asdict(), "undoes": undoes, "effects": effects_in(row)}
        | {"on_stage": row.staging is not None, "applies_staged": row.review == "applied"}
    )
