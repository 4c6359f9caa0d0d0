"""Notes the paths that a trial changes, to tell them from those that jobs change meanwhile.

This is only a hint: each call is seen before it runs, and may then fail or meet other files.
"""

from __future__ import annotations

import errno
import os
import stat
from contextlib import suppress

from runner.traps import TrappedCall
from runner.trial_filter import WRITING
from runner.trial_folders import WritableFolders

_MAX_PATHS = 10_000
# Well inside the largest reply that the gateway takes, even if every byte needs escaping.
_MAX_BYTES = 1024 * 1024
_AT_REMOVEDIR = 0x200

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
            # With these the call itself fails. Any other means that the runner could not look.
            if error.errno not in (errno.ENOENT, errno.EFAULT):
                self._paths = None

    def note(self, real_path: str) -> None:
        path = above = self._folders.as_given(real_path)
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
    path = os.path.realpath(given) if action == "write" else _entry(given)
    mode = 0
    with suppress(OSError):
        mode = os.lstat(path).st_mode
    if action == "move":
        target = call.path(None, 1) if call.name == "rename" else call.path(2, 3)
        return [path, _entry(target)] if mode else []
    if not mode:
        changes = action != "remove" and os.path.isdir(os.path.dirname(path))
    elif stat.S_ISDIR(mode):
        removes = call.name == "unlinkat" and call.integer(2) & _AT_REMOVEDIR
        changes = bool(removes or call.name == "rmdir") and _may_be_empty(path)
    else:
        changes = action != "make"
    return [path] if changes else []


def _entry(path: str) -> str:
    """Resolves every link but the last."""
    above, name = os.path.split(path.rstrip("/") or "/")
    return os.path.normpath(os.path.join(os.path.realpath(above), name))


def _may_be_empty(folder: str) -> bool:
    with suppress(OSError), os.scandir(folder) as entries:
        return next(entries, None) is None
    return True
