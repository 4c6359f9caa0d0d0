"""The async interface to the database. Reads and writes run in threads, off the event loop."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy import URL, Connection, Engine, Executable, Row, select
from sqlalchemy.exc import DBAPIError

from gateway.core.errors import CallgateError, Unavailable
from gateway.core.events import Event
from gateway.core.health import Finding
from gateway.store import tables
from gateway.store.engine import READ_CONNECTIONS, is_sqlite, make_engine
from gateway.store.migrate import migrate
from gateway.store.reserve import reserving
from gateway.store.signals import Signals
from gateway.store.transaction import EventSink, Fence, Transaction
from gateway.store.writer import Writer, database_unavailable

Result = TypeVar("Result")
AnyRow = Row[*tuple[Any, ...]]


class Database:
    """Every method raises Unavailable if the database is down or its disk is full."""

    def __init__(self, engine: Engine, audit_log: EventSink) -> None:
        self.signals = Signals()
        self.dialect = engine.dialect
        self.location = engine.url
        # None on PostgreSQL.
        self.folder = Path(str(engine.url.database)).parent if is_sqlite(engine.url) else None
        self._engine = engine
        self._writer = Writer(engine, audit_log, self.signals)
        self._readers = ThreadPoolExecutor(READ_CONNECTIONS, thread_name_prefix="database-reader")

    def fence_with(self, fence: Fence) -> None:
        self._writer.fence = fence

    async def write(self, work: Callable[[Transaction], Result]) -> Result:
        """Returns once `work` is on disk. If it raises, nothing of it is kept."""
        result: Result = await self._writer.submit(work)
        return result

    async def flush(self) -> None:
        """Waits until every write submitted so far has committed or failed."""
        with suppress(Unavailable):
            await self.write(lambda transaction: None)

    async def record(self, *events: Event) -> None:
        await self.write(lambda transaction: transaction.events.extend(events))

    async def read(self, work: Callable[[Connection], Result]) -> Result:
        def run() -> Result:
            try:
                with self._engine.connect() as connection:
                    return work(connection)
            except DBAPIError as error:
                raise database_unavailable(error) from error

        return await asyncio.get_running_loop().run_in_executor(self._readers, run)

    async def rows(self, query: Executable) -> Sequence[AnyRow]:
        return await self.read(lambda connection: connection.execute(query).all())

    async def row(self, query: Executable) -> AnyRow | None:
        return await self.read(lambda connection: connection.execute(query).first())

    async def installation_id(self) -> str:
        """The id that labels the containers and volumes belonging to this database."""
        query = select(tables.installation.c.value).where(tables.installation.c.name == "id")
        return await self.read(lambda connection: str(connection.execute(query).scalar_one()))

    async def close(self) -> None:
        await self._writer.stop()
        await asyncio.to_thread(self._readers.shutdown)


async def require_usable(url: URL) -> None:
    """Raises ConfigError if a pooler in front of PostgreSQL would break calls. Changes nothing."""
    if not is_sqlite(url):
        from gateway.store.poolers import require_own_session  # Needs the `postgres` extra.

        await asyncio.to_thread(require_own_session, url)


async def failures_of(url: URL) -> list[Finding]:
    """For `doctor`: why a gateway would not start on this database now."""
    try:
        await require_usable(url)
    except CallgateError as error:
        return [Finding(part="database", level="failure", message=error.detail)]
    return []


@asynccontextmanager
async def open_database(url: URL, audit_log: EventSink) -> AsyncIterator[Database]:
    """Creates or upgrades the schema first."""
    await require_usable(url)
    engine = make_engine(url)
    with ExitStack() as last:
        try:
            await asyncio.to_thread(migrate, engine)
            if is_sqlite(url):
                await asyncio.to_thread(last.enter_context, reserving(str(url.database)))
            database = Database(engine, audit_log)
            try:
                yield database
            finally:
                await database.close()
        finally:
            engine.dispose()
