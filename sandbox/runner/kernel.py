"""The Linux system calls that `os` lacks: prctl, Landlock and seccomp."""

from __future__ import annotations

import _thread
import ctypes
import os
import struct
import sys
from _queue import SimpleQueue
from collections.abc import Callable, Sequence

from runner import SCRATCH

_libc = ctypes.CDLL(None, use_errno=True)

_PR_SET_DUMPABLE, _PR_GET_SECCOMP, _PR_SET_NO_NEW_PRIVS, _PR_GET_NO_NEW_PRIVS = 4, 21, 38, 39
_MFD_CLOEXEC = 1
# Landlock's system call numbers, which are the same on every architecture.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = _PATH_BENEATH = 1
_WRITE_FILE = 1 << 1
_REMOVE_AND_MAKE = sum(1 << bit for bit in range(4, 13))
_REFER, _TRUNCATE = 1 << 13, 1 << 14
_ABSTRACT_SOCKETS_AND_SIGNALS = 3
# The first versions of Landlock that cover truncation, and that can scope signals.
_TRUNCATE_VERSION, _SCOPE_VERSION = 3, 6

_SECCOMP = {"x86_64": 317, "aarch64": 277}
_SET_MODE_FILTER = 1
# With the second flag, no signal restarts a call that the runner has begun to carry out.
_NEW_LISTENER, _WAIT_KILLABLE_RECV = 1 << 3, 1 << 5
_ALLOW_EVERYTHING = struct.pack("=HBBI", 0x06, 0, 0, 0x7FFF0000)
# It is read before the runner adds a filter of its own.
ENGINE_FILTERS_CALLS = bool(_libc.prctl(_PR_GET_SECCOMP, *[ctypes.c_long(0)] * 4) == 2)


def set_dumpable(dumpable: bool) -> None:
    """Other processes of the same uid cannot trace a non-dumpable one, or open its descriptors."""
    _call(_libc.prctl, _PR_SET_DUMPABLE, int(dumpable), 0, 0, 0)


def forbid_new_privileges() -> None:
    _call(_libc.prctl, _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)


def forbids_new_privileges() -> bool:
    return bool(_libc.prctl(_PR_GET_NO_NEW_PRIVS, *[ctypes.c_long(0)] * 4) == 1)


def can_filter_calls() -> bool:
    return os.uname().machine in _SECCOMP and sys.maxsize >= 1 << 32


class SpawningThread:
    """A thread that can be confined apart from the runner. Its child processes inherit that."""

    def __init__(self) -> None:
        self._work: SimpleQueue[Callable[[], int] | None] = SimpleQueue()
        self._results: SimpleQueue[int | Exception] = SimpleQueue()
        _thread.stack_size(512 * 1024)
        _thread.start_new_thread(self._serve, ())

    def call(self, function: Callable[[], int]) -> int:
        self._work.put(function)
        result = self._results.get()
        if isinstance(result, Exception):
            raise result
        return result

    def close(self) -> None:
        self._work.put(None)

    def _serve(self) -> None:
        while function := self._work.get():
            try:
                self._results.put(function())
            except Exception as error:
                self._results.put(error)


class ConfinedThread(SpawningThread):
    """A thread that Landlock lets write only scratch files."""

    def __init__(self) -> None:
        super().__init__()
        try:
            self.available = bool(self.call(_write_only_scratch))
        except OSError:
            self.available = False


def _write_only_scratch() -> int:
    # /proc is writable so that a shell can set its oom_score_adj. Landlock checks a link under
    # /proc by its target, so this opens no other file.
    fds = [os.open(path, os.O_PATH) for path in (SCRATCH, os.devnull, "/proc")]
    try:
        return restrict_writes(fds[:1], fds[1:], scoped=False)
    finally:
        for fd in fds:
            os.close(fd)


def restrict_writes(folders: Sequence[int], files: Sequence[int], *, scoped: bool) -> int:
    """Lets this thread change only `folders`, and write to what exists at or below `files`.

    With `scoped`, if the kernel can, its signals and abstract sockets reach only its descendants.
    Returns Landlock's version.
    """
    version = _landlock_version()
    contents = _WRITE_FILE | (_TRUNCATE if version >= _TRUNCATE_VERSION else 0)
    everything = contents | _REMOVE_AND_MAKE | (_REFER if version >= 2 else 0)
    handled = struct.pack("=Q", everything)
    if scoped and version >= _SCOPE_VERSION:
        handled += struct.pack("=QQ", 0, _ABSTRACT_SOCKETS_AND_SIGNALS)
    ruleset = _call(_libc.syscall, _CREATE_RULESET, handled, len(handled), 0)
    try:
        for fds, rights in ((folders, everything), (files, contents)):
            for fd in fds:
                rule = struct.pack("=Qi", rights, fd)
                _call(_libc.syscall, _ADD_RULE, ruleset, _PATH_BENEATH, rule, 0)
        forbid_new_privileges()
        _call(_libc.syscall, _RESTRICT_SELF, ruleset, 0)
    finally:
        os.close(ruleset)
    return version


def filter_calls(program: bytes, *, traps: bool = True) -> int:
    """Gives this thread a seccomp filter. Returns the descriptor that trapped calls arrive on."""
    code = ctypes.create_string_buffer(program)
    header = struct.pack("HP", len(program) // 8, ctypes.addressof(code))
    flags = _NEW_LISTENER | _WAIT_KILLABLE_RECV if traps else 0
    forbid_new_privileges()
    return _call(_libc.syscall, _SECCOMP[os.uname().machine], _SET_MODE_FILTER, flags, header)


def memory_file(name: str) -> int:
    """`os.memfd_create`, which conda-forge's Python lacks."""
    return _call(_libc.memfd_create, name.encode(), _MFD_CLOEXEC)


def trial_support() -> int:
    """0 if a trial cannot be confined here, 1 if only alone, and 2 if beside jobs too."""
    if not can_filter_calls():
        return 0
    thread = SpawningThread()
    try:
        version = _landlock_version()
        # Only trying tells: the kernel allows one listener, and the engine may have taken it.
        os.close(thread.call(lambda: filter_calls(_ALLOW_EVERYTHING)))
    except OSError:
        return 0
    finally:
        thread.close()
    return (version >= _TRUNCATE_VERSION) + (version >= _SCOPE_VERSION)


def _landlock_version() -> int:
    return _call(_libc.syscall, _CREATE_RULESET, 0, 0, _ASK_VERSION)


def _call(function: Callable[..., int], *arguments: int | bytes) -> int:
    result = function(*(ctypes.c_long(a) if isinstance(a, int) else a for a in arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
