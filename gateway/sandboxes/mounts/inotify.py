"""Linux's change notifications, read without a thread.

The kernel queues an event before the change's system call returns. So after `drain`, every
change made so far has been delivered, which a library that batches in a thread cannot promise.
"""

import asyncio
import ctypes
import errno
import fcntl
import os
import struct
import sys
import termios
import threading
from collections import Counter
from collections.abc import Iterator
from typing import Protocol

from gateway.core.errors import Unavailable

ATTRIBUTES = 0x4
WRITTEN = 0x8
APPEARED = 0x80 | 0x100
VANISHED = 0x40 | 0x200
SELF_GONE = 0x400 | 0x800 | 0x2000
IS_DIR = 0x40000000
_OVERFLOW = 0x4000
_IGNORED = 0x8000
_DONT_FOLLOW = 0x02000000
_MASK_ADD = 0x20000000
_WANTED = ATTRIBUTES | APPEARED | VANISHED | SELF_GONE | _DONT_FOLLOW | _MASK_ADD
_EVENT = struct.Struct("iIII")
MOST_HEARD_AT_ONCE = 1000

_libc = ctypes.CDLL(None, use_errno=True)


class Listener(Protocol):
    def heard(self, watched: str, name: str, mask: int) -> None:
        """`name` is empty for an event on the watched path itself."""

    def missed_events(self, *, flooded: bool) -> None:
        """Events were lost. With `flooded`, the paths that caused them are no longer watched."""

    def may_have_changed(self) -> None:
        """Anything at or below its root may have."""

    @property
    def has_rules(self) -> bool:
        """Whether anything inside its root can matter to it."""


class Notifier(Protocol):
    # Whether `drain` alone delivers every change so far.
    is_prompt: bool

    def watch(self, listener: Listener, host_path: str, label: str, also: int = 0) -> None: ...

    def forget(self, listener: Listener) -> None: ...

    def drain(self) -> None: ...

    async def catch_up(self, listener: Listener) -> None:
        """Delivers every change so far."""

    def close(self) -> None: ...


class Inotify:
    is_prompt = True

    def __init__(self) -> None:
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

    def watch(self, listener: Listener, host_path: str, label: str, also: int = 0) -> None:
        """May be called from any thread. A path that is gone or unreadable is skipped."""
        with self._lock:
            watch = _libc.inotify_add_watch(self._fd, os.fsencode(host_path), _WANTED | also)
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
            self._unwatch(listener, self._held.pop(listener, set()))

    def _unwatch(self, listener: Listener, watches: set[int]) -> None:
        for watch in watches:
            listeners = self._watches.pop(watch, {})
            if others := {key: path for key, path in listeners.items() if key is not listener}:
                self._watches[watch] = others
            else:
                _libc.inotify_rm_watch(self._fd, watch)

    async def catch_up(self, listener: Listener) -> None:
        self.drain()

    def drain(self) -> None:
        """Reads only what is queued now. In a flood, reading until it is empty would never end."""
        queued = int.from_bytes(fcntl.ioctl(self._fd, termios.FIONREAD, bytes(4)), sys.byteorder)
        if not queued:
            return
        events = list(_events(os.read(self._fd, queued)))
        if len(events) > MOST_HEARD_AT_ONCE:
            self._mute_floods(Counter(watch for watch, _, _ in events))
        for watch, mask, name in events:
            if watch in self._watches or mask & _OVERFLOW:
                self._deliver(watch, mask, os.fsdecode(name.rstrip(b"\0")))

    def _mute_floods(self, counts: Counter[int]) -> None:
        """All workspaces share the queue and the event loop, so one must not fill either."""
        active: dict[Listener, set[int]] = {}
        for watch in counts:
            for listener in self._watches.get(watch, ()):
                active.setdefault(listener, set()).add(watch)
        for listener, watches in active.items():
            if sum(counts[watch] for watch in watches) > MOST_HEARD_AT_ONCE:
                with self._lock:
                    self._held[listener] -= watches
                    self._unwatch(listener, watches)
                listener.missed_events(flooded=True)

    def _deliver(self, watch: int, mask: int, name: str) -> None:
        if mask & _OVERFLOW:
            for listener in tuple(self._held):
                listener.missed_events(flooded=False)
        elif mask & _IGNORED:
            with self._lock:
                for listener in self._watches.pop(watch, ()):
                    self._held[listener].discard(watch)
        else:
            for listener, watched in self._watches.get(watch, {}).items():
                listener.heard(watched, name, mask)


def _events(data: bytes) -> Iterator[tuple[int, int, bytes]]:
    offset = 0
    while offset < len(data):
        watch, mask, _, size = _EVENT.unpack_from(data, offset)
        offset += _EVENT.size + size
        yield watch, mask, data[offset - size : offset]
