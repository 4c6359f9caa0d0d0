"""The package's entry point: gives each session's sandbox its copy."""

import asyncio
import shutil
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from gateway.core.changes import FileChange
from gateway.core.copies import EntrySource
from gateway.core.errors import Unavailable
from gateway.core.sessions import Session
from gateway.sandboxes.channel import Runner
from gateway.sandboxes.config import SandboxConfig
from gateway.sandboxes.stages.cloning import Treatment
from gateway.sandboxes.stages.folders import make_stages
from gateway.sandboxes.stages.origins import Origins, origins_of
from gateway.sandboxes.sync.activity import Activity
from gateway.sandboxes.sync.background import Background
from gateway.sandboxes.sync.base_tree import Base, BaseTrees
from gateway.sandboxes.sync.entering import CopySettings
from gateway.sandboxes.sync.folders import CopyFolders, Marks, inheritance_key
from gateway.sandboxes.sync.memory import Memory
from gateway.sandboxes.sync.reach import Reach, reach_of
from gateway.sandboxes.sync.rules import Rules
from gateway.sandboxes.sync.session_copy import SessionCopy
from gateway.sandboxes.sync.syncer import Syncer
from gateway.sandboxes.sync.threads import SyncDeps, rules_for_threads
from gateway.store.contents import Contents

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
        folders: CopyFolders,
        contents: Contents,
        rules: EntrySource,
        undo_bytes: int,
        spawn: Callable[[Coroutine[Any, Any, Any]], asyncio.Task[Any]],
    ) -> None:
        self.on_changes: Callable[[Session], Awaitable[None]] | None = None
        self._folders = folders
        self._undo_bytes = undo_bytes
        self._threads = ThreadPoolExecutor(_THREADS, "sync")
        self._deps = SyncDeps(BaseTrees(), contents, rules, self._threads, spawn)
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
            settings = self._settings(tuple(base.unstaged() for base in bases), config)
            await self._deps.run(partial(self._stage, bases, settings, rules_for_threads(rules)))
        key = inheritance_key(session.workspace, bases, rules.key)
        await self._deps.run(partial(self._folders.provide, session.id, key))

    def connect(
        self,
        session: Callable[[], Session],
        runner: Runner,
        bases: tuple[Base, ...],
        config: SandboxConfig,
    ) -> SessionCopy:
        """`session` gives the session as it is at any later time."""
        folder = self._folders.of(session_id := session().id)
        if session_id not in self._served:
            try:
                self._served[session_id] = _Served(Activity(Marks(folder)))
            except OSError as error:
                raise Unavailable(f"The session's copy is lost: {error.strerror}.") from error
        served, settings = self._served[session_id], self._settings(bases, config)
        served.copy = SessionCopy(
            self._deps, session, runner, bases, folder, settings, served.activity, served.closing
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

    async def may_have_changes(self, session_id: str) -> bool:
        if served := self._served.get(session_id):
            return served.activity.marks.unsettled or bool(
                served.copy and served.copy.runner.unlisted
            )

        def stored() -> bool:
            with suppress(FileNotFoundError), closing(Marks(self._folders.of(session_id))) as marks:
                return marks.unsettled
            return False

        return await self._deps.run(stored)

    async def forget(self, session_id: str) -> None:
        """This replica no longer serves the session."""
        self.disconnect(session_id)
        if served := self._served.pop(session_id, None):
            if served.closing:
                await asyncio.wait([served.closing])
            served.activity.marks.close()

    async def seal(self, session: Session) -> None:
        """Prepares an ended session's copy for `retire`, unless its runner is slow to answer."""
        if (copy := self.of(session.id)) and _is_inheritable(session):
            await asyncio.wait([self._deps.spawn(copy.seal())], timeout=_SEAL_S)

    async def retire(self, session: Session) -> None:
        """Keeps an ended session's copy for a later one, if one could use it."""
        if _is_inheritable(session):
            await self._deps.run(partial(self._folders.retire, session.id))
        elif session.staged:  # It is as large as the workspace, and ending should not wait.
            await self._deps.run(partial(self._folders.expire, session.id))

    async def reach(
        self, session: Session, bases: tuple[Base, ...], config: SandboxConfig
    ) -> Reach:
        copy = self.of(session.id)
        if copy and copy.is_attached and copy.bases == bases:
            with suppress(Unavailable):  # Its sandbox has just stopped.
                return await copy.locked(reach_of)
        rules = rules_for_threads(await self._deps.rules.entry_rules(session))

        def without_sandbox() -> Reach:
            # Asking about a session does not make its stage.
            present = tuple(b if b.folder.exists() else b.unstaged() for b in bases)
            with closing(self._without_runner(present, self._settings(present, config))) as syncer:
                return reach_of(syncer, rules)

        return await self._deps.run(without_sandbox)

    async def origins(
        self,
        session: Session,
        find_bases: Callable[[], tuple[Base, ...]],
        config: SandboxConfig,
        files: Sequence[FileChange],
    ) -> Origins:
        rules = rules_for_threads(await self._deps.rules.entry_rules(session))

        def look() -> Origins:
            staged = find_bases()
            real = tuple(base.unstaged() for base in staged)
            with closing(self._without_runner(real, self._settings(real, config))) as syncer:
                return origins_of(staged, syncer, rules, files)

        return await self._deps.run(look)

    async def tidy(self) -> None:
        await self._deps.run(self._deps.trees.close_unused)

    async def aclose(self) -> None:
        await asyncio.gather(*map(self.forget, tuple(self._served)))
        await asyncio.to_thread(self._deps.trees.close_unused, at_once=True)
        self._threads.shutdown(wait=False)

    def _without_runner(self, bases: tuple[Base, ...], settings: CopySettings) -> Syncer:
        deps = self._deps
        return Syncer(bases, deps.trees, _no_runner, Memory(None), deps.contents, settings)

    def _stage(self, bases: tuple[Base, ...], settings: CopySettings, rules: Rules) -> None:
        """Blocks. `settings` are those of the bases that the stages are cloned from."""
        if not (missing := [base for base in bases if not base.folder.exists()]):
            return
        origins = tuple(base.unstaged() for base in bases)
        with closing(self._without_runner(origins, settings)) as syncer:
            entering = syncer.entering
            entering.notice(rules)
            entering.limits.check_entering(entering.due)
            hidden = entering.visibility.hidden() - entering.withheld
            # A link changes a file's ctime, which git takes for an edit if it tracks the file.
            hidden -= syncer.git.tracked_in_base(hidden)
            treatment = Treatment(syncer.view.excluded, hidden, entering.base_scratch)
        for base in missing:
            memory = self._folders.fixture_memory(base.folder)
            with suppress(FileNotFoundError):
                shutil.copyfile(settings.fixture_memory[base.top], memory)
        with self._folders.holding(base.host_folder for base in missing):
            make_stages(bases, treatment, settings.seed_bytes)

    def _settings(self, bases: tuple[Base, ...], config: SandboxConfig) -> CopySettings:
        kept = [base.top for base in bases if base.scratch_names is None]
        return CopySettings(
            fixture_memory={b.top: self._folders.fixture_memory(b.folder) for b in bases},
            kept_scratch=dict.fromkeys(kept, config.scratch_names),
            max_bytes=config.max_copy_mb << 20,
            seed_bytes=config.scratch_seed_mb << 20,
            undo_bytes=self._undo_bytes,
        )


def _is_inheritable(session: Session) -> bool:
    return not (session.workspace.fresh or session.runs_server or session.staged)


async def _awaited(work: Awaitable[None]) -> None:
    await work


def _no_runner(message: bytes) -> Future[bytes]:
    raise Unavailable("The session has no sandbox.")
