"""Says whose each session, kept workspace and session grant is, and where exact grants hold.

Whoever has worked in a kept workspace, or in a session that an admin opened, keeps it.
"""

import posixpath
import re
from collections import defaultdict
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def _table(name: str, *plain: str, documents: tuple[str, ...] = ()) -> sa.TableClause:
    return sa.table(name, *map(sa.column, plain), *(sa.column(each, sa.JSON) for each in documents))


_tokens = _table("tokens", "tenant", "name", "role")
_calls = _table("calls", "session_id", "principal")
_sessions = _table(
    "sessions", "id", "tenant", "principal", "workspace", "host_path", documents=("agents",)
)
_workspaces = _table("workspaces", "tenant", "name", "principal", documents=("agents",))
_approvals = _table("approvals", "id", "principal", "status", documents=("shell", "question"))
_grants = _table("grants", "id", "session_id", "approval_id", "principal", documents=("rules",))


def upgrade() -> None:
    for table in ("sessions", "workspaces"):
        op.add_column(table, sa.Column("agents", sa.JSON(), nullable=False, server_default="[]"))
    op.add_column("grants", sa.Column("principal", sa.Text(), nullable=True))
    connection = op.get_bind()
    _name_agents(connection)
    _place_grants(connection)


def _name_agents(connection: sa.Connection) -> None:
    named = sa.select(_tokens.c.tenant, _tokens.c.name).where(_tokens.c.role == "agent")
    agents = {("default", "agent"), *map(tuple, connection.execute(named))}

    def own(tenant: str, opener: str) -> set[str]:
        names = {"agent"} if opener == "admin" else {opener}
        return {name for name in names if (tenant, name) in agents}

    senders = defaultdict(set)
    for session_id, principal in connection.execute(sa.select(_calls).distinct()):
        senders[session_id].add(principal)
    workers: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
    for row in connection.execute(sa.select(_sessions)).all():
        seen = {name for name in senders[row.id] if (row.tenant, name) in agents}
        names = own(row.tenant, row.principal)
        if (row.tenant, row.principal) not in agents:
            names |= seen
        this = _sessions.update().where(_sessions.c.id == row.id)
        connection.execute(this.values(agents=sorted(names)))
        if row.host_path is None:
            workers[row.tenant, row.workspace] |= seen | ({row.principal} & names)
    for row in connection.execute(sa.select(_workspaces)).all():
        names = own(row.tenant, row.principal) | workers[row.tenant, row.name]
        same = (_workspaces.c.tenant == row.tenant, _workspaces.c.name == row.name)
        connection.execute(_workspaces.update().where(*same).values(agents=sorted(names)))


def _place_grants(connection: sa.Connection) -> None:
    for grant in connection.execute(sa.select(_grants)).all():
        asked = sa.select(_approvals)
        approval = connection.execute(asked.where(_approvals.c.id == grant.approval_id)).first()
        # The approval may have been forgotten since, along with its call.
        folder = _folder(approval) if approval else "/workspace"
        principal = approval.principal if approval and grant.session_id else None
        this = _grants.update().where(_grants.c.id == grant.id)
        connection.execute(this.values(rules=_placed(grant.rules, folder), principal=principal))
    waiting = sa.select(_approvals).where(_approvals.c.status == "pending")
    for approval in connection.execute(waiting).all():
        question = dict(approval.question)
        for offer in ("exact_grant", "wider_grant"):
            question[offer] = _placed(question[offer], _folder(approval))
        this = _approvals.update().where(_approvals.c.id == approval.id)
        connection.execute(this.values(question=question))


def _folder(approval: Any) -> str:
    """Where its commands ran. If that is unclear, the grant is kept and matches nothing."""
    command, cwd = str(approval.question["input"].get("command", "")), approval.shell["cwd"]
    if first := re.match(r"\s*cd +(\w[\w./-]*|[./][\w./-]*) *&&", command):
        command, cwd = command[first.end() :], posixpath.normpath(posixpath.join(cwd, first[1]))
    return "an unknown folder" if re.search(r"\b(cd|pushd|popd)\b", command) else str(cwd)


def _placed(rules: list[dict[str, Any]], folder: str) -> list[dict[str, Any]]:
    return [
        {**rule, "folders": [folder]} if rule["tool"] == "Bash" and rule["exact"] else rule
        for rule in rules
    ]
