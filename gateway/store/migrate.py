"""Brings a database to today's schema, wholly or not at all."""

from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import Connection, Engine
from sqlalchemy.exc import DBAPIError

from gateway.core.errors import ConfigError
from gateway.store.writer import database_unavailable

_MIGRATIONS = Path(__file__).with_name("migrations")
_ALONE = {
    # Python's sqlite3 would otherwise commit each CREATE by itself.
    "sqlite": "BEGIN IMMEDIATE",
    # Replicas that start together take turns.
    "postgresql": "SET LOCAL idle_in_transaction_session_timeout = '60s';"
    " SELECT pg_advisory_xact_lock(hashtext('callgate migration'))",
}


def migrate(engine: Engine) -> None:
    try:
        with engine.begin() as connection:
            begin_alone(connection)
            upgrade(connection)
    except DBAPIError as error:
        raise database_unavailable(error) from error


def begin_alone(connection: Connection) -> None:
    connection.exec_driver_sql(_ALONE[connection.dialect.name])


def upgrade(connection: Connection, revision: str = "head") -> None:
    config = Config()
    config.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
    config.attributes["connection"] = connection
    try:
        command.upgrade(config, revision)
    except CommandError as error:
        raise ConfigError(f"The database is from a newer Callgate; upgrade. ({error})") from error
