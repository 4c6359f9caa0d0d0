"""System calls that seccomp has trapped, which wait for the runner's answer.

Another thread of the caller can change an argument in memory after the runner has read it. So a
call that needs checking never resumes: the runner acts on its own copy of the arguments.
"""

from __future__ import annotations

import errno
import fcntl
import os
import select
import struct
from collections.abc import Callable
from contextlib import suppress

from runner.loop import SelectLoop
from runner.seccomp import NAMES

AT_FDCWD = -100

_RECEIVE, _SEND, _ADD_FD, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40182103, 0x40082104
_CONTINUE = _REPLACE_FD = _WAKE_ON_SAME_CPU = 1
_NOTIFICATION = struct.Struct("=QIIiIQ6Q")
_PATH_MAX = 4096
# These would name the runner's own descriptors.
_OWN_PROC = (("/proc/self/", ""), ("/proc/thread-self/", ""), ("/dev/fd/", "fd/"))


class TrappedCall:
    def __init__(self, listener: int, notification: bytearray) -> None:
        self._listener = listener
        self._id, pid, _, number, _, _, *arguments = _NOTIFICATION.unpack(notification)
        self.name = NAMES[number]
        self.proc = f"/proc/{pid}"
        self._arguments: list[int] = arguments
        # Set this to let the kernel carry the call out. Otherwise it just returns 0.
        self.resumes = False

    def integer(self, index: int) -> int:
        low = self._arguments[index] & 0xFFFFFFFF
        return low - (low >> 31 << 32)

    def is_null(self, index: int) -> bool:
        return not self._arguments[index]

    def descriptor(self, index: int) -> str:
        """A descriptor argument, as a path that the runner can open."""
        return f"{self.proc}/fd/{self.integer(index)}"

    def memory(self, index: int, size: int) -> bytes:
        """Up to `size` bytes at a pointer. Raises OSError if the caller is not dumpable."""
        fd = os.open(f"{self.proc}/mem", os.O_RDONLY)
        try:
            return os.pread(fd, size, self._arguments[index])
        except (OSError, OverflowError):
            raise OSError(errno.EFAULT, "bad address") from None
        finally:
            os.close(fd)

    def path(self, folder_index: int | None, index: int, *, may_be_empty: bool = False) -> str:
        """A path argument, relative to a descriptor argument, as the runner can open it."""
        text, ended, _ = self.memory(index, _PATH_MAX).partition(b"\0")
        if not (ended and (text or may_be_empty)):
            raise OSError(errno.ENOENT if ended else errno.ENAMETOOLONG, "bad path")
        folder = AT_FDCWD if folder_index is None else self.integer(folder_index)
        return self.locate(os.fsdecode(text), folder)

    def locate(self, path: str, folder: int = AT_FDCWD) -> str:
        for prefix, inside in _OWN_PROC:
            if path.startswith(prefix):
                return f"{self.proc}/{inside}{path[len(prefix) :]}"
        if path.startswith("/"):
            return path
        start = f"{self.proc}/cwd" if folder == AT_FDCWD else f"{self.proc}/fd/{folder}"
        return f"{start}/{path}" if path else start

    def replace_descriptor(self, theirs: int, ours: int, flags: int) -> None:
        request = struct.pack("=QIIII", self._id, _REPLACE_FD, ours, theirs, flags)
        _control(self._listener, _ADD_FD, bytearray(request))

    def answer(self, error: int) -> None:
        flags = _CONTINUE if self.resumes and not error else 0
        with suppress(FileNotFoundError):  # The caller has been killed.
            response = struct.pack("=QqiI", self._id, 0, -error, flags)
            _control(self._listener, _SEND, bytearray(response))


class Listener:
    """Gives each trapped call to `handle`. If that raises OSError, the call fails with it."""

    def __init__(self, loop: SelectLoop, fd: int, handle: Callable[[TrappedCall], None]) -> None:
        self._loop = loop
        self._fd = fd
        self._handle = handle
        self._waiting = select.poll()
        self._waiting.register(fd, select.POLLIN)
        with suppress(OSError):  # Only a speed-up, from Linux 6.6 on.
            fcntl.ioctl(fd, _SET_FLAGS, _WAKE_ON_SAME_CPU)
        loop.watch(fd, self._receive)

    def close(self) -> None:
        self._loop.unwatch(self._fd)
        os.close(self._fd)

    def _receive(self) -> None:
        # Receiving blocks if nothing waits, and the loop's event may be out of date.
        if not any(events & select.POLLIN for _, events in self._waiting.poll(0)):
            return
        notification = bytearray(_NOTIFICATION.size)
        try:
            _control(self._fd, _RECEIVE, notification)
        except FileNotFoundError:
            return
        call, error = TrappedCall(self._fd, notification), errno.EPERM
        try:
            self._handle(call)
            error = 0
        except OSError as failure:
            error = failure.errno or error
        finally:
            call.answer(error)


def _control(fd: int, request: int, argument: bytearray) -> None:
    while True:
        with suppress(InterruptedError):
            fcntl.ioctl(fd, request, argument)
            return
