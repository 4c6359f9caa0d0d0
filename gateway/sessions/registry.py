"""The open sessions that this gateway owns, stored in the database and cached in memory."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

from sqlalchemy import bindparam, select, update

from gateway.core.api_models import SessionView
from gateway.core.errors import Conflict, NotFound
from gateway.core.events import Event
from gateway.core.history import Totals
from gateway.core.identity import Principal
from gateway.core.sessions import Mode, Session, ShellState, Workspace
from gateway.core.values import JsonObject, Page, id_floor, now
from gateway.sessions.ownership import owned_under
from gateway.sessions.quotas import Quotas
from gateway.sessions.request import SessionRequest
from gateway.sessions.staged import HAS_STAGED_WORK
from gateway.sessions.workspaces.resolve import enter_workspace, note_use
from gateway.store.database import AnyRow, Database
from gateway.store.paging import Window, matching, open_to, read_page
from gateway.store.statements import insert_into
from gateway.store.tables import calls, sessions
from gateway.store.transaction import Transaction

_IS_OPEN = sessions.c.ended_at.is_(None)
# A session's settings and lists of tools may be large, and no view shows them.
_VIEWS = select(*(c for c in sessions.c if c.name not in ("settings", "loaded_tools")))
_UPDATE = update(sessions).where(sessions.c.id == bindparam("session_id"), _IS_OPEN)


class _NameTaken(Exception):
    """Raised to roll back the transaction, and with it any workspace made for the session."""


@dataclass(frozen=True, slots=True)
class Closing:
    """An ended session whose last changes have yet to land."""

    session: Session
    epoch: int
    ended_at: datetime


class SessionRegistry:
    def __init__(self, database: Database, quotas: Quotas) -> None:
        self._database = database
        self._quotas = quotas
        self._open: dict[str, Session] = {}
        self._insert = (
            insert_into(sessions, database.dialect).on_conflict_do_nothing().returning(sessions)
        )

    @property
    def open(self) -> Mapping[str, Session]:
        return self._open

    async def load(self) -> None:
        """Reads on the writer thread, so that the load is ordered with concurrent changes."""

        def load(transaction: Transaction) -> None:
            stored = {row.id: session_from(row) for row in _owned_rows(transaction)}
            transaction.after_commit(lambda: self._replace_all(stored))

        await self._database.write(load)

    async def arrivals(self) -> list[tuple[Session, int]]:
        """Sessions that this gateway owns but has not loaded yet, each with its fencing epoch."""
        rows = await self._database.write(_owned_rows)
        return [(session_from(row), row.epoch) for row in rows if row.id not in self._open]

    def forget(self, session_id: str) -> None:
        self._open.pop(session_id, None)

    def forget_all(self) -> list[str]:
        forgotten = list(self._open)
        self._open.clear()
        return forgotten

    async def idle_since(self, cutoff: datetime) -> list[Session]:
        recent_call = select(calls.c.id).where(
            calls.c.session_id == sessions.c.id, calls.c.id >= id_floor("call", cutoff)
        )
        idle = (_IS_OPEN, sessions.c.created_at < cutoff, ~recent_call.exists())
        rows = await self._database.rows(select(sessions.c.id).where(*idle))
        return [self._open[row.id] for row in rows if row.id in self._open]

    async def current(self, session_id: str) -> Session:
        if session := self._open.get(session_id):
            return session
        raise NotFound(f"Session {session_id} has ended.")

    async def stored(self, session_id: str) -> Session:
        """The session as the database has it, whether or not it has ended."""
        row = await self._database.row(select(sessions).where(sessions.c.id == session_id))
        if row is None:
            raise NotFound(f"There is no session {session_id}.")
        return session_from(row)

    async def find(self, principal: Principal, session_id: str) -> Session:
        session = self._open.get(session_id)
        if session is None or not principal.may_enter(session.tenant, session.agents):
            raise NotFound(f"There is no open session {session_id}.")
        return session

    async def view(self, principal: Principal, session_id: str) -> SessionView:
        """Also finds an ended session, for someone who is reading its history."""
        row = await self._database.row(
            _VIEWS.where(sessions.c.id == session_id, open_to(principal, sessions))
        )
        if row is None:
            raise NotFound(f"There is no session {session_id}.")
        return _view_from(row)

    async def list(
        self, principal: Principal, window: Window, *, ended: bool, staged: bool = False
    ) -> Page[SessionView]:
        """With `staged`, those that have work waiting, whether or not they have ended."""
        state = HAS_STAGED_WORK if staged else ~_IS_OPEN if ended else _IS_OPEN
        return await read_page(
            self._database, _VIEWS, window, _view_from, open_to(principal, sessions), state
        )

    async def named(self, principal: Principal, name: str) -> tuple[Session, SessionView] | None:
        own = matching(sessions, name=name, tenant=principal.tenant, principal=principal.name)
        row = await self._database.row(select(sessions).where(*own))
        return None if row is None else (session_from(row), _view_from(row))

    async def add(
        self, wanted: Session, opener: Principal, request: SessionRequest
    ) -> SessionView | None:
        """None if the principal has an open session of that name."""

        def add(transaction: Transaction) -> SessionView:
            chosen = request.agents is not None
            session = enter_workspace(transaction, wanted, opener, agents_chosen=chosen)
            owner = {"lease": transaction.lease, "epoch": 0}
            columns = {**_columns_of(session), **owner, "name": request.name, "created_at": now()}
            row = transaction.connection.execute(self._insert, columns).first()
            if row is None:
                raise _NameTaken
            # Only now, since finding an open session by its name needs no room.
            self._quotas.require_within_limits(transaction, session)
            transaction.record(_event("session.created", session, session.principal))
            transaction.after_commit(lambda: self._remember(session))
            return _view_from(row)

        try:
            return await self._database.write(add)
        except _NameTaken:
            return None

    async def change(
        self, session_id: str, actor: str, change: Callable[[Session], Session]
    ) -> Session:
        """`change` sees the stored session, so two changes at once cannot undo each other."""

        def apply(transaction: Transaction) -> Session:
            row = transaction.connection.execute(
                select(sessions)
                .where(sessions.c.id == session_id, _IS_OPEN, owned_under(transaction))
                .with_for_update()
            ).first()
            if row is None:
                raise Conflict(f"Session {session_id} has ended.")
            before = session_from(row)
            after = change(before)
            if after != before:
                transaction.connection.execute(
                    _UPDATE, {"session_id": session_id, **_columns_of(after)}
                )
                # The log shows only some of a session's fields.
                event = _event("session.changed", after, actor)
                if event.details != _event("session.changed", before, actor).details:
                    transaction.record(event)
                transaction.after_commit(lambda: self._remember(after))
            return after

        return await self._database.write(apply)

    def keep_shell(self, transaction: Transaction, session_id: str, shell: ShellState) -> None:
        """Saves shell state in the same commit as the result of its call. The last commit wins."""
        transaction.connection.execute(_UPDATE, {"session_id": session_id, "shell": shell})

        def remember() -> None:
            if session := self._open.get(session_id):
                self._remember(replace(session, shell=shell))

        transaction.after_commit(remember)

    async def end(self, session: Session, actor: str | None, *, reason: str | None = None) -> None:
        """Its copy and its workspace are kept until `closed`."""

        def end(transaction: Transaction) -> None:
            ending = {"session_id": session.id, "name": None, "ended_at": now(), "closing": True}
            if transaction.connection.execute(_UPDATE, ending).rowcount:
                note_use(transaction, session.workspace)
                transaction.record(_event("session.ended", session, actor, reason))
                transaction.after_commit(lambda: self.forget(session.id))

        await self._database.write(end)

    async def closed(self, session_id: str) -> None:
        done = update(sessions).where(sessions.c.id == session_id).values(closing=False)
        await self._database.write(lambda transaction: transaction.connection.execute(done))

    async def closing(self) -> Sequence[Closing]:
        """Those that this gateway owns."""
        query = select(sessions).where(sessions.c.closing)

        def find(transaction: Transaction) -> Sequence[Closing]:
            rows = transaction.connection.execute(query.where(owned_under(transaction)))
            return [Closing(session_from(row), row.epoch, row.ended_at) for row in rows]

        return await self._database.write(find) if await self._database.row(query) else []

    def _remember(self, session: Session) -> None:
        self._open[session.id] = session

    def _replace_all(self, stored: Mapping[str, Session]) -> None:
        self._open.clear()
        self._open.update(stored)


def _owned_rows(transaction: Transaction) -> Sequence[AnyRow]:
    query = select(sessions).where(_IS_OPEN, owned_under(transaction))
    return transaction.connection.execute(query).all()


def _event(name: str, session: Session, actor: str | None, reason: str | None = None) -> Event:
    details: JsonObject = {
        "mode": session.mode.value,
        "workspace": session.workspace.name,
        "profile": session.profile,
        "agents": list(session.agents),
        "opened_hosts": list(session.opened_hosts),
    }
    if session.staged:
        details["staged"] = True
    if reason:
        details["reason"] = reason
    if session.acts_for:
        details["acts_for"] = list(session.acts_for)
    if session.acts_for_incomplete:
        details["acts_for_incomplete"] = True
    if session.token_ids:
        details["token_ids"] = list(session.token_ids)
    if session.connected_servers:
        details["connected_servers"] = list(session.connected_servers)
    if session.loaded_tools:
        details["loaded_tools"] = list(session.loaded_tools)
    return Event(name, session.tenant, principal=actor, session_id=session.id, details=details)


def session_from(row: AnyRow) -> Session:
    host_path = Path(row.host_path) if row.host_path else None
    return Session(
        id=row.id,
        tenant=row.tenant,
        principal=row.principal,
        workspace=Workspace(row.workspace, row.tenant, host_path, row.fresh),
        mode=Mode(row.mode),
        mode_before_plan=Mode(row.mode_before_plan) if row.mode_before_plan else None,
        settings=row.settings,
        profile=row.profile,
        opened_hosts=tuple(row.opened_hosts),
        loaded_tools=tuple(row.loaded_tools),
        connected_servers=tuple(row.connected_servers),
        agents=tuple(row.agents or ()),
        shell=ShellState.model_validate(row.shell),
        staged=row.staged,
        acts_for=tuple(row.acts_for or ()),
        acts_for_by_admin=bool(row.acts_for_by_admin),
        has_unnamed_agent=bool(row.has_unnamed_agent),
        token_ids=tuple(row.token_ids or ()),
    )


def _view_from(row: AnyRow) -> SessionView:
    totals = Totals(row.calls, row.files_changed, row.bytes_sent)
    return SessionView.model_validate({**row._asdict(), "cwd": row.shell["cwd"], "totals": totals})


def _columns_of(session: Session) -> JsonObject:
    workspace = session.workspace
    return {
        "id": session.id,
        "tenant": session.tenant,
        "principal": session.principal,
        "workspace": workspace.name,
        "host_path": str(workspace.host_path) if workspace.host_path else None,
        "fresh": workspace.fresh,
        "mode": session.mode,
        "mode_before_plan": session.mode_before_plan,
        "settings": session.settings,
        "profile": session.profile,
        "opened_hosts": session.opened_hosts,
        "loaded_tools": session.loaded_tools,
        "connected_servers": session.connected_servers,
        "shell": session.shell,
        "agents": session.agents,
        "staged": session.staged,
        "acts_for": session.acts_for,
        "acts_for_by_admin": session.acts_for_by_admin,
        "has_unnamed_agent": session.has_unnamed_agent,
        "token_ids": session.token_ids,
    }
