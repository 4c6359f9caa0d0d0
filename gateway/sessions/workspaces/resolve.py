"""Turns a workspace's name into a bound directory or a kept volume."""

from collections.abc import Mapping
from dataclasses import replace

from sqlalchemy import update

from gateway.core.errors import Conflict, NotFound
from gateway.core.identity import Principal, Role
from gateway.core.sessions import Session, Workspace
from gateway.core.values import new_id, now
from gateway.sessions.config import DEFAULT_WORKSPACE, BoundWorkspace
from gateway.store.statements import insert_into
from gateway.store.tables import workspaces
from gateway.store.transaction import Transaction


def find_workspace(bound: Mapping[str, BoundWorkspace], tenant: str, name: str | None) -> Workspace:
    """A name that is bound only for other tenants is an ordinary kept workspace for this one."""
    binding = bound.get(name or DEFAULT_WORKSPACE)
    if binding is not None and tenant in binding.tenants:
        return Workspace(name or DEFAULT_WORKSPACE, tenant, binding.path)
    if name is None:
        return Workspace(new_id("ws"), tenant, fresh=True)
    return Workspace(name, tenant)


def enter_workspace(
    transaction: Transaction, session: Session, opener: Principal, *, agents_chosen: bool
) -> Session:
    """Checks that the session's agents may use a kept workspace, creating it for them if new.

    Raises NotFound if it belongs to other agents and the opener may not share it.
    """
    workspace = session.workspace
    if workspace.host_path is not None:
        return session
    row = transaction.connection.execute(
        insert_into(workspaces, transaction.connection.dialect)
        .values(
            tenant=workspace.tenant,
            name=workspace.name,
            principal=session.principal,
            agents=session.agents,
            fresh=workspace.fresh,
            created_at=now(),
            last_used_at=now(),
        )
        .on_conflict_do_update(index_elements=["tenant", "name"], set_={"last_used_at": now()})
        .returning(workspaces)
    ).one()
    new_agents = set(session.agents).difference(row.agents)
    may_share = opener.role is Role.ADMIN or (
        opener.role is Role.APPROVER and row.principal == opener.name
    )
    if new_agents and not may_share:
        raise NotFound(
            f"There is no workspace {workspace.name} for {min(new_agents)}, and the name is taken. "
            "Choose another, or have an admin open the session with `agents`."
        )
    if row.deleted_at is not None:
        raise Conflict(f"The workspace {workspace.name} is being deleted. Try again shortly.")
    # When an operator opens someone else's workspace without naming agents, the default (the
    # built-in agent) must not gain access to it.
    return replace(session, agents=()) if new_agents and not agents_chosen else session


def note_use(transaction: Transaction, workspace: Workspace) -> None:
    if workspace.host_path is None:
        this = (workspaces.c.tenant == workspace.tenant, workspaces.c.name == workspace.name)
        transaction.connection.execute(update(workspaces).where(*this).values(last_used_at=now()))
