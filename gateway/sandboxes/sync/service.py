"""The package's entry point: gives each session's sandbox its copy."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from sqlalchemy import select

from gateway.core.changes import FileChange
from gateway.core.copies import EntrySource
from gateway.core.errors import NotFound, Unavailable
from gateway.core.keepers import Keepers, Result
from gateway.core.sessions import Session
from gateway.sandboxes.channel import Runner
from gateway.sandboxes.config import SandboxConfig
from gateway.sandboxes.stages.origins import Origins
from gateway.sandboxes.sync.activity import Activity
from gateway.sandboxes.sync.background import Background
from gateway.sandboxes.sync.base_tree import Base
from gateway.sandboxes.sync.folders import CopyFolder, CopyFolders, inheritance_key
from gateway.sandboxes.sync.marks import Marks, read_marks
from gateway.sandboxes.sync.reach import NOT_LOOKED, Reach
from gateway.sandboxes.sync.session_copy import SessionCopy
from gateway.sandboxes.sync.site import TREES, Site
from gateway.sandboxes.sync.threads import SyncDeps, rules_for_threads
from gateway.sandboxes.sync.worker import CopyWorker
from gateway.store.contents import Contents
from gateway.store.database import Database
from gateway.store.tables import change_sets

# A thread spends most of its time waiting for a runner, and each copy uses one at a time.
# They start on demand, and must outnumber sandboxes, or silent runners could hold them all.
_THREADS = 16_384
_SEAL_S = 3


@dataclass(slots=True)
class _Served:
    activity: Activity
    copy: SessionCopy | None = None
    background: asyncio.Task[None] | None = None
    closing: asyncio.Task[None] | None = None


class Copies:
    def __init__(
        self,
        keepers: Keepers,
        folders: CopyFolders,
        contents: Contents,
        rules: EntrySource,
        undo_bytes: int,
        spawn: Callable[[Coroutine[Any, Any, Any]], asyncio.Task[Any]],
    ) -> None:
        self.on_changes: Callable[[Session], Awaitable[None]] | None = None
        # Raises Unavailable if the disk cannot take that many bytes of the session's changes.
        self.require_room: Callable[[Session, int], Awaitable[None]] | None = None
        self.database: Database | None = None
        self._keepers = keepers
        self._folders = folders
        self._contents = contents
        self._undo_bytes = undo_bytes
        self._threads = ThreadPoolExecutor(_THREADS, "sync")
        self._deps = SyncDeps(rules, self._threads, spawn, self._require_room, self._is_stored)
        self._served: dict[str, _Served] = {}

    def of(self, session_id: str) -> SessionCopy | None:
        served = self._served.get(session_id)
        return served.copy if served else None

    async def provide(
        self, session: Session, bases: tuple[Base, ...], config: SandboxConfig
    ) -> None:
        """Makes the stages, and the folder of the copy, for a sandbox that is about to start."""
        rules = await self._deps.rules.entry_rules(session)
        if session.staged:
            asking = rules_for_threads(rules, require_room=partial(self._require_room, session))
            await self._at(session, self._site(bases, config).make_stages, asking)
        key = inheritance_key(session.workspace, bases, rules.key)
        await self._at(session, self._folders.provide, session.id, key)
        await self.recall(session)

    async def recall(self, session: Session) -> None:
        """Reads what was noted of the session's calls. `connect` needs that."""
        if session.id not in self._served and (marks := await self._marks(session)):
            keeper, folder = self._keepers.of(session.workspace), self._folders.of(session.id)
            self._served.setdefault(session.id, _Served(Activity(keeper, folder, marks)))

    def connect(
        self,
        session: Callable[[], Session],
        runner: Runner,
        bases: tuple[Base, ...],
        config: SandboxConfig,
    ) -> SessionCopy:
        """`session` gives the session as it is at any later time."""
        if (served := self._served.get(session().id)) is None:
            raise Unavailable("The session's copy is lost.")
        site = self._site(bases, config)
        served.copy = SessionCopy(
            self._deps, session, runner, site, served.activity, served.closing
        )

        async def take_changes() -> None:
            if self.on_changes:
                await asyncio.shield(self._deps.spawn(_awaited(self.on_changes(session()))))

        if not session().runs_server:
            served.background = asyncio.create_task(Background(served.copy, take_changes).run())
        return served.copy

    def disconnect(self, session_id: str) -> None:
        """The sandbox has stopped. What it left in the copy waits for the next one."""
        served = self._served.get(session_id)
        if served and served.copy:
            if served.background:
                served.background.cancel()
            served.closing = self._deps.spawn(served.copy.aclose())
            served.copy = served.background = None

    async def may_have_changes(self, session: Session) -> bool:
        if served := self._served.get(session.id):
            return served.activity.unsettled or bool(served.copy and served.copy.runner.unlisted)
        marks = await self._marks(session)
        return marks is not None and marks.unsettled

    async def forget(self, session_id: str) -> None:
        """This replica no longer serves the session."""
        self.disconnect(session_id)
        if (served := self._served.pop(session_id, None)) and served.closing:
            await asyncio.wait([served.closing])

    async def seal(self, session: Session) -> None:
        """Prepares an ended session's copy for `retire`, unless its runner is slow to answer."""
        if self._folders.inheritable and (copy := self.of(session.id)) and _is_inheritable(session):
            await asyncio.wait([self._deps.spawn(copy.seal())], timeout=_SEAL_S)

    async def retire(self, session: Session) -> None:
        """Keeps an ended session's copy for a later one, if one could use it."""
        if not self._folders.inheritable:  # Its keeper may be asleep, and ending should not wait.
            return
        if _is_inheritable(session):
            await self._at(session, self._folders.retire, session.id)
        elif session.staged:  # It is as large as the workspace, and ending should not wait.
            await self._at(session, self._folders.expire, session.id)

    async def reach(
        self, session: Session, bases: tuple[Base, ...], config: SandboxConfig, *, wake: bool
    ) -> Reach:
        if not (wake or self._keepers.of(session.workspace).awake):
            return NOT_LOOKED
        copy = self.of(session.id)
        if copy and copy.is_attached and copy.site.bases == bases:
            with suppress(Unavailable):  # Its sandbox has just stopped.
                return await copy.locked(CopyWorker.reach)
        rules = rules_for_threads(await self._deps.rules.entry_rules(session))
        try:
            return await self._at(session, self._site(bases, config).reach, rules)
        except _NoStorage:
            return Reach()

    async def origins(
        self,
        session: Session,
        find_bases: Callable[[], tuple[Base, ...]],
        config: SandboxConfig,
        files: Sequence[FileChange],
    ) -> Origins:
        rules = rules_for_threads(await self._deps.rules.entry_rules(session))
        site = self._site(await self._deps.run(find_bases), config)
        return await self._at(session, site.origins, rules, files)

    async def tidy(self) -> None:
        await self._deps.run(TREES.close_unused)

    async def aclose(self) -> None:
        await asyncio.gather(*map(self.forget, tuple(self._served)))
        await asyncio.to_thread(TREES.close_unused, at_once=True)
        self._threads.shutdown(wait=False)

    async def _require_room(self, session: Session, size: int) -> None:
        if self.require_room:
            await self.require_room(session, size)

    async def _is_stored(self, set_id: str) -> bool:
        query = select(change_sets.c.id).where(change_sets.c.id == set_id)
        return self.database is not None and await self.database.row(query) is not None

    def _site(self, bases: tuple[Base, ...], config: SandboxConfig) -> Site:
        return Site(bases, self._folders, self._contents, config, self._undo_bytes)

    async def _marks(self, session: Session) -> Marks | None:
        try:
            return await self._at(session, _marks_if_any, self._folders.of(session.id))
        except _NoStorage:
            return None

    async def _at(self, session: Session, work: Callable[..., Result], *args: object) -> Result:
        """Has the session's keeper do it. Raises Unavailable."""
        keeper = self._keepers.of(session.workspace)
        try:
            return await self._deps.run(partial(keeper.run, work, *args))
        except NotFound as error:
            raise _NoStorage(error.detail) from error


class _NoStorage(Unavailable):
    """The workspace has been deleted, or no sandbox has needed it yet."""


def _marks_if_any(folder: CopyFolder) -> Marks | None:
    with suppress(FileNotFoundError):
        return read_marks(folder)
    return None


def _is_inheritable(session: Session) -> bool:
    return not (session.workspace.fresh or session.runs_server or session.staged)


async def _awaited(work: Awaitable[None]) -> None:
    await work
