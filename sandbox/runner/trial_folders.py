"""Where a trial may write."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from runner import SCRATCH, Json, ToolError, kernel
from runner.paths import in_workspace, is_within, parent_of

_SCRATCH_FOLDERS = (SCRATCH, "/dev/shm")
# A shell sets its oom_score_adj in /proc. Landlock checks a link there by its target.
_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/tty", "/dev/ptmx", "/dev/pts", "/proc")


class WritableFolders:
    def __init__(self, setup: Json) -> None:
        self._given: list[str] = setup.get("trial_writable", [])
        self._second_mount: str | None = setup["workspace_mount"]
        for path in self._given:
            # A trial could not make a missing cache folder itself.
            with suppress(OSError, ToolError), parent_of(path, create=True) as (folder, name):
                os.mkdir(name, dir_fd=folder)
        self._identities = _identities(self._given)
        # A link never crosses mounts, so one that is made on these involves no other folder.
        self._linkable = _mounts_of(*_SCRATCH_FOLDERS) - _mounts_of(setup["home"], *self._given)

    def fit(self, setup: Json) -> bool:
        """Landlock's rules follow a folder that is moved, and miss one that takes its place."""
        same = setup.get("trial_writable", []) == self._given
        return same and _identities(self._given) == self._identities

    def restrict_this_thread(self) -> None:
        folders, files = [], []
        with ExitStack() as stack:
            for path in (*_SCRATCH_FOLDERS, *self._given):
                # A command may have put a symlink there, to a folder that must stay read-only.
                with suppress(OSError, ToolError), parent_of(path) as (folder, name):
                    flags = os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW
                    folders.append(stack.enter_context(held(name, flags, folder)))
            for path in _DEVICES:
                with suppress(FileNotFoundError):
                    files.append(stack.enter_context(held(path)))
            kernel.restrict_writes(folders, files, scoped=True)

    def as_given(self, real: str) -> str | None:
        """The path as the gateway spells it, if it is in one of the gateway's folders."""
        path = in_workspace(real, self._second_mount)
        return path if any(is_within(path, top) for top in self._given) else None

    def may_change(self, real: str) -> bool:
        in_scratch = any(is_within(real, top) for top in (*_SCRATCH_FOLDERS, "/dev/pts"))
        return in_scratch or self.as_given(real) is not None

    def may_link_in(self, folder: int) -> bool:
        return _mount_of(folder) in self._linkable


@contextmanager
def held(path: str, flags: int = os.O_PATH, folder: int | None = None) -> Iterator[int]:
    fd = os.open(path, flags, dir_fd=folder)
    try:
        yield fd
    finally:
        os.close(fd)


def real_path(fd: int) -> str:
    return os.readlink(f"/proc/self/fd/{fd}")


def _identities(paths: list[str]) -> dict[str, tuple[int, int]]:
    found = {}
    for path in paths:
        with suppress(OSError):
            status = os.lstat(path)
            found[path] = status.st_dev, status.st_ino
    return found


def _mounts_of(*paths: str) -> set[bytes]:
    found = set()
    for path in paths:
        with suppress(OSError), held(path) as fd:
            found.add(_mount_of(fd))
    return found


def _mount_of(fd: int) -> bytes:
    with open(f"/proc/self/fdinfo/{fd}", "rb", buffering=0) as info:
        return info.read(1024).partition(b"mnt_id:")[2].split()[0]
