"""Keeps a hung runner or a full disk from holding up the ending of a session."""

import asyncio

import structlog

from gateway.core.errors import Unavailable
from gateway.core.sessions import Session
from gateway.sandboxes.disk.guard import DiskGuard
from gateway.sandboxes.launcher import Launcher
from gateway.sandboxes.session_sandboxes import SessionSandboxes

log = structlog.get_logger()
# While its session is ending, a runner is asked this often, and has this long to answer.
_PING_EVERY_S, _SILENT_S = 1, 5


class SessionEndings:
    """Implements `gateway.core.sandbox.Endings`."""

    def __init__(self, sandboxes: SessionSandboxes, launcher: Launcher, disk: DiskGuard) -> None:
        self._sandboxes = sandboxes
        self._launcher = launcher
        self._disk = disk

    async def oversee(self, session: Session) -> None:
        while True:
            await asyncio.sleep(_PING_EVERY_S)
            if (sandbox := self._sandboxes.get(session.id)) is None:
                continue
            if self._disk.needs_space_of(session.id):
                await self.shrink(session)
            elif running := sandbox.running:
                try:
                    await asyncio.wait_for(running.runner.ping(), _SILENT_S)
                except Unavailable:
                    continue
                except TimeoutError:
                    running.runner.give_up("The sandbox stopped answering.")

    async def shrink(self, session: Session) -> None:
        try:
            shrinking = self._disk.shrink(self._sandboxes.open(session))
            await asyncio.shield(self._launcher.spawn(shrinking))
        except (Unavailable, OSError) as error:
            log.warning("session.not_shrunk", session_id=session.id, reason=str(error))
