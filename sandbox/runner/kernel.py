"""The Linux system calls that `os` lacks: prctl and Landlock."""

from __future__ import annotations

import _thread
import ctypes
import os
import struct
from _queue import SimpleQueue
from collections.abc import Callable

from runner import SCRATCH

_libc = ctypes.CDLL(None, use_errno=True)

_PR_SET_DUMPABLE, _PR_SET_NO_NEW_PRIVS = 4, 38
# Landlock's system call numbers, which are the same on every architecture.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = _PATH_BENEATH = 1
_WRITE_FILE = 1 << 1
_REMOVE_AND_MAKE = sum(1 << bit for bit in range(4, 13))
_REFER, _TRUNCATE = 1 << 13, 1 << 14


def set_dumpable(dumpable: bool) -> None:
    """Other processes of the same uid cannot trace a non-dumpable one, or open its descriptors."""
    _call(_libc.prctl, _PR_SET_DUMPABLE, int(dumpable), 0, 0, 0)


class ConfinedThread:
    """A thread that Landlock lets write only scratch files. Its child processes inherit that."""

    def __init__(self) -> None:
        self._work: SimpleQueue[Callable[[], int]] = SimpleQueue()
        self._results: SimpleQueue[int | Exception] = SimpleQueue()
        _thread.stack_size(512 * 1024)
        _thread.start_new_thread(self._serve, ())
        try:
            self.available = bool(self.call(_confine_this_thread))
        except OSError:
            self.available = False

    def call(self, function: Callable[[], int]) -> int:
        self._work.put(function)
        result = self._results.get()
        if isinstance(result, Exception):
            raise result
        return result

    def _serve(self) -> None:
        while True:
            try:
                self._results.put(self._work.get()())
            except Exception as error:
                self._results.put(error)


def _confine_this_thread() -> int:
    version = _call(_libc.syscall, _CREATE_RULESET, 0, 0, _ASK_VERSION)
    contents = _WRITE_FILE | (_TRUNCATE if version >= 3 else 0)
    everything = contents | _REMOVE_AND_MAKE | (_REFER if version >= 2 else 0)
    ruleset = _call(_libc.syscall, _CREATE_RULESET, struct.pack("=Q", everything), 8, 0)
    try:
        # /proc is writable so that a shell can set its oom_score_adj. Landlock checks a link under
        # /proc by its target, so this opens no other file.
        for path, rights in ((SCRATCH, everything), (os.devnull, contents), ("/proc", contents)):
            fd = os.open(path, os.O_PATH)
            _call(
                _libc.syscall, _ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, fd), 0
            )
            os.close(fd)
        _call(_libc.prctl, _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
        _call(_libc.syscall, _RESTRICT_SELF, ruleset, 0)
    finally:
        os.close(ruleset)
    return version


def _call(function: Callable[..., int], *arguments: int | bytes) -> int:
    result = function(*(ctypes.c_long(a) if isinstance(a, int) else a for a in arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
