"""Serves the gateway's requests about the copy's files, in a thread.

A worker process would not do: any command could kill it, and with it what it knows of the copy.
"""

from __future__ import annotations

import _thread
import os
from _queue import SimpleQueue
from collections.abc import Callable

from runner.loop import SelectLoop

TYPE_CHECKING = False
if TYPE_CHECKING:
    from runner.copy_server import CopyServer

# Given the reply, or the error that kept the thread from making one.
Answered = Callable[["bytes | Exception"], None]


class Syncing:
    def __init__(self, loop: SelectLoop) -> None:
        self._server: CopyServer | None = None
        self._requests: SimpleQueue[tuple[bytes, Answered]] = SimpleQueue()
        self._answers: SimpleQueue[tuple[bytes | Exception, Answered]] = SimpleQueue()
        self._awaited = 0
        self._started = False
        self._woken, self._wake = os.pipe()
        loop.watch(self._woken, self._deliver)

    @property
    def changed(self) -> bool:
        """Whether the copy may have changes that the gateway has not been told of."""
        return bool(self._server and (self._awaited or self._server.changed))

    def submit(self, request: bytes, answered: Answered) -> None:
        if self._server is None:
            # Not in the thread: a worker that is forked during an import could never finish it.
            from runner.copy_server import CopyServer

            self._server = CopyServer()
        if not self._started:
            _thread.start_new_thread(self._serve, (self._server,))
            self._started = True
        self._awaited += 1
        self._requests.put((request, answered))

    def _serve(self, server: CopyServer) -> None:
        while True:
            request, answered = self._requests.get()
            try:
                self._answers.put((server.answer(request), answered))
            except Exception as error:
                self._answers.put((error, answered))
            os.write(self._wake, b".")

    def _deliver(self) -> None:
        for _ in os.read(self._woken, 64):
            answer, answered = self._answers.get()
            self._awaited -= 1
            answered(answer)
