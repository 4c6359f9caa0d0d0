"""The single writer thread. Queued writes share one commit and one disk flush (group commit)."""

import asyncio
import queue
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, Engine
from sqlalchemy.exc import DBAPIError, OperationalError

from gateway.core.errors import Unavailable
from gateway.store.engine import is_sqlite
from gateway.store.signals import Signals
from gateway.store.transaction import EventSink, Fence, Transaction

# Bounds how long the first unit in a batch waits for the last.
_MAX_BATCH = 64
# Signalled after a commit that reported failure but may have gone through.
IN_DOUBT_TOPIC = "commit.in_doubt"


@dataclass(frozen=True, slots=True)
class _Unit:
    work: Callable[[Transaction], Any]
    future: asyncio.Future[Any]


def database_unavailable(error: Exception) -> Unavailable:
    cause = str(error.orig if isinstance(error, DBAPIError) else error).partition("\n")[0]
    return Unavailable(f"The database cannot be used: {cause}")


class Writer:
    def __init__(self, engine: Engine, audit_log: EventSink, signals: Signals) -> None:
        self.fence: Fence | None = None
        self._engine = engine
        self._audit_log = audit_log
        self._signals = signals
        self._loop = asyncio.get_running_loop()
        self._waiting: queue.SimpleQueue[_Unit | None] = queue.SimpleQueue()
        self._stopping = False
        self._sqlite_connection = engine.connect() if is_sqlite(engine.url) else None
        self._thread = threading.Thread(target=self._serve, name="database-writer", daemon=True)
        self._thread.start()

    def submit(self, work: Callable[[Transaction], Any]) -> asyncio.Future[Any]:
        if self._stopping:
            raise Unavailable("The gateway is shutting down.")
        unit = _Unit(work, self._loop.create_future())
        self._waiting.put(unit)
        return unit.future

    async def stop(self) -> None:
        """Finishes what was submitted."""
        self._stopping = True
        self._waiting.put(None)
        await asyncio.to_thread(self._thread.join)
        if self._sqlite_connection is not None:
            self._sqlite_connection.close()

    def _serve(self) -> None:
        while True:
            batch = [self._waiting.get()]
            while len(batch) < _MAX_BATCH and not self._waiting.empty():
                batch.append(self._waiting.get())
            if units := [unit for unit in batch if unit is not None]:
                self._commit(units)
            if batch[-1] is None:
                return

    def _connect(self) -> AbstractContextManager[Connection]:
        """SQLite keeps one connection. PostgreSQL uses the pool, which replaces a broken one."""
        return (
            self._engine.connect()
            if self._sqlite_connection is None
            else nullcontext(self._sqlite_connection)
        )

    def _commit(self, units: list[_Unit]) -> None:
        fence, committing = self.fence, False
        try:
            with self._connect() as connection, connection.begin():
                transaction = Transaction(connection, fence.id if fence else None)
                if fence:
                    fence.hold(connection)
                results = [unit.work(transaction) for unit in units]
                on_commit = self._audit_log.append(connection, transaction.events)
                if fence:
                    fence.tell(connection, transaction.topics)
                committing = True
        except Exception as error:
            self._recover(units, error, committing)
            return
        on_commit()
        self._loop.call_soon_threadsafe(self._announce, transaction, units, results)

    def _recover(self, units: list[_Unit], error: Exception, committing: bool) -> None:
        # Retry the units one by one, so that one unit's error does not fail the rest of the batch.
        # Do not retry a failed commit, which may have gone through, or a failure to connect, which
        # would repeat the timeout for every unit.
        if committing:
            self._loop.call_soon_threadsafe(self._signals.send, IN_DOUBT_TOPIC)
        elif len(units) > 1 and not _never_connected(error):
            for unit in units:
                self._commit([unit])
            return
        failure = database_unavailable(error) if isinstance(error, DBAPIError) else error
        for unit in units:
            self._loop.call_soon_threadsafe(_fail, unit.future, failure)

    def _announce(self, transaction: Transaction, units: list[_Unit], results: list[Any]) -> None:
        # Callers resume on a later turn of the loop, so they still see the callbacks' effects.
        for unit, result in zip(units, results, strict=True):
            if not unit.future.done():
                unit.future.set_result(result)
        for callback in transaction.callbacks:
            callback()
        for topic in transaction.topics:
            self._signals.send(topic)


def _never_connected(error: Exception) -> bool:
    return isinstance(error, OperationalError) and error.statement is None


def _fail(future: asyncio.Future[Any], error: Exception) -> None:
    if not future.done():
        future.set_exception(error)
