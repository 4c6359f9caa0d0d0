"""Linux's change notifications, read without a thread.

The kernel queues an event before the change's system call returns. So after `drain`, every
change made so far has been heard of, which a library that batches in a thread cannot promise.
"""

import asyncio
import ctypes
import errno
import os
import struct
import sys
import threading
from typing import Protocol

from gateway.core.errors import Unavailable

ATTRIBUTES = 0x4
APPEARED = 0x80 | 0x100
VANISHED = 0x40 | 0x200
SELF_GONE = 0x400 | 0x800 | 0x2000
IS_DIR = 0x40000000
_OVERFLOW = 0x4000
_IGNORED = 0x8000
_DONT_FOLLOW = 0x02000000
_WANTED = ATTRIBUTES | APPEARED | VANISHED | SELF_GONE | _DONT_FOLLOW
_EVENT = struct.Struct("iIII")
_READ_SIZE = 1 << 16
# Above the kernel's queue, so that a drain is complete and a flood still cannot hold the loop.
_MAX_READS = 128

_libc = ctypes.CDLL(None, use_errno=True)


class Listener(Protocol):
    def heard(self, watched: str, name: str, mask: int) -> None:
        """`name` is empty for an event on the watched path itself."""

    def missed_events(self) -> None: ...


class Inotify:
    def __init__(self) -> None:
        if sys.platform != "linux":
            raise Unavailable("The gateway needs Linux to watch workspaces: run it in a container.")
        self._fd: int = _libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        if self._fd < 0:
            raise Unavailable("Files cannot be watched: raise fs.inotify.max_user_instances.")
        self._lock = threading.Lock()
        self._watches: dict[int, dict[Listener, str]] = {}
        self._held: dict[Listener, set[int]] = {}
        asyncio.get_running_loop().add_reader(self._fd, self.drain)

    def close(self) -> None:
        asyncio.get_running_loop().remove_reader(self._fd)
        with self._lock:
            os.close(self._fd)
            self._fd = -1

    def watch(self, listener: Listener, host_path: str, label: str) -> None:
        """May be called from any thread. A path that is gone or unreadable is passed over."""
        with self._lock:
            watch = _libc.inotify_add_watch(self._fd, os.fsencode(host_path), _WANTED)
            if watch >= 0:
                self._watches[watch] = {**self._watches.get(watch, {}), listener: label}
                self._held.setdefault(listener, set()).add(watch)
            elif ctypes.get_errno() in (errno.ENOSPC, errno.ENOMEM, errno.EBADF):
                raise Unavailable(
                    "The workspace has more folders than can be watched: "
                    "raise the sysctl fs.inotify.max_user_watches."
                )

    def forget(self, listener: Listener) -> None:
        with self._lock:
            for watch in self._held.pop(listener, ()):
                listeners = self._watches.pop(watch, {})
                if others := {key: path for key, path in listeners.items() if key is not listener}:
                    self._watches[watch] = others
                else:
                    _libc.inotify_rm_watch(self._fd, watch)

    def drain(self) -> None:
        for _ in range(_MAX_READS):
            try:
                data = os.read(self._fd, _READ_SIZE)
            except BlockingIOError:
                return
            offset = 0
            while offset < len(data):
                watch, mask, _, size = _EVENT.unpack_from(data, offset)
                offset += _EVENT.size + size
                self._deliver(watch, mask, os.fsdecode(data[offset - size : offset].rstrip(b"\0")))

    def _deliver(self, watch: int, mask: int, name: str) -> None:
        if mask & _OVERFLOW:
            for listener in tuple(self._held):
                listener.missed_events()
        elif mask & _IGNORED:
            with self._lock:
                for listener in self._watches.pop(watch, ()):
                    self._held[listener].discard(watch)
        else:
            for listener, watched in self._watches.get(watch, {}).items():
                listener.heard(watched, name, mask)
