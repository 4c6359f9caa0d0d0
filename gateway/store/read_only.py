"""Read-only access to the database from outside the gateway, which need not be running."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pydantic_core
from sqlalchemy import URL, Connection, NullPool, create_engine
from sqlalchemy.exc import DBAPIError

from gateway.core.errors import ConfigError
from gateway.store.engine import is_sqlite
from gateway.store.writer import database_unavailable


@contextmanager
def snapshot(url: URL) -> Iterator[Connection]:
    """A consistent, read-only snapshot. Nothing is created, migrated or changed."""
    sqlite = is_sqlite(url)
    engine = create_engine(
        _existing_file(url) if sqlite else url,
        poolclass=NullPool,
        hide_parameters=True,
        # Behind a pooler, the names of another client's prepared statements would collide.
        connect_args={} if sqlite else {"prepare_threshold": None},
        json_deserializer=pydantic_core.from_json,
    )
    begin = "BEGIN" if sqlite else "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY"
    try:
        with engine.connect() as connection:
            connection.exec_driver_sql(begin)
            yield connection.execution_options(yield_per=200)
    except DBAPIError as error:
        raise database_unavailable(error) from error


def _existing_file(url: URL) -> URL:
    path = Path(url.database or "").absolute()
    if not path.is_file():
        raise ConfigError(f"There is no database at {path}. Check --state-dir.")
    return URL.create("sqlite", database=path.as_uri(), query={"mode": "ro", "uri": "true"})
