"""What the disk's guard reads from the database, and the event that it writes there."""

from sqlalchemy import Connection, func, or_, select

from gateway.core.events import DISK_STOPPED, Event
from gateway.core.sessions import Workspace
from gateway.core.values import JsonObject
from gateway.sandboxes.disk.accounts import Account, Cause
from gateway.sandboxes.disk.levels import Level
from gateway.sandboxes.disk.measures import Amount
from gateway.store.database import Database
from gateway.store.tables import change_sets, sessions, workspaces

# The rest are kept only for undo, which `undo.max_mb` bounds.
_CANNOT_EXPIRE = or_(change_sets.c.state == "pending", change_sets.c.staging == "staged")


async def stored_for(database: Database, session_id: str) -> int:
    """The bytes of the session's change sets that wait for approval or on a stage."""
    own = change_sets.c.session_id == session_id
    size = select(func.sum(change_sets.c.size)).where(own, _CANNOT_EXPIRE)
    return int(await database.read(lambda connection: connection.scalar(size)) or 0)


async def left_behind_by(database: Database, tenant: str) -> tuple[list[Workspace], int] | None:
    """Its kept workspaces, and the bytes of its change sets. None if it is the only tenant."""
    another = select(sessions.c.id).where(sessions.c.tenant != tenant).limit(1)
    names = select(workspaces.c.name).where(workspaces.c.tenant == tenant)
    unexpired = change_sets.c.tenant == tenant, change_sets.c.stored.is_not(None)
    size = select(func.sum(change_sets.c.size)).where(*unexpired)

    def read(connection: Connection) -> tuple[list[Workspace], int] | None:
        if connection.scalar(another) is None:
            return None
        kept = [Workspace(name, tenant) for name in connection.scalars(names)]
        return kept, int(connection.scalar(size) or 0)

    return await database.read(read)


def stop_event(
    account: Account, cause: Cause, held: Amount, level: Level | None, *, cleared: bool
) -> Event:
    details: JsonObject = {
        "cause": cause,
        "bytes": held.bytes,
        "files": held.files,
        "limit_bytes": account.limit,
        "free_bytes": level.free.bytes if level else None,
        "cleared": cleared,
    }
    return Event(DISK_STOPPED, account.tenant, session_id=account.session_id, details=details)
