"""Works out the bind mounts that one session needs, and notices when its sandbox's are stale."""

import hashlib
import os
import stat
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from gateway.core.boundary import BoundaryRules
from gateway.core.errors import Unavailable
from gateway.core.sessions import SANDBOX_HOME, WORKSPACE_ROOT
from gateway.core.text import shorten, visible
from gateway.sandboxes.backends.base import Mount
from gateway.sandboxes.mounts.base_mounts import BaseMounts, Root
from gateway.sandboxes.mounts.folder_watch import FolderWatches
from gateway.sandboxes.mounts.mask_plan import Mask, MaskPlan
from gateway.sandboxes.mounts.storage import Storage


@dataclass(frozen=True, slots=True)
class MountSet:
    mounts: tuple[Mount, ...]
    masked: tuple[str, ...]
    read_only: tuple[str, ...]
    # For each mount that enforces the rules: its path in the sandbox, and the host path there.
    anchors: dict[str, str]
    git_excludes: tuple[str, ...]
    unenforced: tuple[str, ...]
    # Paths with a secret's name. Fixtures stay visible; `secrets` are hidden only for their name.
    fixtures: frozenset[str] = frozenset()
    secrets: frozenset[str] = frozenset()

    def fingerprint(self, *extra: object) -> str:
        """A hash that tells a later gateway whether the same files are still mounted. It blocks."""
        identities = [_identity(host) for host in self.anchors.values()]
        return hashlib.sha256(ascii((self.mounts, identities, extra)).encode()).hexdigest()[:32]


class HostMountTracker:
    """Implements `MountTracker` for folders on this machine."""

    def __init__(
        self, base: BaseMounts, rules: BoundaryRules, watches: FolderWatches, storage: Storage
    ) -> None:
        self.base = base
        self.rules = rules
        # A mounted path that was replaced or moved after `hold`.
        self.lost: str | None = None
        self.missed = False
        self.on_change: Callable[[], None] = lambda: None
        self._drain = watches.drain
        self._storage = storage
        self._held: dict[str, str] = {}
        self._seen: Sequence[MaskPlan] = ()
        self._watches = [watches.of(root) for root in base.roots]
        for watch in self._watches:
            watch.subscribers.add(self)

    def close(self) -> None:
        for watch in self._watches:
            watch.subscribers.discard(self)
            watch.last_used = time.monotonic()

    @property
    def unchanged(self) -> bool:
        """Whether nothing has changed since `hold`. It is a warm sandbox's only check per call."""
        self._drain()
        for watch, seen in zip(self._watches, self._seen, strict=True):
            if not watch.settled or watch.plan is not seen:
                return False
        return self.lost is None

    async def mount_set(self) -> MountSet:
        for watch in self._watches:
            await watch.settle()
        self._drain()
        return self._compose([watch.plan for watch in self._watches])

    def hold(self, mount_set: MountSet) -> None:
        """Records that a sandbox has these mounts. Call it straight after `mount_set`."""
        self._held = mount_set.anchors
        self._seen = [watch.plan for watch in self._watches]
        self.missed |= any(watch.has_gap for watch in self._watches)

    def disturbed(self, path: str) -> None:
        if self.lost is None and path in self._held:
            self.lost = path
            self.on_change()

    def missed_events(self) -> None:
        self.missed = bool(self._held)

    def replanned(self) -> None:
        self.on_change()

    def _compose(self, plans: Sequence[MaskPlan]) -> MountSet:
        mounts = {mount.target: mount for mount in self.base.fixed_mounts}
        anchors: dict[str, str] = {}
        masked, read_only = list[str](), list[str]()
        for each in self.base.home_masks:
            (masked if each.hides else read_only).append(each.path)
            source = self._storage.mask(is_dir=each.is_dir, sealed=False)
            kept = f"{mounts[SANDBOX_HOME].source}{each.path.removeprefix(SANDBOX_HOME)}"
            mounts[each.path] = Mount(str(source) if each.hides else kept, each.path, True)
        for root, plan in zip(self.base.roots, plans, strict=True):
            mounts[root.target] = Mount(str(root.source), root.target, root.read_only)
            anchors[root.target] = str(root.source)
            if root.read_only:
                read_only.append(root.target)
            for mask in plan.masks:
                if root.read_only and not mask.hides:
                    continue
                if root.ignores_case and mask.path != root.target:
                    raise _unmaskable(root, mask)
                anchors[mask.path] = _host(root, mask)
                mounts[mask.path] = self._mount(root, mask)
                if mask.hides:
                    masked.append(mask.path)
                elif mask.how == "read_only":
                    read_only.append(mask.path)
        for target, mount in list(mounts.items()) if self.base.workspace_mount else ():
            # What is mounted inside the workspace is at its host path too, with the same masks.
            if target.startswith(f"{WORKSPACE_ROOT}/"):
                twin = f"{self.base.workspace_mount}{target.removeprefix(WORKSPACE_ROOT)}"
                mounts[twin] = replace(mount, target=twin)
        return MountSet(
            mounts=tuple(mounts.values()),
            masked=tuple(masked),
            read_only=tuple(read_only),
            anchors=anchors,
            git_excludes=tuple(line for plan in plans for line in plan.git_excludes),
            unenforced=(*self.base.unenforced, *(n for plan in plans for n in plan.unenforced)),
            fixtures=frozenset().union(*(plan.fixtures for plan in plans)),
            secrets=frozenset().union(*(plan.secrets for plan in plans)),
        )

    def _mount(self, root: Root, mask: Mask) -> Mount:
        if mask.hides:
            source = self._storage.mask(is_dir=mask.is_dir, sealed=mask.how == "sealed")
            return Mount(str(source), mask.path, read_only=True)
        return Mount(_host(root, mask), mask.path, read_only=mask.how == "read_only")


def _unmaskable(root: Root, mask: Mask) -> Unavailable:
    return Unavailable(
        f"A rule covers {visible(shorten(mask.path, 200))}, but the disk of {root.target} ignores "
        "letter case, so a program could open it under another spelling. Move it out of that "
        "mount, or list the folder under additionalDirectories, which copies it instead."
    )


def _host(root: Root, mask: Mask) -> str:
    return f"{root.source}{mask.path[len(root.target) :]}"


def _identity(path: str) -> tuple[int, int] | None:
    try:
        status = os.lstat(path)
    except OSError:
        return None
    # After two saves by rename a file can have its old inode number again, so its ctime counts too.
    return status.st_ino, 0 if stat.S_ISDIR(status.st_mode) else status.st_ctime_ns
