"""Tells which folders of a tree have changed."""

from __future__ import annotations

import ctypes
import os
import select
import struct
from typing import Protocol

# MODIFY, ATTRIB, CLOSE_WRITE, MOVE, CREATE, DELETE, DELETE_SELF and MOVE_SELF, then ONLYDIR,
# DONT_FOLLOW, EXCL_UNLINK and ONESHOT.
_EVENTS = 0xFCE | 0x07000000 | 0x80000000
_OVERFLOW = 0x4000
_EVENT = struct.Struct("iIII")

_libc = ctypes.CDLL(None, use_errno=True)


class FolderEvents(Protocol):
    """A watch lasts for one event, so a flood of writes costs one event for each folder."""

    def pending(self) -> bool:
        """False only if no watched folder has changed. Any thread may ask, and does not block."""

    def watch(self, location: str, folder: str) -> bool:
        """`folder` is what `take` will call it. False if it cannot be watched."""

    def take(self, files: int) -> set[str] | None:
        """All that changed before now, or None if any may have. `files` is the tree's size."""

    def close(self) -> None: ...


class InotifyEvents:
    """Linux queues an event before the write returns, so an empty queue means no change."""

    def __init__(self) -> None:
        self._watched: dict[int, str] = {}
        start = getattr(_libc, "inotify_init1", None)
        self._fd: int = start(os.O_NONBLOCK | os.O_CLOEXEC) if start else -1

    def pending(self) -> bool:
        events = select.poll()
        events.register(max(self._fd, 0), select.POLLIN)
        return self._fd < 0 or bool(events.poll(0))

    def watch(self, location: str, folder: str) -> bool:
        if self._fd < 0:
            return False
        watch = _libc.inotify_add_watch(self._fd, os.fsencode(location), ctypes.c_uint32(_EVENTS))
        if watch >= 0:
            self._watched[watch] = folder
        return bool(watch >= 0)

    def take(self, files: int) -> set[str] | None:
        changed, lost = set(), False
        while self._fd >= 0:
            try:
                data = os.read(self._fd, 1 << 16)
            except BlockingIOError:
                break
            offset = 0
            while offset < len(data):
                watch, mask, _, size = _EVENT.unpack_from(data, offset)
                offset += _EVENT.size + size
                if mask & _OVERFLOW:
                    lost = True
                    self._watched.clear()
                elif watch in self._watched:
                    changed.add(self._watched.pop(watch))
        return None if lost else changed

    def close(self) -> None:
        fd, self._fd = self._fd, -1
        if fd >= 0:
            os.close(fd)
