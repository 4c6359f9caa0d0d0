"""The calls that are running in a session, whichever of its sandboxes each is in."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager

from gateway.sandboxes.sync.folders import Marks


class Activity:
    def __init__(self, marks: Marks) -> None:
        self.marks = marks
        self.calls = self.writers = 0
        # When each running call that may write began.
        self.writing_since: list[int] = []
        # When the last call that may write ended, by `time.monotonic`.
        self.last_write = time.monotonic()
        # When the calls that an earlier gateway left running began.
        self.earlier_ns = marks.began_ns
        self.started = asyncio.Event()

    @contextmanager
    def running(self, *, writes: bool) -> Iterator[int]:
        moment, marks = time.time_ns(), self.marks
        self.calls += 1
        self.writers += writes
        self.started.set()
        if writes:
            self.writing_since.append(moment)
            marks.set(marks.began_ns or moment, unsettled=True)
        try:
            yield moment
        finally:
            self.calls -= 1
            self.writers -= writes
            if writes:
                self.writing_since.remove(moment)
                self.last_write = time.monotonic()
            # A task is cancelled when the gateway stops, and leaves its call running.
            task = asyncio.current_task()
            if writes and not self.writers and not (task and task.cancelling()):
                marks.set(0, unsettled=True)
