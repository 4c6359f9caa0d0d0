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


def migrate(engine: Engine) -> None:
    config = Config()
    config.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
    try:
        with engine.begin() as connection:
            # Python's sqlite3 would otherwise commit each CREATE by itself.
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            config.attributes["connection"] = connection
            command.upgrade(config, "head")
    except DBAPIError as error:
        raise database_unavailable(error) from error
    except CommandError as error:
        raise ConfigError(f"The database is from a newer Callgate; upgrade. ({error})") from error
