"""The copy's git folders as its last listing shows them, and reading and writing in them."""

import posixpath
import re
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from gateway.core.changes import Bases
from gateway.sandboxes.git.errors import TooLarge
from gateway.sandboxes.git.folders import MAX_FILE_BYTES
from gateway.sandboxes.git.names import kind_of
from gateway.sandboxes.git.places import in_sandbox, named_in
from gateway.sandboxes.sync.git.ledger import Agreed, Folder
from gateway.sandboxes.sync.remote_copy import RemoteCopy, Stamp, Vanished, Write
from gateway.sandboxes.trees.scratch_names import in_git_folder
from gateway.sandboxes.trees.stamps import is_file, is_folder, status_of

_MAX_GIT_FILE_BYTES = 4200
# An older lock was left by a command that was killed.
_LIVE_LOCK_NS = 10 * 10**9
_INNER = re.compile(r"modules/.+|worktrees/[^/]+", re.DOTALL)


class StillChanging(Exception):
    """A file is no longer as it was listed, so a git command is at work. Try again later."""


@dataclass(slots=True)
class CopyFolder:
    path: str
    # Empty unless it is a linked worktree's.
    main: str = ""
    # By name, folders included. It may lack objects.
    stamps: dict[str, Stamp] = field(default_factory=dict)

    def changed(self, agreed: Mapping[str, Agreed]) -> dict[str, Stamp]:
        """The files of some kind that are not as agreed, with b"" for those that are gone."""
        files = {
            name: stamp
            for name, stamp in self.stamps.items()
            if not is_folder(stamp) and kind_of(name)
        }
        changed = {name: b"" for name in agreed if name not in files}
        return changed | {n: s for n, s in files.items() if n not in agreed or agreed[n].copy != s}

    @property
    def is_locked(self) -> bool:
        return any(is_live_lock(name, stamp) for name, stamp in self.stamps.items())


def is_live_lock(path: str, stamp: Stamp) -> bool:
    return (
        path.endswith(".lock") and abs(time.time_ns() - status_of(stamp).ctime_ns) < _LIVE_LOCK_NS
    )


class CopyLayout:
    def __init__(self, remote: RemoteCopy, known: Mapping[str, Folder]) -> None:
        self._remote = remote
        bulk = tuple(f"{path}/{name}/" for path in known for name in ("objects", "lfs"))
        listed = {path: s for path, s in remote.git_files.items() if not path.startswith(bulk)}
        tops = [p for p in listed if p.endswith("/.git") and not in_git_folder(p[: -len("/.git")])]
        # Each `.git` that is no folder.
        self.git_files = {path: listed[path] for path in tops if not is_folder(listed[path])}
        self.folders = {path: CopyFolder(path) for path in tops if path not in self.git_files}
        for path, folder in known.items():
            if is_folder(listed.get(path)):
                self.folders[path] = CopyFolder(path, folder.main)
        for path in sorted(p[: -len("/HEAD")] for p in listed if p.endswith("/HEAD")):
            self._consider(path)
        owners: dict[str, CopyFolder | None] = {}
        for path, stamp in listed.items():
            above = path.rpartition("/")[0]
            if above not in owners:
                owners[above] = self._owner(above)
            if owner := owners[above]:
                owner.stamps[path[len(owner.path) + 1 :]] = stamp

    def checkouts(self, bases: Bases) -> dict[str, str | None]:
        """For each working tree with a `.git` file, the path that it names."""
        found: dict[str, str | None] = dict.fromkeys(p[: -len("/.git")] for p in self.git_files)
        small = {
            path: stamp
            for path, stamp in self.git_files.items()
            if is_file(stamp) and status_of(stamp).size <= _MAX_GIT_FILE_BYTES
        }
        for path, content in read_files(self._remote, small).items():
            checkout = path[: -len("/.git")]
            if named := named_in(content):
                named = posixpath.normpath(posixpath.join(checkout, named))
                # The sandbox also sees the copy at the base's own path.
                found[checkout] = named if named in self.folders else in_sandbox(bases, named)
        return found

    def _consider(self, path: str) -> None:
        owner = None if path in self.folders else self._owner(path)
        if owner and _INNER.fullmatch(name := path[len(owner.path) + 1 :]):
            is_linked = name.startswith("worktrees/")
            if not (is_linked and owner.main):
                self.folders[path] = CopyFolder(path, owner.path if is_linked else "")

    def _owner(self, path: str) -> CopyFolder | None:
        while path and path not in self.folders:
            path = path.rpartition("/")[0]
        return self.folders.get(path)


def read_files(remote: RemoteCopy, listed: Mapping[str, Stamp]) -> dict[str, bytes]:
    """Raises StillChanging or TooLarge."""
    if sum(status_of(stamp).size for stamp in listed.values()) > MAX_FILE_BYTES:
        raise TooLarge(f"its index, refs and logs are over {MAX_FILE_BYTES >> 20} MB")
    found = {}
    try:
        for path, stamp, pieces in remote.read(sorted(listed)):
            if stamp != listed[path]:
                raise StillChanging
            found[path] = b"".join(pieces)
    except Vanished:
        raise StillChanging from None
    return found


def write_files(
    remote: RemoteCopy, top: str, writes: Iterable[Write]
) -> Iterator[tuple[str, Stamp | None]]:
    """Like `RemoteCopy.write`. It first makes each missing folder from `top` down."""
    made: set[str] = set()

    def with_folders() -> Iterator[Write]:
        for write in writes:
            missing, folder = [], write.path
            if write.action != "folder":
                folder = folder.rpartition("/")[0]
            while len(folder) >= len(top) and folder not in made:
                made.add(folder)
                if not is_folder(remote.git_files.get(folder)):
                    missing.append(folder)
                folder = folder.rpartition("/")[0]
            yield from (Write("folder", each, None, 0o755) for each in reversed(missing))
            if write.action != "folder":
                yield write

    return ((path, stamp) for path, stamp in remote.write(with_folders()) if not is_folder(stamp))


def remove_trees(remote: RemoteCopy, paths: Collection[str]) -> None:
    if not paths:
        return
    for _ in remote.write(Write("remove_tree", path, None) for path in sorted(paths)):
        pass
    prefixes = tuple(f"{path}/" for path in paths)
    for path in [path for path in remote.git_files if path.startswith(prefixes)]:
        del remote.git_files[path]
