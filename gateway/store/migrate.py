"""Migrates a database to the current schema, in one transaction."""

from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import Connection, Engine
from sqlalchemy.exc import DBAPIError

from gateway.core.errors import ConfigError
from gateway.store.writer import database_unavailable

_MIGRATIONS = Path(__file__).with_name("migrations")
_BEGIN_EXCLUSIVE = {
    # Python's sqlite3 would otherwise commit each CREATE by itself.
    "sqlite": "BEGIN IMMEDIATE",
    # The advisory lock makes replicas that start together migrate one at a time.
    "postgresql": "SET LOCAL idle_in_transaction_session_timeout = '60s';"
    " SELECT pg_advisory_xact_lock(hashtext('callgate migration'))",
}


def migrate(engine: Engine) -> None:
    try:
        with engine.begin() as connection:
            begin_exclusive(connection)
            upgrade(connection)
    except DBAPIError as error:
        raise database_unavailable(error) from error


def begin_exclusive(connection: Connection) -> None:
    connection.exec_driver_sql(_BEGIN_EXCLUSIVE[connection.dialect.name])


def upgrade(connection: Connection, revision: str = "head") -> None:
    config = Config()
    config.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
    config.attributes["connection"] = connection
    try:
        command.upgrade(config, revision)
    except CommandError as error:
        raise ConfigError(f"The database is from a newer Callgate; upgrade. ({error})") from error
