"""Measures and deletes folders that a sandbox has written, and may still be writing. It blocks.

No depth is too great, and no link is followed. It also runs as a script, in a process of its
own or in a container, so it uses only Python 3.9's standard library.
"""

from __future__ import annotations

import errno
import json
import os
import stat
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from typing import NamedTuple

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW | os.O_CLOEXEC
_GONE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)
# Deleting from a folder while it is being listed makes some file systems skip names.
_REMOVAL_PASSES = 3
UNREADABLE_EXIT = 77


class TooMany(Exception):
    pass


class Tally(NamedTuple):
    bytes: int
    files: int
    changed_bytes: int
    changed_files: int


def measure(
    own: Sequence[str], cloned: Sequence[str], since_ns: int, most_files: int = sys.maxsize
) -> Tally:
    """Raises PermissionError rather than leave a folder out, and TooMany past `most_files`.

    In the `cloned` folders, a file with several names shares its blocks with the original.
    """
    size = changed_size = 0.0
    files = changed_files = 0
    for top in (*own, *cloned):
        with closing(_Walk(top)) as walk:
            for _, _, status in walk.entries():
                names = 1 if stat.S_ISDIR(status.st_mode) else max(1, status.st_nlink)
                if names > 1 and top in cloned:
                    continue
                share = status.st_blocks * 512 / names
                size, files = size + share, files + 1
                if status.st_ctime_ns >= since_ns:
                    changed_size, changed_files = changed_size + share, changed_files + 1
                if files > most_files:
                    raise TooMany
    return Tally(round(size), files, round(changed_size), changed_files)


def remove_tree(top: str) -> bool:
    """False if something is left. It changes no file's mode, since a file may have other names."""

    def leave(parent: int, name: str) -> None:
        with suppress(OSError):
            os.rmdir(name, dir_fd=parent)

    for _ in range(_REMOVAL_PASSES):
        _open_up(top, None)
        with closing(_Walk(top, leave, skip_unreadable=True)) as walk, suppress(OSError):
            for folder, name, status in walk.entries():
                if not stat.S_ISDIR(status.st_mode):
                    with suppress(OSError):
                        os.unlink(name, dir_fd=folder)
                elif ~status.st_mode & stat.S_IRWXU:
                    _open_up(name, folder)
        with suppress(OSError):
            os.rmdir(top)
        if not os.path.lexists(top):
            return True
    return False


def _open_up(name: str, parent: int | None) -> None:
    # Python raises the last two where the C library cannot do this without following a link.
    with suppress(OSError, NotImplementedError, ValueError):
        os.chmod(name, stat.S_IRWXU, dir_fd=parent, follow_symlinks=False)


class _Step(NamedTuple):
    name: str
    inode: int
    subfolders: list[str]


class _Walk:
    """It holds one descriptor, and climbs back through `..` once it has checked where that is."""

    def __init__(
        self,
        top: str,
        leave: Callable[[int, str], None] | None = None,
        *,
        skip_unreadable: bool = False,
    ) -> None:
        self._top = top
        self._leave = leave
        self._skipped = (*_GONE, errno.EACCES) if skip_unreadable else _GONE
        self._trail: list[_Step] = []
        self._fd: int | None = None

    def close(self) -> None:
        fd, self._fd = self._fd, None
        if fd is not None:
            os.close(fd)

    def entries(self) -> Iterator[tuple[int, str, os.stat_result]]:
        """Each entry's folder, name and status. A folder comes before what is in it."""
        name = self._top if self._enter(self._top) else None
        while name is not None:
            assert self._fd is not None
            self._trail.append(step := _Step(name, os.fstat(self._fd).st_ino, []))
            with os.scandir(self._fd) as listing:
                for entry in listing:
                    try:
                        status = entry.stat(follow_symlinks=False)
                    except OSError as error:
                        if error.errno not in self._skipped:
                            raise
                        continue
                    yield self._fd, entry.name, status
                    if stat.S_ISDIR(status.st_mode):
                        step.subfolders.append(entry.name)
            name = self._enter_next()

    def _enter_next(self) -> str | None:
        while self._trail:
            if waiting := self._trail[-1].subfolders:
                if self._enter(name := waiting.pop()):
                    return name
                continue
            left = self._trail.pop()
            if not self._trail:
                break
            if not self._enter("..", self._trail[-1].inode):
                self._retrace()
            elif self._leave:
                assert self._fd is not None
                self._leave(self._fd, left.name)
        return None

    def _retrace(self) -> None:
        """A folder was moved. Goes down again from the top, as far as the trail still leads."""
        self.close()
        for depth, step in enumerate(self._trail):
            if not self._enter(step.name, step.inode):
                del self._trail[depth:]
                return

    def _enter(self, name: str, inode: int | None = None) -> bool:
        try:
            fd = os.open(name, _FOLDER, dir_fd=self._fd)
        except OSError as error:
            if error.errno not in self._skipped:
                raise
            return False
        if inode not in (None, os.fstat(fd).st_ino):
            os.close(fd)
            return False
        self.close()
        self._fd = fd
        return True


if __name__ == "__main__":
    try:
        sys.stdout.write(json.dumps(measure(*json.loads(sys.argv[1]))))
    except PermissionError:
        sys.exit(UNREADABLE_EXIT)
