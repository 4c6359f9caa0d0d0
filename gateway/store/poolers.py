"""Finds out whether a connection to PostgreSQL keeps its session from one statement to the next.

Replicas wake each other with LISTEN, and rely on settings and prepared statements that belong to a
session. A pooler in transaction or statement mode loses all three, and says nothing.
"""

import secrets

import psycopg
from sqlalchemy import URL

from gateway.core.errors import ConfigError
from gateway.store.writer import database_unavailable

_PATIENCE_S = 3


def libpq_address(database: URL) -> str:
    return database.set(drivername="postgresql").render_as_string(hide_password=False)


def require_own_session(database: URL) -> None:
    """Blocks, and changes nothing. Raises ConfigError or Unavailable."""
    address, channel = libpq_address(database), f"callgate_probe_{secrets.token_hex(8)}"
    try:
        with (
            psycopg.connect(address, autocommit=True, prepare_threshold=None) as listener,
            psycopg.connect(address, autocommit=True, prepare_threshold=None) as sender,
        ):
            listener.execute(f"LISTEN {channel}")
            # Such a pooler usually gives the sender the very session that the listener just had.
            shared = sender.execute("SELECT pg_listening_channels()").fetchall()
            if (channel,) in shared:
                sender.execute(f"UNLISTEN {channel}")
            else:
                sender.execute(f"NOTIFY {channel}")
                if list(listener.notifies(timeout=_PATIENCE_S, stop_after=1)):
                    return
    except psycopg.Error as error:
        raise database_unavailable(error) from error
    raise ConfigError(
        "database_url leads through a connection pooler in transaction or statement mode, where "
        "LISTEN does not work. Connect to PostgreSQL directly, or use session mode "
        "(in PgBouncer, pool_mode = session)."
    )
