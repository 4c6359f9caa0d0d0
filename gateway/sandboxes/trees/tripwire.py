"""Tells whether some files and folders were touched, even if they have since been put back."""

from __future__ import annotations

import ctypes
import fcntl
import hashlib
import os
import signal
import stat
import struct
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress

from .descent import Descent
from .stamps import STAGING_PREFIX, stamp_of

# These are states. A file's or a link's has its mode and digest instead.
FOLDER = "folder"
UNKNOWN = "unknown"

# MODIFY, ATTRIB, CLOSE_WRITE, MOVE, CREATE and DELETE, then EXCL_UNLINK.
_EVENTS = 0x3CE | 0x04000000
_OVERFLOW = 0x4000
_EVENT = struct.Struct("iIII")
# File times advance in ticks, so a second write within this long can leave a stamp as it was.
_TICK_NS = 20_000_000
# A larger file is data unless it is executable, and is known by its size and time.
_MAX_HASHED = 8 << 20

_libc = ctypes.CDLL(None, use_errno=True)


class States:
    """Describes files so that a copy's can be compared with its base's.

    With `unshared`, a file is UNKNOWN while it is open for writing: a process that has it mapped
    could change it and leave no trace.
    """

    def __init__(self, *, unshared: bool) -> None:
        self._unshared = unshared
        self._known: dict[str, tuple[bytes, str]] = {}

    def of(self, descent: Descent, path: str) -> tuple[bytes, str]:
        """Its stamp and its state. Raises OSError."""
        folder, name = descent.parent(path)
        status = os.stat(name, dir_fd=folder, follow_symlinks=False)
        stamp = stamp_of(status)
        if stat.S_ISLNK(status.st_mode):
            target = os.fsencode(os.readlink(name, dir_fd=folder))
            return stamp, f"link {hashlib.sha256(target).hexdigest()}"
        if not stat.S_ISREG(status.st_mode):
            return stamp, UNKNOWN
        if self._known.get(path, (b"", ""))[0] == stamp:
            return self._known[path]
        time.sleep(min(max(status.st_ctime_ns + _TICK_NS - time.time_ns(), 0), _TICK_NS) / 1e9)
        with open(descent.open_file(path), "rb", buffering=0) as file:
            if (self._unshared and _has_writer(file.fileno())) or (
                stamp_of(os.fstat(file.fileno())) != stamp
            ):
                return stamp, UNKNOWN
            digest = hashlib.sha256(b"%d" % status.st_size)
            if status.st_size > _MAX_HASHED and not status.st_mode & 0o111:
                digest.update(b" %d" % status.st_mtime_ns)
            else:
                while piece := file.read(1 << 20):
                    digest.update(piece)
        self._known[path] = stamp, f"{status.st_mode & 0o777 | 0o400:o} {digest.hexdigest()}"
        return self._known[path]


class Tripwire:
    """A folder's watch tells of its entries. A file's stamp tells of writes under another name."""

    def __init__(self) -> None:
        self._states = States(unshared=True)
        self._fd = -1
        self._folders: dict[int, str] = {}
        self._stamps: dict[str, bytes] = {}

    def clear(self) -> None:
        fd, self._fd = self._fd, -1
        self._folders, self._stamps = {}, {}
        if fd >= 0:
            os.close(fd)

    def watch_folder(self, descent: Descent, path: str) -> list[tuple[str, str]]:
        """What it holds, with files as UNKNOWN. Raises OSError if it cannot be watched."""
        if self._fd < 0:
            self._fd = _checked(_libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))
        try:
            folder = descent.folder(path)
            os.stat(".", dir_fd=folder)
        except OSError:
            return [(path, UNKNOWN)]
        watch = _libc.inotify_add_watch(self._fd, b"/proc/self/fd/%d" % folder, _EVENTS)
        self._folders[_checked(watch)] = path
        names = (name for name in os.listdir(folder) if not name.startswith(STAGING_PREFIX))
        return [*((f"{path}/{name}", UNKNOWN) for name in names), (path, FOLDER)]

    def watch_file(self, descent: Descent, path: str) -> list[tuple[str, str]]:
        """Its folder must be watched already."""
        try:
            stamp, state = self._states.of(descent, path)
        except OSError:
            return []
        self._stamps.setdefault(path, stamp)
        return [(path, state)]

    def touched(self, descent_of: Callable[[str], Descent]) -> set[str]:
        """Since the last answer. If events were lost, every watched folder is among them."""
        found = set()
        for path, known in self._stamps.items():
            stamp = b""
            with suppress(OSError):
                folder, name = descent_of(path).parent(path)
                stamp = stamp_of(os.stat(name, dir_fd=folder, follow_symlinks=False))
            if stamp != known:
                self._stamps[path] = stamp
                found.add(path)
        return found.union(self._events())

    def _events(self) -> Iterator[str]:
        # A flood must not hold up the answer, so past this many reads it counts as lost events.
        for _ in range(64 if self._fd >= 0 else 0):
            try:
                data, offset = os.read(self._fd, 1 << 17), 0
            except BlockingIOError:
                return
            while offset < len(data):
                watch, mask, _, size = _EVENT.unpack_from(data, offset)
                offset += _EVENT.size + size
                name = os.fsdecode(data[offset - size : offset].rstrip(b"\0"))
                if mask & _OVERFLOW:
                    yield from self._folders.values()
                elif watch in self._folders and not name.startswith(STAGING_PREFIX):
                    yield f"{self._folders[watch]}/{name}".rstrip("/")
        yield from self._folders.values()


def _has_writer(fd: int) -> bool:
    """The kernel grants no lease on such a file. Where it has no leases, the answer is no."""
    try:
        if sys.platform == "linux":
            # A broken lease sends a signal, and this one is ignored.
            fcntl.fcntl(fd, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(0, "no more folders can be watched (fs.inotify in sysctl)")
    return result
