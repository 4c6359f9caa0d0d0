"""The real sync and the real writer between two folders, with no container and no database.

`Rig.moment` is called at each point where something else could happen, or the gateway could die.
"""

import asyncio
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from types import SimpleNamespace
from unittest.mock import AsyncMock

from gateway.core.errors import Unavailable
from gateway.core.sessions import Workspace
from gateway.sandboxes.backends.base import User
from gateway.sandboxes.config import SandboxConfig
from gateway.sandboxes.keepers.local import LocalKeeper
from gateway.sandboxes.sync.activity import Activity
from gateway.sandboxes.sync.base_tree import Base
from gateway.sandboxes.sync.folders import CopyFolder, CopyFolders
from gateway.sandboxes.sync.marks import read_marks
from gateway.sandboxes.sync.session_copy import SessionCopy
from gateway.sandboxes.sync.site import TREES, Site
from gateway.sandboxes.sync.threads import SyncDeps
from gateway.sandboxes.sync.worker import CopyWorker
from gateway.sandboxes.trees.copy_server import CopyServer
from gateway.sessions.changes.apply import BaseWriter
from gateway.store.contents import ChangeStorage, Contents
from tests.changes.edits import SCRATCH_NAME, is_secret

TOP = "/workspace"


def relative(path):
    return path.removeprefix(f"{TOP}/")


class NameRules:
    """Hides the secrets, and whatever has the name `denied`."""

    def __init__(self, denied=None):
        self.key, self.denied = f"denies {denied}", denied

    def hides(self, path):
        return is_secret(path) or self.denied in path.split("/")

    async def hidden(self, files, folders):
        return {path: "deny" for path in (*files, *folders) if self.hides(path)}

    def guards(self, path):
        return False

    async def required(self, paths):
        return {}

    hooks_need = guards
    labels, confidential, ignores_case = None, False, False


class Rig(LocalKeeper):
    def __init__(self, folder, moment, sent):
        """`sent` is told of each message to a sandbox."""
        self.folder, self.moment, self.sent = folder, moment, sent
        self.base = folder.resolve() / "base"
        self.base.mkdir(parents=True)
        (folder / "links").mkdir()
        self.bases = {TOP: self.base}
        self.contents = Contents(folder / "contents")
        self.writer = BaseWriter(ChangeStorage(self.contents, folder / "journals", None))
        self.rules = NameRules()
        self.boxes = []
        self.is_dead = False
        self._tasks = set()
        self.deps = SyncDeps(self, ThreadPoolExecutor(1), self._spawn, AsyncMock(), AsyncMock())

    async def entry_rules(self, session):
        return self.rules

    def tell(self, work, *args):
        if not self.is_dead:
            work(*args)

    def _spawn(self, work):
        self._tasks.add(task := asyncio.create_task(work))
        return task

    async def idle(self):
        while self._tasks:
            with suppress(Unavailable):
                await self._tasks.pop()

    def kill(self):
        """As `kill -9`: nothing that it writes or sends from now on arrives."""
        self.is_dead = True
        for box in self.boxes:
            for file in box.folder.path.iterdir():
                if file.is_file():
                    shutil.copyfile(file, self.folder / "draft")
                    (self.folder / "draft").replace(file)

    async def restart(self):
        await self._stop()
        self.is_dead = False
        for box in self.boxes:
            box.recall()

    async def aclose(self):
        await self._stop()
        self.deps.threads.shutdown()
        for box in self.boxes:
            box.server.close()

    async def _stop(self):
        await self.idle()
        for box in self.boxes:
            await box.disconnect()
        TREES.close_unused(at_once=True)


class Box:
    """One session's sandbox, which also stands for its runner."""

    earlier_trial_wrote = None

    def __init__(self, rig):
        self.rig = rig
        self.folder = CopyFolder(rig.folder / f"copy-{len(rig.boxes)}")
        self.tree = self.folder.tree(TOP)
        self.tree.mkdir(parents=True)
        self.server = CopyServer(lambda top: str(self.tree))
        self.recall()
        self.session = SimpleNamespace(id="first", workspace=Workspace("w", "t", rig.base))
        self.unlisted = self.is_dead = False
        self._copy = None
        rig.boxes.append(self)

    @property
    def copy(self):
        if self._copy is None:
            rig, user = self.rig, User(os.getuid(), os.getgid())
            bases = (Base(rig.base, TOP, user, (SCRATCH_NAME,), frozenset(), 10_000),)
            site = Site(bases, CopyFolders(rig.folder), rig.contents, SandboxConfig(), 1 << 30)
            self._copy = SessionCopy(
                rig.deps, lambda: self.session, self, site, self.activity, None
            )
        return self._copy

    def recall(self):
        self.activity = Activity(self.rig, self.folder, read_marks(self.folder))

    async def recheck(self, files):
        await self.copy.locked(CopyWorker.recheck, files)

    async def end_processes(self, reason):
        """Its commands are the test's own steps."""

    async def exchange(self, message):
        self._require_life()
        self.rig.sent(message)
        reply = self.server.answer(message)
        self._require_life()
        return reply

    async def aclose(self):
        self.is_dead = True

    def _require_life(self):
        self.rig.moment()
        if self.is_dead or self.rig.is_dead:
            raise Unavailable("The channel has closed.")

    async def disconnect(self):
        copy, self._copy = self._copy, None
        if copy:
            await copy.aclose()

    async def replace(self):
        """A new container mounts the same copy."""
        await self.rig.idle()
        await self.disconnect()
        self.server.close()
        self.server, self.is_dead = CopyServer(lambda top: str(self.tree)), False
