"""Ending a session, in the order that leaves nothing of it running."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field

import structlog

from gateway.calls.approvals.grants import Grants
from gateway.calls.changes.service import Changes
from gateway.calls.service import Calls
from gateway.calls.staging.shelf import drop_empty_work
from gateway.core.errors import CallgateError
from gateway.core.sandbox import Sandboxes
from gateway.core.sessions import Session
from gateway.sessions.registry import SessionRegistry

log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class SessionCloser:
    registry: SessionRegistry
    calls: Calls
    grants: Grants
    sandboxes: Sandboxes
    close_connections: Callable[[str], None]
    changes: Changes
    # By session id.
    underway: dict[str, asyncio.Task[None]] = field(default_factory=dict)

    async def close(self, session: Session, actor: str | None, *, last_try: bool = False) -> None:
        """`actor` is None if the gateway ends it. It finishes even if the caller is cancelled.

        If its last changes cannot land, it stays `closing` in the registry, unless `last_try`.
        """
        await asyncio.shield(self.begin(session, actor, last_try=last_try))

    def begin(
        self,
        session: Session,
        actor: str | None,
        *,
        last_try: bool = False,
        reason: str | None = None,
    ) -> asyncio.Task[None]:
        if (task := self.underway.get(session.id)) is None:
            task = asyncio.create_task(self._close(session, actor, last_try, reason))
            self.underway[session.id] = task
            task.add_done_callback(lambda _: self.underway.pop(session.id))
        return task

    async def _close(
        self, session: Session, actor: str | None, last_try: bool, reason: str | None
    ) -> None:
        await self.registry.end(session, actor, reason=reason)
        self.close_connections(session.id)
        await self.calls.stop_all_in(session.id, actor)
        await self.grants.end_with(session.id)
        try:
            await self.changes.background.land_last(session)
            if session.staged:
                await drop_empty_work(self.changes.journal, session.id)
        except Exception as error:
            why = error.detail if isinstance(error, CallgateError) else repr(error)
            if not last_try:
                log.warning("changes.not_landed", session_id=session.id, reason=why)
                return
            log.error("changes.lost", session_id=session.id, reason=why)
        await self.sandboxes.release(session)
        await self.registry.closed(session.id)
