"""A small event loop. No callback may block on one of the agent's processes or files."""

from __future__ import annotations

import select
import sys
import time
from collections.abc import Callable

Callback = Callable[[], object]


class SelectLoop:
    def __init__(self) -> None:
        self._epoll = select.epoll()
        self._watched: dict[int, dict[int, Callback]] = {}
        self._timers: dict[Callback, float] = {}

    def watch(self, fd: int, callback: Callback, event: int = select.EPOLLIN) -> None:
        callbacks = self._watched.setdefault(fd, {})
        known = event in callbacks
        callbacks[event] = callback
        if not known:
            update = self._epoll.modify if len(callbacks) > 1 else self._epoll.register
            update(fd, sum(callbacks))

    def unwatch(self, fd: int, event: int = select.EPOLLIN) -> None:
        callbacks = self._watched.get(fd, {})
        if callbacks.pop(event, None) is None:
            return
        if callbacks:
            self._epoll.modify(fd, sum(callbacks))
        else:
            self._epoll.unregister(fd)
            del self._watched[fd]

    def after(self, seconds: float, callback: Callback) -> None:
        """Each callback has at most one timer, so scheduling it again replaces the earlier time."""
        self._timers[callback] = time.monotonic() + seconds

    def cancel(self, callback: Callback) -> None:
        self._timers.pop(callback, None)

    def run(self) -> None:
        while True:
            wait = max(0, min(self._timers.values()) - time.monotonic()) if self._timers else -1
            for fd, events in self._epoll.poll(wait, 64):
                self._dispatch(fd, events)
            now = time.monotonic()
            for callback in list(self._timers):
                if self._timers.get(callback, now) < now:
                    del self._timers[callback]
                    _call(callback)

    def _dispatch(self, fd: int, events: int) -> None:
        for event in list(self._watched.get(fd, ())):
            callback = self._watched.get(fd, {}).get(event)
            if callback and events & (event | select.EPOLLHUP | select.EPOLLERR):
                _call(callback)


def _call(callback: Callback) -> None:
    try:
        callback()
    except BlockingIOError:
        pass  # The event was for a descriptor that has since been closed and its number reused.
    except Exception:
        sys.excepthook(*sys.exc_info())
