"""Listing kept workspaces, and deleting them on request or when they are old."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from functools import partial

import structlog
from sqlalchemy import ColumnElement, and_, delete, func, or_, select, tuple_, update

from gateway.core.errors import Conflict, Forbidden, NotFound, Unavailable
from gateway.core.events import Event
from gateway.core.identity import Principal, Role
from gateway.core.sessions import Workspace
from gateway.core.values import Page, now
from gateway.core.workspaces import KeptWorkspace
from gateway.sessions.config import BoundWorkspace
from gateway.sessions.staged import HAS_STAGED_WORK
from gateway.sessions.workspaces.config import KeptWorkspacesConfig
from gateway.sessions.workspaces.resolve import find_workspace
from gateway.store.database import AnyRow, Database
from gateway.store.paging import matching, open_to
from gateway.store.tables import change_sets, grants, sessions, workspaces
from gateway.store.transaction import Transaction

log = structlog.get_logger()
# Signalled when a kept workspace is deleted.
DELETED_TOPIC = "workspace.deleted"

_OPEN_SESSIONS = (
    select(func.count())
    .where(
        sessions.c.ended_at.is_(None),
        sessions.c.tenant == workspaces.c.tenant,
        sessions.c.workspace == workspaces.c.name,
        sessions.c.host_path.is_(None),
    )
    .scalar_subquery()
    .label("open_sessions")
)
_STAGED_HERE = select(sessions.c.id).where(
    HAS_STAGED_WORK,
    sessions.c.tenant == workspaces.c.tenant,
    sessions.c.workspace == workspaces.c.name,
    sessions.c.host_path.is_(None),
)


@dataclass(frozen=True, slots=True)
class Workspaces:
    """A deletion marks the row, removes the files, and then removes the row.

    No session can open in a marked workspace. If a crash interrupts a deletion, `delete_expired`
    finishes it.
    """

    config: KeptWorkspacesConfig
    database: Database
    bound: Mapping[str, BoundWorkspace]
    delete_files: Callable[[Workspace], Awaitable[None]]

    async def list(
        self, principal: Principal, tenant: str | None, after: str | None, limit: int
    ) -> Page[KeptWorkspace]:
        order = (workspaces.c.tenant, workspaces.c.name)
        query = select(workspaces, _OPEN_SESSIONS, _STAGED_HERE.exists().label("staged")).where(
            open_to(principal, workspaces),
            workspaces.c.deleted_at.is_(None),
            *matching(workspaces, tenant=tenant),
        )
        if after is not None:
            query = query.where(tuple_(*order) > after.partition("/")[::2])
        rows = await self.database.rows(query.order_by(*order).limit(limit + 1))
        items = [self._view(row) for row in rows[:limit]]
        more = len(rows) > limit
        return Page(items=items, next=f"{items[-1].tenant}/{items[-1].name}" if more else None)

    async def delete(self, principal: Principal, name: str, tenant: str | None) -> None:
        tenant = tenant or principal.tenant
        row = await self.database.row(
            select(workspaces).where(open_to(principal, workspaces), _is(tenant, name))
        )
        if row is None:
            if principal.sees(tenant) and find_workspace(self.bound, tenant, name).host_path:
                raise Conflict(f"{name} is a folder that the operator bound, and is never deleted.")
            raise NotFound(f"There is no kept workspace {name}.")
        if principal.role is Role.AGENT and row.principal != principal.name:
            raise Forbidden(f"{name} was made by {row.principal}. An approver can delete it.")
        await asyncio.shield(self._delete(row, principal.name))

    async def delete_expired(self) -> None:
        due: list[ColumnElement[bool]] = [workspaces.c.deleted_at.is_not(None)]
        for fresh in (True, False):
            if retention_s := self.config.retention_s(fresh=fresh):
                old = workspaces.c.last_used_at < now() - timedelta(seconds=retention_s)
                due.append(and_(workspaces.c.fresh == fresh, old))
        query = select(workspaces).where(or_(*due), _OPEN_SESSIONS == 0, ~_STAGED_HERE.exists())
        for row in await self.database.rows(query):
            try:
                await self._delete(row, None)
            except (Conflict, Unavailable) as error:
                log.warning("workspace.not_deleted", workspace=row.name, reason=error.detail)

    async def _delete(self, row: AnyRow, actor: str | None) -> None:
        if row.deleted_at is None:
            await self.database.write(partial(_mark, row, actor))
        await self.delete_files(Workspace(row.name, row.tenant, fresh=row.fresh))
        marked = delete(workspaces).where(
            _is(row.tenant, row.name), workspaces.c.deleted_at.is_not(None)
        )
        await self.database.write(lambda transaction: transaction.connection.execute(marked))

    def _view(self, row: AnyRow) -> KeptWorkspace:
        in_use = row.open_sessions or row.staged
        retention_s = None if in_use else self.config.retention_s(fresh=row.fresh)
        expires_at = row.last_used_at + timedelta(seconds=retention_s) if retention_s else None
        return KeptWorkspace.model_validate({**row._asdict(), "expires_at": expires_at})


def _is(tenant: str, name: str) -> ColumnElement[bool]:
    return and_(workspaces.c.tenant == tenant, workspaces.c.name == name)


def _mark(row: AnyRow, actor: str | None, transaction: Transaction) -> None:
    """Marks it as deleted. Opening a session writes the same row, so the two cannot race."""
    connection, this = transaction.connection, _is(row.tenant, row.name)
    unchanged = (workspaces.c.last_used_at == row.last_used_at, workspaces.c.deleted_at.is_(None))
    marked = connection.execute(update(workspaces).where(this, *unchanged).values(deleted_at=now()))
    if not marked.rowcount:
        raise Conflict(f"{row.name} was used or deleted just now.")
    if count := connection.scalar(select(_OPEN_SESSIONS).select_from(workspaces).where(this)):
        raise Conflict(f"{row.name} has {count} open session{'s' * (count > 1)}. End each first.")
    if staged := connection.scalar(_STAGED_HERE.where(this).limit(1)):
        raise Conflict(f"{staged} has staged work for {row.name}. Apply or discard it first.")
    # A later workspace with the same name must not inherit this one's standing approvals.
    grant_ids = connection.scalars(
        delete(grants)
        .where(grants.c.tenant == row.tenant, grants.c.workspace_identity == row.name)
        .returning(grants.c.id)
    ).all()
    # Nor may an undo put this one's files there.
    kept_here = matching(change_sets, tenant=row.tenant, workspace=row.name)
    kept_here.append(change_sets.c.host_path.is_(None))
    is_open = change_sets.c.state.in_(("pending", "applying"))
    ended_here = matching(sessions, tenant=row.tenant, workspace=row.name)
    unlanded = (
        select(change_sets.c.id).where(*kept_here, is_open),
        select(sessions.c.id).where(
            *ended_here, sessions.c.host_path.is_(None), sessions.c.closing
        ),
    )
    if any(connection.scalar(query.limit(1)) for query in unlanded):
        raise Conflict(f"Changes to {row.name} are being applied. Try again.")
    connection.execute(update(change_sets).where(*kept_here).values(stored=None))
    transaction.signal(DELETED_TOPIC)
    details = {"workspace": row.name, "fresh": row.fresh, "grant_ids": list(grant_ids)}
    transaction.record(Event("workspace.deleted", row.tenant, actor, details=details))
