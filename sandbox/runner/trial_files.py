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
from runner.trial_folders import WritableFolders, held

_AT_SYMLINK_NOFOLLOW, _AT_SYMLINK_FOLLOW, _AT_EMPTY_PATH = 0x100, 0x400, 0x1000
_UTIME_NOW, _UTIME_OMIT = (1 << 30) - 1, (1 << 30) - 2


def link(call: TrappedCall, folders: WritableFolders) -> None:
    """inotify misses a write through a hard link, so the copy gets none.

    Programs that expect links to fail expect EXDEV. `sem_open` needs them in /dev/shm.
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
        if not folders.may_link_in(folder):
            # The kernel reports these two first, and lock files depend on them.
            os.lstat(source)
            raise OSError(errno.EEXIST if os.path.lexists(target) else errno.EXDEV, "no link")
        os.link(source, name, dst_dir_fd=folder, follow_symlinks=follow)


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
        real = os.readlink(file)
        # A pipe, a socket or a memfd.
        pathless = is_descriptor and (real[0] != "/" or real.startswith("/memfd:"))
        if not (pathless or folders.may_change(real)):
            raise OSError(errno.EACCES, "read-only in a trial")
        yield file
