"""The bases, reached one folder at a time so that no link is ever followed."""

import errno
import hashlib
import os
import stat
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress

from gateway.core.changes import Bases, NotApplied, Version
from gateway.host.system import FEW, flush, flush_file_system
from gateway.sessions.changes.writing.owner import Owner
from gateway.sessions.changes.writing.paths import name_of, named, parent_of
from gateway.sessions.changes.writing.renames import Entry
from gateway.store.contents import digest_of

FOLDER_FLAGS = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
# What opening a folder raises if the path holds nothing, a file or a link.
NO_FOLDER = (FileNotFoundError, NotADirectoryError)
_OPEN_FOLDERS = 64
# A file written this recently could be written again and keep its time.
_RECENT_NS = 2 * 10**9


class Tree:
    """Paths are the sandbox's. A descriptor that it returns is good for the next few calls."""

    def __init__(
        self, bases: Bases, on_unlock: Callable[[str, int], None] = lambda path, mode: None
    ) -> None:
        self.bases = bases
        self.as_root = os.geteuid() == 0
        # The modes of folders that were closed to their own owner, to be put back by `set_modes`.
        self.unlocked: dict[str, int] = {}
        self._on_unlock = on_unlock
        self._open: OrderedDict[str, int] = OrderedDict()
        self._owners: dict[str, Owner] = {}
        self._writable: set[str] = set()
        self._unflushed: set[str] = set()
        self._digests: dict[tuple[int, ...], str] = {}

    def close(self) -> None:
        while self._open:
            os.close(self._open.popitem()[1])

    def folder(self, path: str) -> int:
        """Raises one of NO_FOLDER."""
        if path in self._open:
            self._open.move_to_end(path)
            return self._open[path]
        start, below = path, []
        while start not in self._open and start not in self.bases:
            below.append(start)
            start = parent_of(start)
        fd = os.dup(self._open[start]) if start in self._open else self._open_base(start)
        for each in reversed(below):
            try:
                inner = self._enter(Entry(fd, name_of(each)), each)
            finally:
                os.close(fd)
            fd = inner
        self._open[path] = fd
        if len(self._open) > _OPEN_FOLDERS:
            os.close(self._open.popitem(last=False)[1])
        return fd

    def moved(self, path: str) -> None:
        """The path no longer names the folder that it did."""
        for each in [each for each in self._open if f"{each}/".startswith(f"{path}/")]:
            os.close(self._open.pop(each))

    def entry(self, path: str) -> Entry:
        return Entry(self.folder(parent_of(path)), name_of(path))

    def status(self, path: str) -> os.stat_result | None:
        try:
            return self.entry(path).status()
        except NO_FOLDER:
            return None

    def is_folder(self, path: str) -> bool:
        if path in self.bases:
            return True
        status = self.status(path)
        return status is not None and stat.S_ISDIR(status.st_mode)

    def names(self, folder: str) -> list[str]:
        return os.listdir(self.folder(folder))

    def walk(self, top: str) -> Iterator[str]:
        """Every path below `top` that can be reached, each folder before what it holds."""
        folders = [top]
        while folders:
            folder = folders.pop()
            try:
                with os.scandir(self.folder(folder)) as entries:
                    found = [(each.name, each.is_dir(follow_symlinks=False)) for each in entries]
            except (OSError, NotApplied):
                continue
            for name, is_folder in found:
                yield f"{folder}/{name}"
                if is_folder:
                    folders.append(f"{folder}/{name}")

    def version(self, path: str) -> Version | None:
        """A pipe or a device is given as a file with no digest, which matches nothing."""
        status = self.status(path)
        if status is None:
            return None
        mode = status.st_mode & 0o777
        if stat.S_ISDIR(status.st_mode):
            return Version("folder", self.unlocked.get(path, mode) & 0o777)
        try:
            if stat.S_ISLNK(status.st_mode):
                target = self.read_link(path)
                return Version("link", 0o777, hashlib.sha256(target).hexdigest(), len(target))
            digest = self._digest(path, status) if stat.S_ISREG(status.st_mode) else ""
        except FileNotFoundError:
            return None
        return Version("file", mode, digest, status.st_size)

    def read_link(self, path: str) -> bytes:
        folder, name = self.entry(path)
        return os.readlink(os.fsencode(name), dir_fd=folder)

    def open_file(self, path: str) -> int:
        entry, flags = self.entry(path), os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        try:
            return os.open(entry.name, flags, dir_fd=entry.folder)
        except PermissionError:
            status = entry.status()
            if status is None or status.st_uid != os.geteuid():
                raise
        _chmod(entry, stat.S_IMODE(status.st_mode) | stat.S_IRUSR)
        try:
            return os.open(entry.name, flags, dir_fd=entry.folder)
        finally:
            _chmod(entry, stat.S_IMODE(status.st_mode))

    def owner(self, path: str) -> Owner:
        while path not in self.bases:
            path = parent_of(path)
        if path not in self._owners:
            status = os.stat(self.bases[path])
            uid, gid = (status.st_uid, status.st_gid) if self.as_root else (os.geteuid(), -1)
            self._owners[path] = Owner(uid, gid)
        return self._owners[path]

    def writable(self, path: str) -> Entry:
        """An entry that is about to be made, renamed or removed."""
        folder = parent_of(path)
        self.make_writable(folder)
        self._unflushed.add(folder)
        return self.entry(path)

    def make_writable(self, folder: str) -> None:
        if folder in self._writable:
            return
        fd = self.folder(folder)
        if self.as_root:
            if not self.owner(folder).may(os.W_OK | os.X_OK, fd):
                raise _no_right(folder)
        elif (mode := self._unlocking(folder, os.fstat(fd), stat.S_IRWXU)) is not None:
            os.fchmod(fd, mode)
        self._writable.add(folder)

    def require_removable(self, path: str) -> None:
        self.make_writable(parent_of(path))
        folder = os.fstat(self.folder(parent_of(path)))
        if folder.st_mode & stat.S_ISVTX and not self.owner(path).owns(folder):
            self.require_owned(path)

    def require_owned(self, path: str) -> None:
        status = self.status(path)
        if status and not self.owner(path).owns(status):
            raise _no_right(path)

    def remove(self, path: str) -> None:
        """A folder is removed only if it is empty."""
        if (status := self.status(path)) is None:
            return
        folder, name = self.writable(path)
        try:
            if stat.S_ISDIR(status.st_mode):
                os.rmdir(name, dir_fd=folder)
                self.moved(path)
            else:
                os.unlink(name, dir_fd=folder)
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ENOTEMPTY, errno.EEXIST, errno.EBUSY):
                raise

    def flush(self) -> None:
        """Makes the entries that were changed safe from a power cut."""
        if len(self._unflushed) > FEW:
            self.flush_everything()
        for folder in self._unflushed:
            with suppress(*NO_FOLDER):
                flush(self.folder(folder))
        self._unflushed.clear()

    def flush_everything(self) -> None:
        """Also the bytes of new files."""
        devices = set()
        for folder in sorted(self._unflushed):
            with suppress(*NO_FOLDER):
                fd = self.folder(folder)
                if (device := os.fstat(fd).st_dev) not in devices:
                    devices.add(device)
                    flush_file_system(fd)
        self._unflushed.clear()

    def set_modes(self, modes: Mapping[str, int]) -> None:
        """Gives folders these modes, and the unlocked ones their own. Nothing is written after."""
        for path in [*self.unlocked, *modes]:
            # The way to it may need unlocking too.
            with suppress(*NO_FOLDER):
                self.folder(path)
        for path, mode in sorted({**self.unlocked, **modes}.items(), reverse=True):
            with suppress(*NO_FOLDER):
                fd = self.folder(path)
                os.fchmod(fd, os.fstat(fd).st_mode & 0o7000 | mode & 0o777)
                flush(fd)
        self.unlocked.clear()
        self._writable.clear()
        self.close()

    def _open_base(self, target: str) -> int:
        try:
            return os.open(self.bases[target], os.O_RDONLY | os.O_DIRECTORY)
        except NO_FOLDER:
            raise NotApplied(f"The folder behind {named([target])} no longer exists.") from None

    def _enter(self, entry: Entry, path: str) -> int:
        if not self.as_root and (status := entry.status()) and stat.S_ISDIR(status.st_mode):
            mode = self._unlocking(path, status, stat.S_IRUSR | stat.S_IXUSR)
            if mode is not None:
                _chmod(entry, mode)
        try:
            fd = os.open(entry.name, FOLDER_FLAGS, dir_fd=entry.folder)
        except OSError as error:
            if error.errno == errno.ELOOP:
                raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR)) from None
            raise
        if self.as_root and not self.owner(path).may(os.X_OK, fd):
            os.close(fd)
            raise _no_right(path)
        return fd

    def _unlocking(self, path: str, status: os.stat_result, needed: int) -> int | None:
        """The mode that the folder must have for now, if that is not the one it has."""
        mode = stat.S_IMODE(status.st_mode)
        if mode & needed == needed or status.st_uid != os.geteuid():
            return None
        if path not in self.unlocked:
            self._on_unlock(path, mode)
            self.unlocked[path] = mode
        return mode | stat.S_IRWXU

    def _digest(self, path: str, status: os.stat_result) -> str:
        # Renaming changes a file's ctime, so that cannot be part of the key.
        key = (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns)
        if key in self._digests:
            return self._digests[key]
        settled = status.st_mtime_ns < time.time_ns() - _RECENT_NS
        fd = self.open_file(path)
        try:
            digest = digest_of(fd) if os.path.samestat(status, os.fstat(fd)) else ""
        finally:
            os.close(fd)
        # A program can also set a file's time back, so only what is slow to read is remembered.
        if settled and digest and status.st_size > 1 << 20:
            self._digests[key] = digest
        return digest


def _chmod(entry: Entry, mode: int) -> None:
    try:
        os.chmod(entry.name, mode, dir_fd=entry.folder, follow_symlinks=False)
    except (ValueError, NotImplementedError):
        # Python's way of saying that it has become a link.
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES)) from None


def _no_right(path: str) -> NotApplied:
    return NotApplied(f"The workspace's owner has no permission to change {named([path])}.")
