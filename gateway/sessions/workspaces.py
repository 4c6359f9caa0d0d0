"""Turns a workspace's name into a bound directory or a kept volume."""

from collections.abc import Mapping

from gateway.core.errors import Conflict
from gateway.core.sessions import Session, Workspace
from gateway.core.values import new_id, now
from gateway.sessions.config import DEFAULT_WORKSPACE, BoundWorkspace
from gateway.store.tables import workspaces
from gateway.store.transaction import Transaction
from gateway.store.upsert import insert_into


def find_workspace(bound: Mapping[str, BoundWorkspace], tenant: str, name: str | None) -> Workspace:
    """A name bound only for other tenants is, for this one, a kept workspace like any other."""
    binding = bound.get(name or DEFAULT_WORKSPACE)
    if binding is not None and tenant in binding.tenants:
        return Workspace(name or DEFAULT_WORKSPACE, tenant, binding.path)
    if name is None:
        return Workspace(new_id("ws"), tenant, fresh=True)
    return Workspace(name, tenant)


def note_use(transaction: Transaction, session: Session) -> None:
    workspace = session.workspace
    if workspace.host_path is not None:
        return
    deleted_at = transaction.connection.scalar(
        insert_into(workspaces, transaction.connection.dialect)
        .values(
            tenant=workspace.tenant,
            name=workspace.name,
            principal=session.principal,
            fresh=workspace.fresh,
            created_at=now(),
            last_used_at=now(),
        )
        .on_conflict_do_update(index_elements=["tenant", "name"], set_={"last_used_at": now()})
        .returning(workspaces.c.deleted_at)
    )
    if deleted_at is not None:
        raise Conflict(f"The workspace {workspace.name} is being deleted. Try again shortly.")
