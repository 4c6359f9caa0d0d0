"""Ending a session, in the order that leaves nothing of it running.

No fault keeps a session alive. What cannot be finished now is finished when the fault has passed,
and meanwhile the session runs nothing and holds only the changes that have yet to land.
"""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial

import structlog

from gateway.calls.approvals.grants import Grants
from gateway.calls.changes.service import Changes
from gateway.calls.service import Calls
from gateway.calls.staging.shelf import drop_empty_work
from gateway.core.errors import CallgateError, Unavailable
from gateway.core.sandbox import Sandboxes
from gateway.core.sessions import Session
from gateway.sessions.registry import SessionRegistry

log = structlog.get_logger()
_DATABASE_RETRY_S = 0.5
# How long a caller waits for the last changes to land, once the session has ended.
_LONGEST_WAIT_S = 60


@dataclass(slots=True)
class _Closing:
    session: Session
    actor: str | None
    reason: str | None
    last_try: bool
    # Set when callers have no more reason to wait, though the work may go on.
    answerable: asyncio.Future[None] = field(default_factory=asyncio.Future)
    task: asyncio.Task[None] = field(init=False)

    def answer(self) -> None:
        if not self.answerable.done():
            self.answerable.set_result(None)


@dataclass(frozen=True, slots=True)
class SessionCloser:
    registry: SessionRegistry
    calls: Calls
    grants: Grants
    sandboxes: Sandboxes
    close_connections: Callable[[str], None]
    changes: Changes
    # Another replica could take over a session whose end is not in the database.
    has_replicas: bool
    # By session id.
    underway: dict[str, _Closing] = field(default_factory=dict)

    async def close(self, session: Session, actor: str | None, *, last_try: bool = False) -> None:
        """`actor` is None if the gateway ends it. It finishes even if the caller is cancelled.

        If its last changes cannot land, it stays `closing` in the registry, unless `last_try`.
        """
        task = self.begin(session, actor, last_try=last_try)
        answerable = self.underway[session.id].answerable
        await asyncio.wait([task, answerable], return_when=asyncio.FIRST_COMPLETED)
        if task.done():
            task.result()

    def begin(
        self,
        session: Session,
        actor: str | None,
        *,
        last_try: bool = False,
        reason: str | None = None,
    ) -> asyncio.Task[None]:
        if (closing := self.underway.get(session.id)) is None:
            closing = self.underway[session.id] = _Closing(session, actor, reason, last_try)
            closing.task = asyncio.create_task(self._close(closing))
            closing.task.add_done_callback(lambda _: self.underway.pop(session.id))
        return closing.task

    async def _close(self, closing: _Closing) -> None:
        session, was_open = closing.session, closing.session.id in self.registry.open
        watchdog = asyncio.create_task(self.sandboxes.endings.oversee(session))
        timer = None
        try:
            end = partial(self.registry.end, session, closing.actor, reason=closing.reason)
            await self._despite_outage(closing, end)
            timer = asyncio.get_running_loop().call_later(_LONGEST_WAIT_S, closing.answer)
            await self._despite_outage(closing, partial(self._stop_work, closing))
            why = await self._land_last(session)
            if why is not None and not closing.last_try:
                await self.sandboxes.endings.shrink(session)
                # That may have made the room that they need, or replaced a runner that hung.
                if (why := await self._land_last(session) if was_open else why) is not None:
                    log.warning("changes.not_landed", session_id=session.id, reason=why)
                    return
            if why is not None:
                log.error("changes.lost", session_id=session.id, reason=why)
            await self.sandboxes.release(session)
            await self._despite_outage(closing, partial(self.registry.closed, session.id))
        finally:
            watchdog.cancel()
            if timer:
                timer.cancel()

    async def _stop_work(self, closing: _Closing) -> None:
        self.close_connections(closing.session.id)
        await self.calls.stop_all_in(closing.session.id, closing.actor)
        await self.grants.end_with(closing.session.id)

    async def _land_last(self, session: Session) -> str | None:
        """Returns why changes may still be in the copy."""
        try:
            await self.changes.background.land_last(session)
            if session.staged:
                await drop_empty_work(self.changes.journal, session.id)
        except Exception as error:
            return error.detail if isinstance(error, CallgateError) else repr(error)
        return None

    async def _despite_outage(
        self, closing: _Closing, write: Callable[[], Awaitable[None]]
    ) -> None:
        """If the database cannot write, this first frees the session's space, which may cure it."""
        session, shrunk = closing.session, False
        while True:
            try:
                return await write()
            except Unavailable:
                if self.calls.supervisor.draining or (shrunk and self.has_replicas):
                    raise
            if shrunk:
                closing.answer()
                await asyncio.sleep(_DATABASE_RETRY_S)
            else:
                if not self.has_replicas:
                    self.registry.forget(session.id)
                self.close_connections(session.id)
                await self.sandboxes.endings.shrink(session)
                shrunk = True
