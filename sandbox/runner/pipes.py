"""Non-blocking writes to a pipe or socket."""

from __future__ import annotations

import os
import select
from collections.abc import Callable

from runner.loop import SelectLoop


class PipeWriter:
    """Writes what `source` returns until that is empty. Calls `on_broken` if the reader is gone."""

    def __init__(
        self,
        loop: SelectLoop,
        fd: int,
        source: Callable[[], bytes],
        on_broken: Callable[[], object],
    ) -> None:
        os.set_blocking(fd, False)
        self._loop = loop
        self._fd = fd
        self._source = source
        self._on_broken = on_broken
        self._unsent = memoryview(b"")

    def flush(self) -> None:
        while self._fd >= 0:
            if not self._unsent:
                self._unsent = memoryview(self._source())
            if not self._unsent:
                self._loop.unwatch(self._fd, select.EPOLLOUT)
                return
            try:
                self._unsent = self._unsent[os.write(self._fd, self._unsent) :]
            except BlockingIOError:
                self._loop.watch(self._fd, self.flush, select.EPOLLOUT)
                return
            except OSError:
                self.stop()
                self._on_broken()

    def stop(self) -> None:
        """Call this before closing the descriptor."""
        self._loop.unwatch(self._fd, select.EPOLLOUT)
        self._fd = -1


class Feed:
    """Writes one piece of data to a pipe, and closes it."""

    def __init__(self, loop: SelectLoop, fd: int, data: bytes) -> None:
        self._fd = fd
        self._data = data
        self._writer = PipeWriter(loop, fd, self._next, self._close)
        self._writer.flush()

    def _next(self) -> bytes:
        data, self._data = self._data, b""
        if not data:
            self._close()
        return data

    def _close(self) -> None:
        self._writer.stop()
        os.close(self._fd)
