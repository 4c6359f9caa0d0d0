"""What the disk's guard reads from the database, and the event that it writes there."""

from sqlalchemy import func, or_, select

from gateway.core.events import DISK_STOPPED, Event
from gateway.core.values import JsonObject
from gateway.sandboxes.disk.accounts import Account, Cause
from gateway.sandboxes.disk.levels import Level
from gateway.sandboxes.disk.measures import Amount
from gateway.store.database import Database
from gateway.store.tables import change_sets

# The rest are kept only for undo, which `undo.max_mb` bounds.
_CANNOT_EXPIRE = or_(change_sets.c.state == "pending", change_sets.c.staging == "staged")


async def stored_for(database: Database, session_id: str) -> int:
    """The bytes of the session's change sets that wait for approval or on a stage."""
    own = change_sets.c.session_id == session_id
    size = select(func.sum(change_sets.c.size)).where(own, _CANNOT_EXPIRE)
    return int(await database.read(lambda connection: connection.scalar(size)) or 0)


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
