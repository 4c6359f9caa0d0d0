"""The single writes by which a copy is brought in step with its base."""

from __future__ import annotations

import errno
import os
import stat
from contextlib import suppress

from .batches import ANY
from .descent import Descent
from .stamps import STAGING_PREFIX, is_file, is_folder, stamp_of, status_of

_CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_NOFOLLOW | os.O_CLOEXEC
_DRAFT = f"{STAGING_PREFIX}incoming"
# The sandbox has put something else at the path, or in place of a folder above it.
IN_THE_WAY = (
    errno.ENOTDIR,
    errno.ELOOP,
    errno.EEXIST,
    errno.EISDIR,
    errno.ENOTEMPTY,
    errno.EBUSY,
    errno.ENOENT,
)


class WriteStep:
    """One write to the copy. It is skipped unless the path still has the expected stamp."""

    def __init__(
        self, descent: Descent, path: str, mode: int, mtime_ns: int, unlinked: set[int]
    ) -> None:
        self._unlinked = unlinked
        self._descent = descent
        self._path = path
        self._mode = mode
        self._times = (mtime_ns, mtime_ns)

    def take(
        self, action: str, expected: str, offset: int, content: memoryview, *, create: bool
    ) -> bytes | None:
        removes = action.startswith("remove")
        try:
            create = create and not removes
            self._folder, self._name = self._descent.parent(self._path, create=create)
            try:
                return self._take(action, expected, offset, content)
            except PermissionError:  # A command made the folder read-only.
                os.fchmod(self._folder, stat.S_IMODE(os.fstat(self._folder).st_mode) | 0o700)
                return self._take(action, expected, offset, content)
        except OSError as error:
            if error.errno not in IN_THE_WAY:
                raise
            return b"" if removes and error.errno not in (errno.ENOTEMPTY, errno.EBUSY) else None

    def _take(self, action: str, expected: str, offset: int, content: memoryview) -> bytes | None:
        folder, name = self._folder, self._name
        if action == "file" and not expected and not offset:
            return self._write_file(name, 0, content)
        if action == "piece":
            self._write_file(_DRAFT, offset, content, last=False)
            return None
        now = self._stamp()
        if action == "folder" and is_folder(now):
            os.chmod(name, self._mode, dir_fd=folder)
            return self._stamp()
        if not self._is_expected(now, expected) and (now or not action.startswith("remove")):
            if offset:
                os.unlink(_DRAFT, dir_fd=folder)
            return None
        if is_file(now) and os.lstat(name, dir_fd=folder).st_nlink > 1:
            self._unlinked.add(status_of(now).inode)
        if is_folder(now) and action == "remove_tree":
            remove_tree(name, folder)
        elif is_folder(now):
            if offset and _names_in(name, folder):
                self._remove_draft()  # The next line fails.
            os.rmdir(name, dir_fd=folder)
        elif now and action not in ("file", "link"):
            os.unlink(name, dir_fd=folder)
        if action == "folder":
            os.mkdir(name, dir_fd=folder)
            os.chmod(name, self._mode, dir_fd=folder)
        elif action == "file":
            self._write_file(_DRAFT, offset, content)
        elif action == "link":
            self._remove_draft()
            os.symlink(bytes(content), _DRAFT, dir_fd=folder)
            os.utime(_DRAFT, ns=self._times, dir_fd=folder, follow_symlinks=False)
        if action in ("file", "link"):
            os.replace(_DRAFT, name, src_dir_fd=folder, dst_dir_fd=folder)
        return self._stamp()

    def _is_expected(self, now: bytes, expected: str) -> bool:
        if expected == ANY or now.hex() == expected:
            return True
        if not (now and expected):
            return False
        found, wanted = status_of(now), status_of(bytes.fromhex(expected))
        if is_folder(now):
            return stat.S_ISDIR(wanted.mode)
        return found.inode in self._unlinked and found._replace(ctime_ns=wanted.ctime_ns) == wanted

    def _stamp(self) -> bytes:
        try:
            return stamp_of(os.stat(self._name, dir_fd=self._folder, follow_symlinks=False))
        except FileNotFoundError:
            return b""

    def _remove_draft(self) -> None:
        with suppress(FileNotFoundError):
            os.unlink(_DRAFT, dir_fd=self._folder)

    def _write_file(self, name: str, offset: int, content: memoryview, last: bool = True) -> bytes:
        if name == _DRAFT and not offset:
            self._remove_draft()
        flags = os.O_WRONLY | os.O_NOFOLLOW | os.O_CLOEXEC if offset else _CREATE
        fd = os.open(name, flags, self._mode if last else 0o600, dir_fd=self._folder)
        try:
            while content:
                written = os.pwrite(fd, content, offset)
                content, offset = content[written:], offset + written
            os.utime(fd, ns=self._times)
            status = os.fstat(fd)
            if last and stat.S_IMODE(status.st_mode) != self._mode:
                os.fchmod(fd, self._mode)
                status = os.fstat(fd)
            return stamp_of(status)
        except OSError:
            os.unlink(name, dir_fd=self._folder)  # Half a file must not pass for a change.
            raise
        finally:
            os.close(fd)


def remove_tree(path: str, folder: int | None = None) -> None:
    """Leaves whatever is mounted in it, which is the user's own data and no copy."""
    waiting = [(path, False)]
    while waiting:
        path, emptied = waiting.pop()
        try:
            # A mount point refuses with EBUSY, even if it is not empty.
            is_dir = stat.S_ISDIR(os.lstat(path, dir_fd=folder).st_mode)
            (os.rmdir if is_dir else os.unlink)(path, dir_fd=folder)
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EBUSY, errno.ENOENT):
                raise
            if error.errno == errno.ENOTEMPTY and not emptied:
                os.chmod(path, 0o700, dir_fd=folder)
                inside = _names_in(path, folder)
                waiting += [(path, True), *((f"{path}/{name}", False) for name in inside)]


def _names_in(path: str, folder: int | None) -> list[str]:
    fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY, dir_fd=folder)
    try:
        return os.listdir(fd)
    finally:
        os.close(fd)
