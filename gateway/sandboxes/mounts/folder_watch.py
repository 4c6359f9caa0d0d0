"""One scan of a folder for one set of guards, kept true by watching and shared by sessions."""

import asyncio
import functools
import stat
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Protocol

import structlog

from gateway.core.errors import Unavailable
from gateway.sandboxes.mounts import git
from gateway.sandboxes.mounts.base_mounts import Root
from gateway.sandboxes.mounts.fixtures import FixtureFinder
from gateway.sandboxes.mounts.inotify import (
    APPEARED,
    ATTRIBUTES,
    IS_DIR,
    SELF_GONE,
    WRITTEN,
    Inotify,
)
from gateway.sandboxes.mounts.mask_plan import Mask, MaskPlan, MaskPlanner
from gateway.sandboxes.mounts.rules import GIT_FOLDER, ancestors, within
from gateway.sandboxes.mounts.storage import fixture_memory
from gateway.sandboxes.mounts.tree import Hit, Tree

log = structlog.get_logger()

_COMMONDIR = f"{GIT_FOLDER}/commondir"
# Long enough that the next session on a large workspace need not scan it again.
_KEEP_UNUSED_S = 300
# How long a flood goes unwatched before the scan that watches it again.
_FLOOD_PAUSE_S = 0.25
_COMMONDIR_POLL_S = 0.01


class Subscriber(Protocol):
    def is_working_on(self, fixture: str) -> bool:
        """A call is running, in a sandbox that shows this fixture."""

    def disturbed(self, path: str) -> None:
        """The path was created, removed or renamed."""

    def missed_events(self) -> None:
        """A lasting change is still found and told, but not one that was undone again."""

    def replanned(self) -> None: ...


class FolderWatch:
    def __init__(self, inotify: Inotify, root: Root, memory: Path) -> None:
        target, mount_rules = root.target, root.mount_rules
        self.tree = Tree(
            str(root.source), target, mount_rules, functools.partial(inotify.watch, self)
        )
        self.plan = MaskPlan()
        self.subscribers: set[Subscriber] = set()
        self.last_used = time.monotonic()
        self._inotify = inotify
        self._inode = root.inode
        self._memory = memory
        self._changed_in_call: set[str] = set()
        self._finder = FixtureFinder(self.tree, fixture_memory(memory), self._changed_in_call)
        self._guards_git = any(mount_rule.pattern.root == GIT_FOLDER for mount_rule in mount_rules)
        self._hits: dict[str, Hit] = {}
        self._identities: dict[Mask, tuple[int, int] | None] = {}
        self._interest = {target}
        self._pending = {target}
        self._round: asyncio.Task[str | None] | None = None
        self._flooded = self._polling = False
        self._gaps = self._gaps_scanned = 0

    @property
    def has_gap(self) -> bool:
        """Events were missed, and some paths may not be watched again yet."""
        return self._gaps != self._gaps_scanned

    @property
    def settled(self) -> bool:
        return not self._pending and self._round is None

    async def settle(self) -> None:
        """Takes in every change heard of so far: the round under way, then what has queued."""
        for _ in range(2):
            if not self.settled and (failure := await asyncio.shield(self._begin_round())):
                raise Unavailable(failure)

    async def aclose(self) -> None:
        self._inotify.forget(self)
        self._pending.clear()
        while self._round:
            await asyncio.shield(self._round)
            self._inotify.forget(self)
            self._pending.clear()

    def heard(self, watched: str, name: str, mask: int) -> None:
        path = f"{watched}/{name}" if name else watched
        if mask & (WRITTEN | APPEARED) and path in self._interest:
            if any(subscriber.is_working_on(path) for subscriber in self.subscribers):
                self._changed_in_call.add(path)
            else:
                self._changed_in_call.discard(path)
        if mask & (ATTRIBUTES | WRITTEN):
            # A covered file may have gained a name, a fixture changed, or a closed folder opened.
            hit = self._hits.get(path)
            if (hit and hit.unlistable) or not (name or mask & IS_DIR):
                self._look_at(path)
        elif mask & SELF_GONE and path != self.tree.target:
            return  # Its folder reports that, under the name that it has now.
        elif path == _COMMONDIR and mask & APPEARED and self._guards_git:
            self._remove_commondir()
        elif mask & IS_DIR or path in self._interest or self.tree.sieve.may_matter(path):
            if path in self._interest:
                self._disturb(path)
            self._look_at(path)

    def missed_events(self, *, flooded: bool) -> None:
        self._gaps += 1
        self._changed_in_call.clear()
        self._flooded |= flooded
        self._tell(lambda subscriber: subscriber.missed_events())
        self._look_at(self.tree.target)
        if self._guards_git and not self._polling:
            self._poll_for_commondir()

    def _poll_for_commondir(self) -> None:
        self._remove_commondir()
        self._polling = self.has_gap and self._round is not None
        if self._polling:
            asyncio.get_running_loop().call_later(_COMMONDIR_POLL_S, self._poll_for_commondir)

    def _remove_commondir(self) -> None:
        # With no subscriber too: a sandbox's processes outlive its view for a moment.
        if git.remove_commondir(self.tree.host(GIT_FOLDER)):
            log.warning("sandbox.commondir_removed", workspace=self.tree.source)

    def _disturb(self, path: str) -> None:
        self._tell(lambda subscriber: subscriber.disturbed(path))

    def _tell(self, message: Callable[[Subscriber], None]) -> None:
        for subscriber in tuple(self.subscribers):
            message(subscriber)

    def _look_at(self, path: str) -> None:
        self._pending.add(path)
        self._begin_round()

    def _begin_round(self) -> asyncio.Task[str | None]:
        if self._round is None:
            self._round = asyncio.create_task(self._run_round())
        return self._round

    async def _run_round(self) -> str | None:
        if self._flooded:
            await asyncio.sleep(_FLOOD_PAUSE_S)
            self._flooded = False
        paths, self._pending = self._pending, set()
        gaps, failure = self._gaps, None
        try:
            plan, changed = await asyncio.to_thread(self._rescan, paths)
        except Exception as error:
            log.warning("sandbox.scan_failed", folder=self.tree.source, error=repr(error))
            failure = str(error) or repr(error)  # Empty text would be read as success.
            self._pending = {self.tree.target}
            plan, changed = self.plan, []
        if changed:
            # With no gap, a replacement has been heard, and any other change is harmless.
            self._inotify.drain()
            for path in changed if self.has_gap else ():
                self._disturb(path)
        if not failure:
            self._gaps_scanned = gaps
        self._round = None
        if self._pending and not failure:
            self._begin_round()
        if failure or plan != self.plan:
            self.plan = plan
            self._tell(lambda subscriber: subscriber.replanned())
        return failure

    def _rescan(self, paths: set[str]) -> tuple[MaskPlan, list[str]]:
        """The plan, and the covered paths that may have been replaced since the last."""
        tree = self.tree
        if tree.target in paths:
            tree.watch(tree.target)
        # No watch hears of a folder above this one being renamed.
        status = tree.status(tree.target)
        if not status or status.st_ino != self._inode or stat.S_ISLNK(status.st_mode):
            raise Unavailable(f"What is mounted at {tree.target} was moved or replaced.")

        def below_another(path: str) -> bool:
            return not paths.isdisjoint(ancestors(path, tree.target))

        hits = {p: hit for p, hit in self._hits.items() if p not in paths and not below_another(p)}
        for path in paths:
            if not below_another(path):
                hits.update(tree.scan(path))
        if hits == self._hits and paths.isdisjoint(self._interest):
            return self.plan, []
        self._hits = hits
        plan = MaskPlanner(self._finder, self._memory, self._interest).plan(hits)
        before = self._identities
        self._identities = {mask: self._identity(mask) for mask in plan.masks}
        return plan, [mask.path for mask, was in before.items() if was != self._identity(mask)]

    def _identity(self, mask: Mask) -> tuple[int, int] | None:
        """Only a mask does not hold its path's inode, whose number a new file may then get."""
        status = self.tree.status(mask.path)
        return (status.st_ino, status.st_ctime_ns if mask.hides else 0) if status else None


class FolderWatches:
    def __init__(self, link_memory: Callable[[Path], Path]) -> None:
        self._inotify = Inotify()
        self._link_memory = link_memory
        self._watches: dict[Root, FolderWatch] = {}
        self.drain = self._inotify.drain

    def of(self, root: Root) -> FolderWatch:
        key = replace(root, read_only=False)
        if key not in self._watches:
            self._watches[key] = FolderWatch(self._inotify, root, self._link_memory(root.source))
        return self._watches[key]

    async def close_unused(self) -> None:
        cutoff = time.monotonic() - _KEEP_UNUSED_S
        await self._close(lambda watch: not watch.subscribers and watch.last_used < cutoff)

    async def close_under(self, folder: Path) -> None:
        await self._close(lambda watch: within(watch.tree.source, str(folder)))

    async def aclose(self) -> None:
        await self._close(lambda _: True)
        self._inotify.close()

    async def _close(self, chosen: Callable[[FolderWatch], bool]) -> None:
        keys = [key for key, watch in self._watches.items() if chosen(watch)]
        for watch in [self._watches.pop(key) for key in keys]:
            await watch.aclose()
