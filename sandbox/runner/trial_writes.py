"""Notes the paths that a trial changes, to tell them from those that jobs change meanwhile.

This is only a hint: each call is seen before it runs, and may then fail or meet other files.
"""

from __future__ import annotations

import errno
import os
import stat
from contextlib import suppress

from runner.seccomp import WRITING
from runner.traps import TrappedCall
from runner.trial_folders import WritableFolders, held, real_path

_MAX_PATHS = 10_000
# Well inside the largest reply that the gateway takes, even if every byte needs escaping.
_MAX_BYTES = 1024 * 1024
# Any other error may mean that the runner could not look.
_FAILS_THE_CALL_TOO = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EFAULT)
_AT_REMOVEDIR = 0x200
_RENAME_NOREPLACE, _RENAME_EXCHANGE = 1, 2

# What each call does, and which arguments hold the folder and the path that it does it to.
_CALLS: dict[str, tuple[str, int | None, int]] = {
    "open": ("write", None, 0),
    "creat": ("write", None, 0),
    "truncate": ("write", None, 0),
    "openat": ("write", 0, 1),
    "openat2": ("write", 0, 1),
    "mkdir": ("make", None, 0),
    "mknod": ("make", None, 0),
    "symlink": ("make", None, 1),
    "mkdirat": ("make", 0, 1),
    "mknodat": ("make", 0, 1),
    "symlinkat": ("make", 1, 2),
    "unlink": ("remove", None, 0),
    "rmdir": ("remove", None, 0),
    "unlinkat": ("remove", 0, 1),
    "rename": ("move", None, 0),
    "renameat": ("move", 0, 1),
    "renameat2": ("move", 0, 1),
}


class Written:
    def __init__(self, folders: WritableFolders) -> None:
        self._folders = folders
        self._paths: set[str] | None = set()
        self._size = 0

    def report(self) -> list[str] | None:
        return None if self._paths is None else sorted(self._paths)

    def note_call(self, call: TrappedCall) -> None:
        try:
            for path in _changed_by(call) if self._paths is not None else ():
                self.note(path)
        except OSError as error:
            if error.errno not in _FAILS_THE_CALL_TOO:
                self._paths = None

    def note(self, real: str) -> None:
        path = above = self._folders.as_given(real)
        if self._paths is None or path is None:
            return
        while above:
            if above in self._paths:
                return
            above = above.rpartition("/")[0]
        self._paths.add(path)
        sent = path.encode(errors="replace")
        self._size += len(sent)
        if len(self._paths) > _MAX_PATHS or self._size > _MAX_BYTES or sent != os.fsencode(path):
            self._paths = None


def _changed_by(call: TrappedCall) -> list[str]:
    """Leaves out calls that will fail, or `mkdir -p` would claim all that a folder holds."""
    action, folder_index, index = _CALLS[call.name]
    if call.name == "openat2" and not int.from_bytes(call.memory(2, 8), "little") & WRITING:
        return []
    given = call.path(folder_index, index)
    path = _entry(given)
    if action == "write" and os.path.islink(path):
        path = os.path.realpath(path)
    mode = 0
    with suppress(OSError):
        mode = os.lstat(path).st_mode
    if action == "move":
        target = _entry(call.path(None, 1) if call.name == "rename" else call.path(2, 3))
        flags = call.integer(4) if call.name == "renameat2" else 0
        return [path, target] if mode and _may_replace(target, flags) else []
    if not mode:
        changes = action != "remove"
    elif stat.S_ISDIR(mode):
        removes = call.name == "unlinkat" and call.integer(2) & _AT_REMOVEDIR
        changes = bool(removes or call.name == "rmdir") and _may_be_empty(path)
    else:
        changes = action != "make"
    return [path] if changes else []


def _entry(path: str) -> str:
    """Resolves every link but the last."""
    above, name = os.path.split(path.rstrip("/") or "/")
    with held(above) as folder:
        return os.path.normpath(os.path.join(real_path(folder), name))


def _may_replace(target: str, flags: int) -> bool:
    """`mv file folder` first tries to put the file in the folder's place."""
    if flags & _RENAME_EXCHANGE or not os.path.lexists(target):
        return True
    return not flags & _RENAME_NOREPLACE and (os.path.islink(target) or _may_be_empty(target))


def _may_be_empty(folder: str) -> bool:
    with suppress(OSError), os.scandir(folder) as entries:
        return next(entries, None) is None
    return True
