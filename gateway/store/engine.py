"""Creates SQLAlchemy engines, configured so that a commit survives a crash."""

from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import pydantic_core
from sqlalchemy import URL, Engine, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError

from gateway.core.errors import ConfigError

READ_CONNECTIONS = 4
# Without `fullfsync`, a commit on macOS would wait in the drive's cache.
_SQLITE_PRAGMAS = ("journal_mode=WAL", "synchronous=FULL", "fullfsync=ON", "busy_timeout=5000")
_POSTGRES_SETTINGS = (
    # A paused replica's locks must be released before its lease expires, or they would block the
    # takeover.
    "SET idle_in_transaction_session_timeout = '5s'",
    "SELECT set_config('synchronous_commit', 'on', false)"
    " WHERE current_setting('synchronous_commit') = 'off'",
)
# Timeouts that turn an unreachable server into an error within seconds. The URL can override each.
_POSTGRES_CONNECTION = {
    "application_name": "callgate",
    "connect_timeout": "5",
    "keepalives_idle": "5",
    "keepalives_interval": "1",
    "tcp_user_timeout": "10000",
}


@dataclass(frozen=True, slots=True)
class Serialized:
    """A value for a JSON column that is JSON already."""

    json: bytes


def database_location(database_url: str | None, state_dir: Path) -> URL:
    if database_url is None:
        return sqlite_location(state_dir / "callgate.db")
    try:
        url = make_url(database_url)
    except (ArgumentError, ValueError):
        raise ConfigError("database_url is not a database URL.") from None
    if url.get_backend_name() in ("postgres", "postgresql"):
        if find_spec("psycopg") is None:
            raise ConfigError("PostgreSQL needs an extra: install callgate[postgres].")
        return url.set(drivername="postgresql+psycopg", query={**_POSTGRES_CONNECTION, **url.query})
    if not is_sqlite(url) or url.database in (None, "", ":memory:"):
        raise ConfigError("database_url must be postgresql://… or sqlite:///FILE.")
    return url


def sqlite_location(file: Path) -> URL:
    return URL.create("sqlite", database=str(file))


def is_sqlite(url: URL) -> bool:
    return url.get_backend_name() == "sqlite"


def make_engine(url: URL) -> Engine:
    if is_sqlite(url):
        _make_private(Path(str(url.database)))
    engine = create_engine(
        url,
        pool_size=READ_CONNECTIONS + 1,
        pool_pre_ping=not is_sqlite(url),
        # Parameters hold users' input, which must not reach a log through an error.
        hide_parameters=True,
        json_serializer=_serialize,
        json_deserializer=pydantic_core.from_json,
    )
    event.listen(engine, "connect", _configure_sqlite if is_sqlite(url) else _configure_postgres)
    return engine


def _serialize(value: Any) -> str:
    return (value.json if isinstance(value, Serialized) else pydantic_core.to_json(value)).decode()


def _make_private(database: Path) -> None:
    """Restricts the database's files to their owner.

    SQLite gives new journal files the database's mode. Errors are ignored here, because SQLite
    itself reports a file that it cannot open.
    """
    with suppress(OSError):
        # Never open an existing file: closing it would drop this process's POSIX locks on it.
        database.touch(0o600, exist_ok=False)
    for suffix in ("", "-wal", "-shm"):
        with suppress(OSError):
            Path(f"{database}{suffix}").chmod(0o600)


def _configure_sqlite(connection: Any, _record: object) -> None:
    for pragma in _SQLITE_PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")


def _configure_postgres(connection: Any, _record: object) -> None:
    for statement in _POSTGRES_SETTINGS:
        connection.execute(statement)
    connection.commit()
