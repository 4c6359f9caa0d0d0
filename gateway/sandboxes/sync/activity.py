"""The calls that are running in a session, whichever of its sandboxes each is in."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager

from gateway.core.keepers import Keeper
from gateway.sandboxes.sync.folders import CopyFolder
from gateway.sandboxes.sync.marks import Marks, mark_calls


class Activity:
    def __init__(self, keeper: Keeper, folder: CopyFolder, marks: Marks) -> None:
        self.keeper = keeper
        self.folder = folder
        # As the copy's marks have them.
        self._began_ns, self.unsettled = marks.began_ns, marks.unsettled
        self.calls = self.writers = 0
        # When each running call that may write began.
        self.writing_since: list[int] = []
        # When the last call that may write ended, by `time.monotonic`.
        self.last_write = time.monotonic()
        # When the calls that an earlier gateway left running began.
        self.earlier_ns = marks.began_ns
        self.started = asyncio.Event()

    @contextmanager
    def running(self, *, writes: bool, resumed: bool = False) -> Iterator[int]:
        moment = time.time_ns()
        self.calls += 1
        self.writers += writes
        self.started.set()
        if writes:
            # A crash also leaves its mark for calls that nobody resumes, such as a trial.
            own_ns = (resumed and self.earlier_ns) or moment
            others_ns = (self.writing_since and self._began_ns) or own_ns
            self.writing_since.append(moment)
            self._mark(min(own_ns, others_ns), unsettled=True)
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
                self._mark(0, unsettled=True)

    def settled(self) -> None:
        """The copy is known to hold no change that has not been taken."""
        self._mark(0, unsettled=False)

    def write_marks(self) -> None:
        """What was told while the keeper was out of reach is lost."""
        self.keeper.tell(mark_calls, self.folder, self._began_ns, self.unsettled)

    def _mark(self, began_ns: int, *, unsettled: bool) -> None:
        if (began_ns, unsettled) != (self._began_ns, self.unsettled):
            self._began_ns, self.unsettled = began_ns, unsettled
            self.write_marks()
