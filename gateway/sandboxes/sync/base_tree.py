"""A base as the sync sees it: watched once for all its sessions, and only ever read. It blocks."""

import os
import stat
import threading
import time
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import structlog

from gateway.core.errors import Unavailable
from gateway.core.text import shorten, visible
from gateway.host import system
from gateway.host.names import ignores_case, shows_ignoring_case
from gateway.sandboxes.backends.base import User
from gateway.sandboxes.trees.batches import DATA_SIZE
from gateway.sandboxes.trees.descent import Descent
from gateway.sandboxes.trees.folder_events import FolderEvents, InotifyEvents
from gateway.sandboxes.trees.scratch_names import looks_like_scratch
from gateway.sandboxes.trees.stamps import CLOSED, LISTED, SCRATCH, is_file, status_of
from gateway.sandboxes.trees.tree_watch import TooManyFiles, TreeWatch

log = structlog.get_logger()

# A base that no session uses stays watched for this long, so that the next one need not list it.
_KEPT_S = 600
_MOST_KEPT = 8


@dataclass(frozen=True, slots=True)
class Base:
    """A folder of this machine that a session has a copy of."""

    folder: Path
    # Where the sandbox sees the copy.
    top: str
    # The workspace's owner. What it could not read in the base does not enter the copy.
    user: User
    # None if scratch folders are synced like any other, as they are in a kept workspace.
    scratch_names: tuple[str, ...] | None
    # Sandbox paths that are never copied: the gateway's own state, and direct mounts.
    excluded: frozenset[str]
    max_files: int
    # Those of `excluded` that are direct mounts.
    mounted: frozenset[str] = frozenset()
    # If `folder` is a stage: the folder that it is a clone of.
    origin: Path | None = None

    @property
    def host_folder(self) -> Path:
        """The path by which the user, and so absolute links and URLs, know it."""
        return self.origin or self.folder

    def folders_above_mounts(self) -> list[Path]:
        """Relative paths, outermost first. An engine would make them as root, and unwritable."""
        below = (Path(path).relative_to(self.top) for path in self.excluded)
        return sorted({above for path in below for above in path.parents[:-1]})

    def unstaged(self) -> "Base":
        return replace(self, folder=self.host_folder, origin=None)


class Subscription:
    """The paths of one base that have changed since this subscriber last took them."""

    def __init__(self, tree: "BaseTree") -> None:
        self.tree = tree
        self.news: set[str] = set()

    @property
    def pending(self) -> bool:
        """It does not block. The order matters: a scan ends only after it has delivered."""
        return self.tree.watch.pending or self.tree.lock.locked() or bool(self.news)

    def take(self) -> set[str]:
        with self.tree.lock:
            self.tree.scan()
            news, self.news = self.news, set()
            return news

    def has_news_of(self, path: str) -> bool:
        with self.tree.lock:
            return path in self.news or self.tree.watch.will_report(path)

    def close(self) -> None:
        self.tree.subscribers.discard(self)
        self.tree.last_used = time.monotonic()


class BaseTree:
    def __init__(self, base: Base) -> None:
        self.base = base
        location = str(base.folder)
        events = _events_of(location)
        self.watch = TreeWatch(location, base.top, self._treat, base.max_files, events=events)
        self.lock = threading.Lock()
        self.subscribers: set[Subscription] = set()
        self.last_used = time.monotonic()
        self._followed: set[str] = set()
        self._inode: int | None = None
        self._probed: dict[tuple[int, int], bool] = {}

    @cached_property
    def ignores_case(self) -> bool:
        """A stage counts as doing so if the folder that its work is meant for does."""
        return any(map(ignores_case, {self.base.folder, self.base.host_folder}))

    def require_minding_case(self) -> None:
        """For rules that do. Only a keeper can see that a volume in a cluster does not."""
        if self.ignores_case and ignores_case(self.base.host_folder):
            raise Unavailable(
                f"The disk of {visible(self.base.top)} ignores letter case, which the rules were "
                "not compiled for. If it was just mounted, restart the gateway. On Kubernetes, "
                "use a storage class whose file system minds case."
            )

    def scan(self) -> None:
        """The caller holds `lock`."""
        with suppress(OSError):  # No event tells that a folder above the base was swapped.
            if self._inode != (inode := os.stat(self.base.folder).st_ino):
                self._inode = inode
                for folder in self.watch.folders:
                    self.watch.look_again(folder)
        if self.watch.pending and os.path.realpath(self.base.folder) != str(self.base.folder):
            raise Unavailable("The workspace's folder, or one above it, has become a link.")
        try:
            changed = self.watch.scan()
        except TooManyFiles:
            counts = ((folder, len(names)) for folder, names in self.watch.folders.items())
            limit = f"more than {self.base.max_files:,} files (sandbox.max_files)"
            raise too_large(self.base.top, limit, counts, "{:,} files") from None
        except OSError as error:
            where = visible(self.base.top)
            raise Unavailable(f"The folder of {where} cannot be read: {error.strerror}.") from error
        for subscriber in tuple(self.subscribers):
            subscriber.news |= changed

    def follow(self, folders: Collection[str]) -> None:
        """From now on these are listed, although they look like scratch folders."""
        with self.lock:
            self._followed.update(folders)
            for folder in folders:
                self.watch.look_again(folder)

    def look_again(self, folder: str) -> None:
        with self.lock:
            self.watch.look_again(folder)

    def look_again_in_turn(self, files: int) -> None:
        with self.lock:
            self.watch.look_again_in_turn(files)

    def sizes(self) -> Iterator[tuple[str, int]]:
        """The bytes directly in each folder."""
        for folder, listing in tuple(self.watch.folders.items()):
            yield folder, sum(status_of(each).size for each in listing.values() if is_file(each))

    def _treat(self, path: str, status: os.stat_result, inside: Sequence[str]) -> int:
        base = self.base
        if path in base.excluded or not may(base.user, status, os.R_OK | os.X_OK):
            return CLOSED
        names = None if path in self._followed else base.scratch_names
        if names is not None and looks_like_scratch(path, inside, names):
            return SCRATCH
        if not self.ignores_case and self._ignores_case_alone(path, status, inside):
            # The rules take their cue from the base's top, so here a spelling could evade one.
            log.warning("copy.folder_left_out", folder=visible(path), reason="it ignores case")
            return CLOSED
        return LISTED

    def _ignores_case_alone(self, path: str, status: os.stat_result, inside: Sequence[str]) -> bool:
        location = self.watch.location + path[len(self.base.top) :]
        if (found := shows_ignoring_case(location, inside)) is not None:
            return found
        if status.st_dev == os.stat(self.base.folder).st_dev:
            return False
        # A probe writes in the folder, which would have it listed, and so probed, at every scan.
        if (key := (status.st_dev, status.st_ino)) not in self._probed:
            self._probed[key] = ignores_case(location)
        return self._probed[key]


class BaseTrees:
    """Any thread may use it."""

    def __init__(self) -> None:
        self._trees: dict[Base, BaseTree] = {}
        self._lock = threading.Lock()

    def subscribe(self, base: Base) -> Subscription:
        """Its news starts now: `tree.watch.entries` has what an earlier scan found."""
        with self._lock:
            if base not in self._trees:
                self._trees[base] = BaseTree(base)
            subscription = Subscription(self._trees[base])
            subscription.tree.subscribers.add(subscription)
            return subscription

    def close_unused(self, *, at_once: bool = False) -> None:
        with self._lock:
            unused = [tree for tree in self._trees.values() if not tree.subscribers]
            unused.sort(key=lambda tree: -tree.last_used)
            recent = [tree for tree in unused if time.monotonic() - tree.last_used < _KEPT_S]
            closing = set(unused).difference(() if at_once else recent[:_MOST_KEPT])
            for tree in closing:
                del self._trees[tree.base]
        for tree in closing:
            tree.watch.close()


def _events_of(location: str) -> FolderEvents:
    if system.HAS_INOTIFY:
        return InotifyEvents()
    from gateway.host.late_events import LateFolderEvents  # Linux installs have no watchdog.

    return LateFolderEvents(location)


def may(user: User, status: os.stat_result, access: int) -> bool:
    """Whether the permission bits let `user` do it. A gateway that is root must not lend that."""
    shift = 6 if status.st_uid == user.uid else 3 if status.st_gid == user.gid else 0
    return (status.st_mode >> shift) & access == access


@contextmanager
def opened(descent: Descent, path: str) -> Iterator[tuple[os.stat_result, Iterator[bytes]]]:
    """A regular file's status and bytes. It follows no link, and raises OSError."""
    fd = descent.open_file(path)
    try:
        status = os.fstat(fd)
        if not stat.S_ISREG(status.st_mode):
            raise FileNotFoundError(path)
        yield status, _pieces(fd, status.st_size)
    finally:
        os.close(fd)


def _pieces(fd: int, size: int) -> Iterator[bytes]:
    while size > 0 and (piece := os.read(fd, min(size, DATA_SIZE))):
        size -= len(piece)
        yield piece


def too_large(top: str, limit: str, amounts: Iterable[tuple[str, float]], unit: str) -> Unavailable:
    """`amounts` has what is directly in each folder."""
    totals = Counter[str]()
    for folder, amount in amounts:
        totals["/".join(folder.split("/")[: top.count("/") + 2])] += amount  # type: ignore[assignment]
    largest = ", ".join(
        f"{visible(shorten(folder, 200))} ({unit.format(total)})"
        for folder, total in totals.most_common(5)
    )
    return Unavailable(
        f"{visible(top)} has {limit}, which is too much to copy into a sandbox. The largest "
        f"folders are {largest}. List large data under sandbox.mounts, which mounts it instead."
    )
