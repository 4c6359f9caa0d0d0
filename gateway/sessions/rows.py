"""A session to and from its row."""

from pathlib import Path

from gateway.core.api_models import SessionView
from gateway.core.sessions import Mode, Session, ShellState, Workspace
from gateway.core.values import JsonObject
from gateway.store.database import AnyRow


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
    )


def view_from(row: AnyRow) -> SessionView:
    return SessionView.model_validate({**row._asdict(), "cwd": row.shell["cwd"]})


def columns_of(session: Session) -> JsonObject:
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
    }
