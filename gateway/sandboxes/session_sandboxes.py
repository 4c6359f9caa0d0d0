"""Keeps track of this replica's sessions' sandboxes, and removes what ended sessions leave."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress

from gateway.core.errors import Unavailable
from gateway.core.sessions import Session, Workspace
from gateway.sandboxes.launcher import Launcher
from gateway.sandboxes.session_sandbox import REMOVAL_S, SessionSandbox
from gateway.sandboxes.state import SandboxStates


class SessionSandboxes:
    """The `SessionSandbox` of each session that this replica serves."""

    def __init__(self, states: SandboxStates, launcher: Launcher) -> None:
        self._states = states
        self._launcher = launcher
        self._by_id: dict[str, SessionSandbox] = {}
        # The ids of ended sessions whose files may still be there.
        self._undeleted: set[str] = set()

    def __iter__(self) -> Iterator[SessionSandbox]:
        return iter(tuple(self._by_id.values()))

    def ids(self) -> set[str]:
        return set(self._by_id)

    def get(self, session_id: str) -> SessionSandbox | None:
        return self._by_id.get(session_id)

    def open(self, session: Session) -> SessionSandbox:
        """Gets or creates it. Raises Unavailable if the session is not this replica's to serve."""
        if sandbox := self._by_id.get(session.id):
            self._states.require_held(sandbox.record)
            sandbox.session = session
        else:
            record = self._states.open(session.id)
            sandbox = SessionSandbox(session, record, self._states, self._launcher)
            self._by_id[session.id] = sandbox
        return sandbox

    async def release(self, session_id: str, *, keep_copy: bool = True) -> None:
        """Removes an ended session's container and home. Its copy may be kept for another."""
        self._states.end(session_id)
        copies, removed = self._launcher.copies, True
        if sandbox := self._by_id.pop(session_id, None):
            if keep_copy:
                await copies.seal(sandbox.session)
            closing = self._launcher.spawn(sandbox.close("its session ended"))
            await asyncio.wait([closing], timeout=REMOVAL_S)
            removed = closing.done() and not self._states.leftovers()
        await copies.forget(session_id)
        # A container that could not be removed still has the copy mounted.
        if sandbox and removed and keep_copy:
            with suppress(Unavailable):
                await copies.retire(sandbox.session)
        if not (await self._delete_files(session_id) and removed):
            self._undeleted.add(session_id)

    async def delete_what_is_left(self) -> None:
        """Tries again for the sessions that ended while the engine or the disk was failing."""
        for session_id in tuple(self._undeleted):
            if not self._states.is_removing(session_id) and await self._delete_files(session_id):
                self._undeleted.discard(session_id)

    async def _delete_files(self, session_id: str) -> bool:
        try:
            await self._launcher.volumes.delete_home(session_id)
        except (Unavailable, OSError):
            return False
        return True

    async def abandon(self, session_id: str) -> None:
        self._states.lose(session_id)
        if sandbox := self._by_id.pop(session_id, None):
            await asyncio.shield(self._launcher.spawn(sandbox.leave_or_close("it was taken over")))
        await self._launcher.copies.forget(session_id)

    async def delete_workspace(self, workspace: Workspace) -> None:
        if workspace.host_path is not None:
            return
        for sandbox in self:
            if sandbox.session.workspace == workspace:
                sandbox.stop("its workspace was deleted")
        await self._launcher.volumes.delete_workspace(workspace)
