"""Brings a database to today's schema, wholly or not at all."""

from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import Engine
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
    config = Config()
    config.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
    try:
        with engine.begin() as connection:
            connection.exec_driver_sql(_ALONE[engine.dialect.name])
            config.attributes["connection"] = connection
            command.upgrade(config, "head")
    except DBAPIError as error:
        raise database_unavailable(error) from error
    except CommandError as error:
        raise ConfigError(f"The database is from a newer Callgate; upgrade. ({error})") from error
