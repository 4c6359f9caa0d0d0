"""Work on a session's changes that no call waits for, and the threads for blocking work."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import structlog

from gateway.core.changes import ChangeSet
from gateway.core.errors import CallgateError, Unavailable
from gateway.core.keepers import Arguments

Value = TypeVar("Value")
log = structlog.get_logger()
# Most of them wait for a base's lock or for the disk.
_THREADS = 64
# Up to this many files, preparing a set takes less time than a hop to a thread.
_SMALL = 32
_DATABASE_RETRY_S = 0.5


class ChangeTasks:
    def __init__(self) -> None:
        self.threads = ThreadPoolExecutor(_THREADS, thread_name_prefix="changes")
        self._tasks: defaultdict[str, set[asyncio.Task[Any]]] = defaultdict(set)
        self._stops: defaultdict[str, asyncio.Event] = defaultdict(asyncio.Event)

    async def blocking(
        self, work: Callable[Arguments, Value], *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Value:
        return await asyncio.wrap_future(self.threads.submit(work, *args, **kwargs))

    async def computing(self, changes: ChangeSet, work: Callable[[], Value]) -> Value:
        """For work that does no I/O, and takes longer the larger the set."""
        return work() if len(changes.files) <= _SMALL else await self.blocking(work)

    def spawn(self, session_id: str, work: Coroutine[Any, Any, Value]) -> asyncio.Task[Value]:
        task = asyncio.create_task(work)
        self._tasks[session_id].add(task)
        task.add_done_callback(lambda _: self._forget(session_id, task))
        return task

    def stop_of(self, session_id: str) -> asyncio.Event:
        """For a spawned task: set when it should stop waiting, because its session is ending."""
        return self._stops[session_id]

    async def finish(self, session_id: str) -> None:
        while tasks := self._tasks.get(session_id):
            self._stops[session_id].set()
            await asyncio.wait(tasks)

    async def abandon_all(self) -> None:
        """Leaves every set as the database has it, for another gateway."""
        tasks = [task for each in self._tasks.values() for task in each]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def aclose(self) -> None:
        await self.abandon_all()
        await asyncio.to_thread(self.threads.shutdown)

    def _forget(self, session_id: str, task: asyncio.Task[Any]) -> None:
        self._tasks[session_id].discard(task)
        if not self._tasks[session_id]:
            del self._tasks[session_id]
            self._stops.pop(session_id, None)
        error = None if task.cancelled() else task.exception()
        if isinstance(error, CallgateError):
            log.warning("changes.not_landed", session_id=session_id, reason=error.detail)
        elif error is not None:
            log.error("changes.crashed", session_id=session_id, exc_info=error)


async def retrying(use_database: Callable[[], Awaitable[Value]]) -> Value:
    """Retries for ever, so that a database outage or a full disk loses no outcome."""
    while True:
        try:
            return await use_database()
        except Unavailable:
            await asyncio.sleep(_DATABASE_RETRY_S)
