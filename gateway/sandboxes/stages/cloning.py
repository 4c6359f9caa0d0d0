"""Copies trees of this machine, following no link. It blocks, and raises OSError.

The gateway only ever replaces a base's file by a rename. So a clone may share an inode with the
original wherever it does no harm that the user's own writes show through.
"""

import errno
import os
import stat
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass

from gateway.core.changes import STAGING_PREFIX
from gateway.host.system import clone_file, copy_bytes
from gateway.sandboxes.backends.base import User
from gateway.sandboxes.git.folders import ABSENT, Spot
from gateway.sandboxes.sync.base_tree import may
from gateway.sandboxes.trees.descent import Descent
from gateway.sandboxes.trees.scratch_names import in_git_folder
from gateway.sandboxes.trees.tree_watch import MAX_FOLDER_PATH

_CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_NOFOLLOW | os.O_CLOEXEC
_READ = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY | os.O_CLOEXEC
_RELISTINGS = 5


@dataclass(frozen=True, slots=True)
class Treatment:
    """By the path that the sandbox sees."""

    # Stood in for by an empty file or folder that nobody may read.
    excluded: Collection[str] = ()
    # Linked, so that a secret's bytes are not in a second place.
    hidden: Collection[str] = ()
    # Linked too, since they are large and never change through the gateway.
    scratch: Collection[str] = ()


@dataclass(frozen=True, slots=True)
class _Job:
    source: Spot
    target: Spot
    # Where the sandbox sees it.
    path: str
    # Whether a name below it is wanted. A folder's ends in a slash.
    wanted: Callable[[str], bool]
    linking: bool


class Cloner:
    """One for all of a session's bases, so that hard links between them stay hard links."""

    def __init__(self, user: User, treatment: Treatment, scratch_bytes: int) -> None:
        # The sandbox's paths of the `.git` files.
        self.git_files: list[str] = []
        # Each folder of git objects, and its clone.
        self.object_folders: list[tuple[Spot, Spot]] = []
        self._user, self._treatment = user, treatment
        self._scratch_room = scratch_bytes
        self._as_root = os.geteuid() == 0
        self._reflinks = True
        # The clone of each file that has several names.
        self._cloned: dict[tuple[int, int], Spot] = {}
        self._later: list[_Job] = []
        self._folders: dict[Spot, os.stat_result | None] = {}

    def clone(
        self, source: Spot, target: Spot, path: str, wanted: Callable[[str], bool] = lambda _: True
    ) -> None:
        """`target` may exist. Nothing is complete until `finish`."""
        with source.entered() as fd:
            self._make_folder(target, os.fstat(fd))
        self._walk(_Job(source, target, path, wanted, linking=False))

    def finish(self) -> None:
        """Objects come after the refs that name them, in case the user's git is at work."""
        for job in self._later:
            if job.path not in self._treatment.scratch or self._has_room_for(job):
                self._walk(job)
        self._later.clear()

    def seal(self) -> None:
        """Gives the folders their modes, which may forbid writing."""
        for folder, status in reversed(self._folders.items()):
            with folder.entered() as fd:
                os.fchmod(fd, stat.S_IMODE(status.st_mode) if status else 0)

    def _walk(self, job: _Job) -> None:
        waiting = [("", job.linking)]
        with Descent(job.source.root, "") as old, Descent(job.target.root, "") as new:
            while waiting:
                below, linking = waiting.pop()
                try:
                    source = old.folder(job.source.below + below)
                except OSError as error:
                    if error.errno not in ABSENT:
                        raise
                    continue
                target = new.folder(job.target.below + below)
                # In reverse, so that packs come last: git moves loose objects into them.
                waiting += reversed(self._fill(job, below, source, target, linking))

    def _fill(
        self, job: _Job, below: str, source: int, target: int, linking: bool
    ) -> list[tuple[str, bool]]:
        """Clones what is directly in one folder. Returns the folders to go into."""
        inner: list[tuple[str, bool]] = []
        seen, in_git = set[str](), in_git_folder(job.path + below)
        for _ in range(_RELISTINGS):
            names, vanished = sorted(set(os.listdir(source)) - seen), False
            seen.update(names)
            for name in names:
                if name.startswith(STAGING_PREFIX) or (in_git and name.endswith(".lock")):
                    continue
                try:
                    inner += self._entry(job, f"{below}/{name}", source, target, linking)
                except OSError as error:
                    if error.errno not in ABSENT:
                        raise
                    vanished = True
            # It may have been renamed, or repacked.
            if not vanished:
                break
        return inner

    def _entry(
        self, job: _Job, below: str, source: int, target: int, linking: bool
    ) -> list[tuple[str, bool]]:
        name, path = below.rpartition("/")[2], job.path + below
        status = os.stat(name, dir_fd=source, follow_symlinks=False)
        is_folder = stat.S_ISDIR(status.st_mode)
        if not job.wanted(below[1:] + "/" * is_folder):
            return []
        spot, treatment = job.target / below[1:], self._treatment
        linking = linking or path in treatment.hidden
        if not is_folder:
            self._non_folder(name, status, source, target, spot, path, linking)
            return []
        if (
            path in treatment.excluded
            or len(path) > MAX_FOLDER_PATH
            or not may(self._user, status, os.R_OK | os.X_OK)
            or not os.access(name, os.R_OK | os.X_OK, dir_fd=source)
        ):
            self._make_folder(spot, None, target)
            return []
        self._make_folder(spot, status, target)
        original = job.source / below[1:]
        objects = name == "objects" and in_git_folder(path) and _holds_objects(original)
        if not job.linking and (objects or path in treatment.scratch):
            self._later.append(_Job(original, spot, path, lambda _: True, linking=True))
            self.object_folders += [(original, spot)] if objects else []
            return []
        return [(below, linking)]

    def _non_folder(
        self,
        name: str,
        status: os.stat_result,
        source: int,
        target: int,
        spot: Spot,
        path: str,
        linking: bool,
    ) -> None:
        if stat.S_ISLNK(status.st_mode) and path not in self._treatment.excluded:
            os.symlink(os.readlink(name, dir_fd=source), name, dir_fd=target)
            self._describe(name, target, status)
            return
        inode = status.st_dev, status.st_ino
        if inode in self._cloned:
            with self._cloned[inode].parent.entered() as folder:
                _link(self._cloned[inode].name, folder, name, target)
            return
        if not self._is_readable(status) or path in self._treatment.excluded:
            _stand_in(name, target)
        elif not (linking and _try_to_link(name, source, target)):
            self._copy(name, source, target)
        if status.st_nlink > 1:
            self._cloned[inode] = spot
        if name == ".git" and not linking:
            self.git_files.append(path)

    def _copy(self, name: str, source: int, target: int) -> None:
        try:
            old = os.open(name, _READ, dir_fd=source)
        except PermissionError:
            _stand_in(name, target)
            return
        try:
            # It may have been replaced since it was listed.
            if not self._is_readable(status := os.fstat(old)):
                _stand_in(name, target)
                return
            self._copy_bytes(old, target, name, status.st_size)
            os.chmod(name, status.st_mode & 0o777, dir_fd=target)
        finally:
            os.close(old)
        self._describe(name, target, status)

    def _is_readable(self, status: os.stat_result) -> bool:
        return stat.S_ISREG(status.st_mode) and may(self._user, status, os.R_OK)

    def _copy_bytes(self, old: int, folder: int, name: str, size: int) -> None:
        if size and self._reflinks:
            if clone_file(old, folder, name):
                return
            self._reflinks = False
        new = os.open(name, _CREATE, 0o600, dir_fd=folder)
        try:
            copy_bytes(old, new, size)
        finally:
            os.close(new)

    def _describe(self, name: str, folder: int, status: os.stat_result) -> None:
        if self._as_root:
            os.chown(name, status.st_uid, status.st_gid, dir_fd=folder, follow_symlinks=False)
        times = status.st_atime_ns, status.st_mtime_ns
        os.utime(name, ns=times, dir_fd=folder, follow_symlinks=False)

    def _make_folder(
        self, spot: Spot, status: os.stat_result | None, parent: int | None = None
    ) -> None:
        name = str(spot) if parent is None else spot.name
        with suppress(FileExistsError):
            os.mkdir(name, 0o700, dir_fd=parent)
        if status and self._as_root:
            os.chown(name, status.st_uid, status.st_gid, dir_fd=parent, follow_symlinks=False)
        self._folders.setdefault(spot, status)

    def _has_room_for(self, job: _Job) -> bool:
        """Links cost nothing, but where none can be made a scratch folder must be copied."""
        room, links_tried = self._scratch_room, False
        with suppress(PermissionError):
            for name, status in job.source.files():
                if not links_tried and self._is_readable(status):
                    if _can_link(job.source / name, job.target):
                        return True
                    links_tried = True
                if (room := room - status.st_size) < 0:
                    return False
        self._scratch_room = room
        return True


def _holds_objects(folder: Spot) -> bool:
    return folder.parent.name == "lfs" or (folder.parent / "HEAD").status() is not None


def _link(old: str, old_folder: int, new: str, new_folder: int) -> None:
    os.link(old, new, src_dir_fd=old_folder, dst_dir_fd=new_folder, follow_symlinks=False)


def _try_to_link(name: str, source: int, target: int) -> bool:
    try:
        _link(name, source, name, target)
    except OSError as error:
        if error.errno not in (errno.EXDEV, errno.EPERM, errno.EMLINK, errno.EOPNOTSUPP):
            raise
        return False
    return True


def _can_link(file: Spot, folder: Spot) -> bool:
    """Only trying tells: two bind mounts can have one device, and still allow no link."""
    with suppress(OSError), file.parent.entered() as source, folder.entered() as target:
        _link(file.name, source, STAGING_PREFIX, target)
        os.unlink(STAGING_PREFIX, dir_fd=target)
        return True
    return False


def _stand_in(name: str, folder: int) -> None:
    """It keeps the name taken, and the sync treats what nobody may read as hidden."""
    os.close(os.open(name, _CREATE, 0, dir_fd=folder))
