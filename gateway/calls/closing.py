"""Ending a session, in the order that leaves nothing of it running."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from gateway.calls.approvals.grants import Grants
from gateway.calls.changes.service import Changes
from gateway.calls.service import Calls
from gateway.core.sandbox import Sandboxes
from gateway.core.sessions import Session
from gateway.sessions.registry import SessionRegistry


@dataclass(frozen=True, slots=True)
class SessionCloser:
    registry: SessionRegistry
    calls: Calls
    grants: Grants
    sandboxes: Sandboxes
    close_connections: Callable[[str], None]
    changes: Changes | None

    async def close(self, session: Session, actor: str | None) -> None:
        """`actor` is None if the gateway ends it. It finishes even if the caller is cancelled."""
        await asyncio.shield(self._close(session, actor))

    async def _close(self, session: Session, actor: str | None) -> None:
        await self.registry.end(session, actor)
        self.close_connections(session.id)
        await self.calls.stop_all_in(session.id, actor)
        await self.grants.end_with(session.id)
        if self.changes is not None:
            await self.changes.background.land_last(session)
        await self.sandboxes.release(session)
