"""Scans a folder for one set of mount rules, and keeps the result up to date.

Sessions that have the same folder and rules share one watch.
"""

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
from gateway.host import system
from gateway.sandboxes.mounts.base_mounts import Root
from gateway.sandboxes.mounts.inotify import (
    ATTRIBUTES,
    IS_DIR,
    SELF_GONE,
    WRITTEN,
    Inotify,
    Notifier,
)
from gateway.sandboxes.mounts.mask_plan import Mask, MaskPlan, MaskPlanner
from gateway.sandboxes.mounts.rules import ancestors, within
from gateway.sandboxes.mounts.tree import Hit, Tree

log = structlog.get_logger()

# Long enough that the next session with a large mount need not scan it again.
_KEEP_UNUSED_S = 300
# After a flood of events, how long to wait before scanning the folder and watching it again.
_FLOOD_PAUSE_S = 0.25


class Subscriber(Protocol):
    def disturbed(self, path: str) -> None:
        """The path was created, removed or renamed."""

    def missed_events(self) -> None:
        """Events were lost. A rescan will report lasting changes, but not any that were undone."""

    def replanned(self) -> None:
        """The mask plan changed, or the scan failed."""


class FolderWatch:
    def __init__(self, notifier: Notifier, root: Root, memory: Path) -> None:
        target, mount_rules = root.target, root.mount_rules
        self.tree = Tree(
            str(root.source), target, mount_rules, functools.partial(notifier.watch, self)
        )
        self.plan = MaskPlan()
        self.subscribers: set[Subscriber] = set()
        self.last_used = time.monotonic()
        self._notifier = notifier
        self._inode = root.inode
        self._memory = memory
        self._hits: dict[str, Hit] = {}
        self._identities: dict[Mask, tuple[int, int] | None] = {}
        self._relevant_paths = {target}
        self._pending = {target}
        self._round: asyncio.Task[str | None] | None = None
        self._flooded = False
        self._gaps = self._gaps_scanned = 0

    @property
    def has_gap(self) -> bool:
        """Events were missed, and some paths may not be watched again yet."""
        return self._gaps != self._gaps_scanned

    @property
    def settled(self) -> bool:
        return self._notifier.is_prompt and not self._is_busy

    @property
    def has_rules(self) -> bool:
        return bool(self.tree.mount_rules)

    @property
    def _is_busy(self) -> bool:
        return bool(self._pending or self._round)

    async def settle(self) -> None:
        """Waits until every change so far is scanned: by the current round, then by the next."""
        await self._notifier.catch_up(self)
        for _ in range(2):
            if self._is_busy and (failure := await asyncio.shield(self._begin_round())):
                raise Unavailable(failure)

    async def aclose(self) -> None:
        self._notifier.forget(self)
        self._pending.clear()
        while self._round:
            await asyncio.shield(self._round)
            self._notifier.forget(self)
            self._pending.clear()

    def heard(self, watched: str, name: str, mask: int) -> None:
        path = f"{watched}/{name}" if name else watched
        if mask & (ATTRIBUTES | WRITTEN):
            # A masked or read-only file may have gained a hard link, a fixture may have changed,
            # or an unlistable folder may have become listable.
            hit = self._hits.get(path)
            if (hit and hit.unlistable) or not (name or mask & IS_DIR):
                self._queue_scan(path)
        elif mask & SELF_GONE and path != self.tree.target:
            return  # The parent folder's watch reports this, under the path's current name.
        elif mask & IS_DIR or path in self._relevant_paths or self.tree.index.may_matter(path):
            if path in self._relevant_paths:
                self._disturb(path)
            self._queue_scan(path)

    def missed_events(self, *, flooded: bool) -> None:
        self._gaps += 1
        self._flooded |= flooded
        self._tell(lambda subscriber: subscriber.missed_events())
        self._queue_scan(self.tree.target)

    def may_have_changed(self) -> None:
        self._queue_scan(self.tree.target)

    def _disturb(self, path: str) -> None:
        self._tell(lambda subscriber: subscriber.disturbed(path))

    def _tell(self, message: Callable[[Subscriber], None]) -> None:
        for subscriber in tuple(self.subscribers):
            message(subscriber)

    def _queue_scan(self, path: str) -> None:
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
            # If no events were missed, a replacement was already reported, and any other change is
            # harmless.
            self._notifier.drain()
            for path in changed if self.has_gap or not self._notifier.is_prompt else ():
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
        """Returns the new plan, and the mounted paths that may have been replaced meanwhile."""
        tree = self.tree
        if tree.target in paths:
            tree.watch(tree.target)
        # No event is sent when a folder above this one is renamed, so check the inode.
        status = tree.status(tree.target)
        if not status or status.st_ino != self._inode or stat.S_ISLNK(status.st_mode):
            raise Unavailable(f"What is mounted at {tree.target} was moved or replaced.")

        def below_another(path: str) -> bool:
            return not paths.isdisjoint(ancestors(path, tree.target))

        hits = {p: hit for p, hit in self._hits.items() if p not in paths and not below_another(p)}
        for path in paths:
            if not below_another(path):
                hits.update(tree.scan(path))
        if hits == self._hits and paths.isdisjoint(self._relevant_paths):
            return self.plan, []
        self._hits = hits
        plan = MaskPlanner(tree, self._memory, self._relevant_paths).plan(hits)
        before = self._identities
        self._identities = {mask: self._identity(mask) for mask in plan.masks}
        return plan, [mask.path for mask, was in before.items() if was != self._identity(mask)]

    def _identity(self, mask: Mask) -> tuple[int, int] | None:
        """A hidden file's inode is not mounted, so its number can be reused: add the ctime."""
        status = self.tree.status(mask.path)
        return (status.st_ino, status.st_ctime_ns if mask.hides else 0) if status else None


class FolderWatches:
    def __init__(self, link_memory: Callable[[Path], Path]) -> None:
        self._notifier = _new_notifier()
        self._link_memory = link_memory
        self._watches: dict[Root, FolderWatch] = {}
        self.drain = self._notifier.drain

    def of(self, root: Root) -> FolderWatch:
        key = replace(root, read_only=False)
        if key not in self._watches:
            self._watches[key] = FolderWatch(self._notifier, root, self._link_memory(root.source))
        return self._watches[key]

    async def close_unused(self) -> None:
        cutoff = time.monotonic() - _KEEP_UNUSED_S
        await self._close(lambda watch: not watch.subscribers and watch.last_used < cutoff)

    async def close_under(self, folder: Path) -> None:
        await self._close(lambda watch: within(watch.tree.source, str(folder)))

    async def aclose(self) -> None:
        await self._close(lambda _: True)
        self._notifier.close()

    async def _close(self, chosen: Callable[[FolderWatch], bool]) -> None:
        keys = [key for key, watch in self._watches.items() if chosen(watch)]
        for watch in [self._watches.pop(key) for key in keys]:
            await watch.aclose()


def _new_notifier() -> Notifier:
    if system.HAS_INOTIFY:
        return Inotify()
    # Linux installs have no watchdog.
    from gateway.sandboxes.mounts.late_notifier import LateNotifier

    return LateNotifier()
