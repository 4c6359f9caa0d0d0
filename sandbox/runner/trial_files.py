"""The changes to files that Landlock cannot judge, which the runner makes on a trial's behalf."""

from __future__ import annotations

import errno
import os
import stat
import struct
import time
from collections.abc import Iterator
from contextlib import contextmanager

from runner.traps import TrappedCall
from runner.trial_folders import WritableFolders, held, real_path

_AT_SYMLINK_NOFOLLOW, _AT_SYMLINK_FOLLOW, _AT_EMPTY_PATH = 0x100, 0x400, 0x1000
_UTIME_NOW, _UTIME_OMIT = (1 << 30) - 1, (1 << 30) - 2
# They link only to reproduce a tree, and have no fallback. The base gets separate files anyway.
_GIVEN_COPIES = (b"cp\n", b"tar\n", b"gtar\n", b"bsdtar\n")
# Copying holds up the runner's loop.
_MAX_COPIED = 256 * 1024 * 1024


def link(call: TrappedCall, folders: WritableFolders) -> str:
    """inotify misses a write through a hard link, so the copy gets none.

    Programs that expect links to fail expect EXDEV. `sem_open` needs them in /dev/shm.
    Returns the new file's real path.
    """
    if call.name == "link":
        source, target, flags = call.path(None, 0), call.path(None, 1), 0
    else:
        flags = call.integer(4)
        source = call.path(0, 1, may_be_empty=bool(flags & _AT_EMPTY_PATH))
        target = call.path(2, 3)
    follow = bool(flags & (_AT_SYMLINK_FOLLOW | _AT_EMPTY_PATH))
    above, name = os.path.split(target)
    with held(above) as folder:
        real = os.path.join(real_path(folder), name)
        if folders.may_link_in(folder):
            os.link(source, name, dst_dir_fd=folder, follow_symlinks=follow)
            return real
        # The kernel reports a missing source and a taken name first. Lock files depend on that.
        with held(source, os.O_PATH | (0 if follow else os.O_NOFOLLOW)) as original:
            if os.path.lexists(target):
                raise OSError(errno.EEXIST, "the name is taken")
            inside = folders.as_given(real) and folders.as_given(real_path(original))
            with open(f"{call.proc}/comm", "rb") as program:
                if not (inside and program.read() in _GIVEN_COPIES):
                    raise OSError(errno.EXDEV, "no link")
            _copy(original, folder, name)
    return real


def _copy(original: int, folder: int, name: str) -> None:
    status = os.fstat(original)
    if not stat.S_ISREG(status.st_mode) or status.st_size > _MAX_COPIED:
        raise OSError(errno.EXDEV, "no link")
    creating = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    path, left = f"/proc/self/fd/{original}", status.st_size
    with held(path, os.O_RDONLY | os.O_NONBLOCK) as source, held(name, creating, folder) as copy:
        while left and (sent := os.sendfile(copy, source, None, left)):
            left -= sent
        os.chmod(copy, stat.S_IMODE(status.st_mode))
        os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns))


def change_mode(call: TrappedCall, folders: WritableFolders) -> str | None:
    """Returns the file's real path, unless its mode was the same already."""
    flags = call.integer(3) if call.name == "fchmodat2" else 0
    if call.name == "fchmod":
        path, mode = call.descriptor(0), call.integer(1)
    elif call.name == "chmod":
        path, mode = call.path(None, 0), call.integer(1)
    else:
        path, mode = call.path(0, 1, may_be_empty=bool(flags & _AT_EMPTY_PATH)), call.integer(2)
    with _changeable(call, folders, path, flags) as file:
        before = os.stat(file).st_mode
        if stat.S_ISLNK(before):
            raise OSError(errno.ENOTSUP, "a link has no mode")
        os.chmod(file, mode & 0o7777)
        return os.readlink(file) if (before ^ mode) & 0o7777 else None


def change_times(call: TrappedCall, folders: WritableFolders) -> None:
    flags = call.integer(3) if call.name == "utimensat" else 0
    if call.name in ("utime", "utimes"):
        path, index = call.path(None, 0), 1
    elif call.is_null(1):
        path, index = call.descriptor(0), 2
    else:
        path, index = call.path(0, 1, may_be_empty=bool(flags & _AT_EMPTY_PATH)), 2
    with _changeable(call, folders, path, flags) as file:
        if call.is_null(index):
            os.utime(file)
        else:
            os.utime(file, ns=_times(call, index, os.stat(file)))


def _times(call: TrappedCall, index: int, before: os.stat_result) -> tuple[int, int]:
    fields = struct.unpack("=4q", call.memory(index, 32).ljust(32, b"\0"))
    if call.name == "utime":
        return fields[0] * 10**9, fields[1] * 10**9

    def nanoseconds(seconds: int, fraction: int, kept: int) -> int:
        if call.name != "utimensat":
            fraction *= 1000
        elif fraction in (_UTIME_NOW, _UTIME_OMIT):
            return time.time_ns() if fraction == _UTIME_NOW else kept
        if not 0 <= fraction < 10**9:
            raise OSError(errno.EINVAL, "not a time")
        return seconds * 10**9 + fraction

    return (
        nanoseconds(fields[0], fields[1], before.st_atime_ns),
        nanoseconds(fields[2], fields[3], before.st_mtime_ns),
    )


@contextmanager
def _changeable(
    call: TrappedCall, folders: WritableFolders, path: str, flags: int
) -> Iterator[str]:
    """A path that leads to the very file that was checked, whatever is renamed meanwhile."""
    is_descriptor = path.rpartition("/")[0] == f"{call.proc}/fd"
    as_link = flags & _AT_SYMLINK_NOFOLLOW and not is_descriptor and path != f"{call.proc}/cwd"
    with held(path, os.O_PATH | (os.O_NOFOLLOW if as_link else 0)) as fd:
        file = f"/proc/self/fd/{fd}"
        real = real_path(fd)
        # A pipe, a socket or a memfd.
        pathless = is_descriptor and (real[0] != "/" or real.startswith("/memfd:"))
        if not (pathless or folders.may_change(real)):
            raise OSError(errno.EACCES, "read-only in a trial")
        yield file
