"""Connections, set up so that a commit survives a crash."""

from pathlib import Path
from typing import Any

import pydantic_core
from sqlalchemy import URL, Engine, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError

from gateway.core.errors import ConfigError

READ_CONNECTIONS = 4
_SQLITE_PRAGMAS = ("journal_mode=WAL", "synchronous=FULL", "busy_timeout=5000")


def database_location(database_url: str | None, state_dir: Path) -> URL:
    if database_url is None:
        return URL.create("sqlite", database=str(state_dir / "callgate.db"))
    try:
        url = make_url(database_url)
    except ArgumentError:
        raise ConfigError("database_url is not a database URL") from None
    if url.get_backend_name() != "sqlite" or url.database in (None, "", ":memory:"):
        raise ConfigError("database_url must name a SQLite file")
    return url


def make_engine(url: URL) -> Engine:
    engine = create_engine(
        url,
        pool_size=READ_CONNECTIONS + 1,
        # Parameters hold users' input, which must not reach a log through an error.
        hide_parameters=True,
        json_serializer=lambda value: pydantic_core.to_json(value).decode(),
        json_deserializer=pydantic_core.from_json,
    )
    event.listen(engine, "connect", _configure_sqlite)
    return engine


def _configure_sqlite(connection: Any, _record: object) -> None:
    for pragma in _SQLITE_PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")
