"""One session's view of the files: the mounts that it needs now, and whether its own still hold."""

import hashlib
import os
import stat
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from gateway.core.boundary import BoundaryRules
from gateway.sandboxes.backends.base import Mount
from gateway.sandboxes.mounts.base_mounts import Ground, Root
from gateway.sandboxes.mounts.folder_watch import Surveys
from gateway.sandboxes.mounts.mask_plan import Cover, Plan
from gateway.sandboxes.mounts.storage import Storage


@dataclass(frozen=True, slots=True)
class Layout:
    mounts: tuple[Mount, ...]
    masked: tuple[str, ...]
    read_only: tuple[str, ...]
    # Each mount that the boundary rests on, with the host path that it covers.
    anchors: dict[str, str]
    git_excludes: tuple[str, ...]
    unenforced: tuple[str, ...]
    # Secret-named paths that stay visible, and those that nothing but their name hides.
    fixtures: frozenset[str] = frozenset()
    secrets: frozenset[str] = frozenset()

    def fingerprint(self, *extra: object) -> str:
        """Tells a later gateway whether the same files are still under the mounts. It blocks."""
        identities = [_identity(host) for host in self.anchors.values()]
        return hashlib.sha256(ascii((self.mounts, identities, extra)).encode()).hexdigest()[:32]


class View:
    def __init__(
        self, ground: Ground, rules: BoundaryRules, surveys: Surveys, storage: Storage
    ) -> None:
        self.ground = ground
        self.rules = rules
        # A path that changed under one of the mounts that are held.
        self.lost: str | None = None
        self.missed = False
        self.on_change: Callable[[], None] = lambda: None
        self._drain = surveys.drain
        self._storage = storage
        self._held: dict[str, str] = {}
        self._fixtures: frozenset[str] = frozenset()
        self._busy = False
        self._seen: Sequence[Plan] = ()
        self._surveys = [surveys.of(root) for root in ground.roots]
        for survey in self._surveys:
            survey.subscribers.add(self)

    def close(self) -> None:
        for survey in self._surveys:
            survey.subscribers.discard(self)
            survey.last_used = time.monotonic()

    def set_busy(self, busy: bool) -> None:
        """Changes made so far are heard first, so that each is put down to the right time."""
        if self._fixtures:
            self._drain()
        self._busy = busy

    def is_working_on(self, fixture: str) -> bool:
        return self._busy and fixture in self._fixtures

    @property
    def unchanged(self) -> bool:
        """Nothing has happened since `hold`. This is all that a call on a warm sandbox pays."""
        self._drain()
        for survey, seen in zip(self._surveys, self._seen, strict=True):
            if not survey.settled or survey.plan is not seen:
                return False
        return self.lost is None

    async def layout(self) -> Layout:
        self._drain()
        for survey in self._surveys:
            await survey.settle()
        self._drain()
        return self._compose([survey.plan for survey in self._surveys])

    def hold(self, layout: Layout) -> None:
        """Says that a sandbox has these mounts. Call it straight after `layout`."""
        self._held, self._fixtures = layout.anchors, layout.fixtures
        self._seen = [survey.plan for survey in self._surveys]
        self.missed |= any(survey.has_gap for survey in self._surveys)

    def disturbed(self, path: str) -> None:
        if self.lost is None and path in self._held:
            self.lost = path
            self.on_change()

    def missed_events(self) -> None:
        self.missed = bool(self._held)

    def replanned(self) -> None:
        self.on_change()

    def _compose(self, plans: Sequence[Plan]) -> Layout:
        mounts = {mount.target: mount for mount in self.ground.identity_mounts}
        anchors: dict[str, str] = {}
        masked, read_only = [], []
        for root, plan in zip(self.ground.roots, plans, strict=True):
            mounts[root.target] = Mount(str(root.source), root.target, root.read_only)
            anchors[root.target] = str(root.source)
            if root.read_only:
                read_only.append(root.target)
            for cover in plan.covers:
                if root.read_only and not cover.hides:
                    continue
                anchors[cover.path] = _host(root, cover)
                mounts[cover.path] = self._mount(root, cover)
                if cover.hides:
                    masked.append(cover.path)
                elif cover.how == "read_only":
                    read_only.append(cover.path)
        return Layout(
            mounts=tuple(mounts.values()),
            masked=tuple(masked),
            read_only=tuple(read_only),
            anchors=anchors,
            git_excludes=tuple(line for plan in plans for line in plan.git_excludes),
            unenforced=(*self.ground.unenforced, *(n for plan in plans for n in plan.unenforced)),
            fixtures=frozenset().union(*(plan.fixtures for plan in plans)),
            secrets=frozenset().union(*(plan.secrets for plan in plans)),
        )

    def _mount(self, root: Root, cover: Cover) -> Mount:
        if cover.hides:
            mask = self._storage.mask(is_dir=cover.is_dir, sealed=cover.how == "sealed")
            return Mount(str(mask), cover.path, read_only=True)
        return Mount(_host(root, cover), cover.path, read_only=cover.how == "read_only")


def _host(root: Root, cover: Cover) -> str:
    return f"{root.source}{cover.path[len(root.target) :]}"


def _identity(path: str) -> tuple[int, int] | None:
    try:
        status = os.lstat(path)
    except OSError:
        return None
    # Two saves by rename can bring a file's inode number back.
    return status.st_ino, 0 if stat.S_ISDIR(status.st_mode) else status.st_ctime_ns
