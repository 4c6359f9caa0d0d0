"""Who sent a session's calls, for the proxy, which trusts no name that a sandbox gives."""

from collections.abc import Collection

from sqlalchemy import select

from gateway.calls.record import CallRecord
from gateway.core.bounded import MB, BoundedCache
from gateway.store.database import Database
from gateway.store.tables import calls

_KNOWN_BYTES = 5 * MB
# Two ids and a name, which are all short.
_ENTRY_BYTES = 400


class CallSenders:
    """Implements `Senders`."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._known = BoundedCache[tuple[str, str], str](_KNOWN_BYTES)

    def note(self, record: CallRecord) -> None:
        """For a call that starts, so that its connections outlast an outage of the database."""
        self._known.keep((record.session_id, record.id), record.principal, _ENTRY_BYTES)

    async def of_call(self, session_id: str, call_id: str) -> str | None:
        if (session_id, call_id) not in self._known:
            this = calls.c.id == call_id, calls.c.session_id == session_id
            if (row := await self._database.row(select(calls.c.principal).where(*this))) is None:
                return None
            self._known.keep((session_id, call_id), row.principal, _ENTRY_BYTES)
        return self._known.get((session_id, call_id))

    async def of_session(self, session_id: str) -> Collection[str]:
        query = select(calls.c.principal).where(calls.c.session_id == session_id).distinct()
        return [row.principal for row in await self._database.rows(query)]
