"""Copies the whole state, as it is at one instant, to another database or to a file."""

import os
import tempfile
from pathlib import Path

from alembic.migration import MigrationContext
from sqlalchemy import URL, Connection, delete, insert, select
from sqlalchemy.exc import DBAPIError

from gateway.core.errors import ConfigError
from gateway.store import tables
from gateway.store.engine import is_sqlite, make_engine, sqlite_location
from gateway.store.migrate import migrate
from gateway.store.read_only import snapshot
from gateway.store.writer import database_unavailable

# Leases belong to running processes, so every copied session starts with no owner.
_COPIED = [table for table in tables.metadata.sorted_tables if table is not tables.leases]


def copy_state(source: URL, target: URL) -> dict[str, int]:
    """All of it or none, into a database that holds nothing. Returns each table's rows."""
    engine = make_engine(target)
    try:
        with snapshot(source) as reading:
            migrate(engine)
            with engine.begin() as writing:
                _require_empty(writing)
                _require_same_schema(reading, writing)
                return _copy_rows(reading, writing)
    except DBAPIError as error:
        raise database_unavailable(error) from error
    finally:
        engine.dispose()


def back_up(source: URL, file: Path) -> None:
    """A SQLite file, whatever the source is. It appears whole, and replaces nothing."""
    if file.exists():
        raise ConfigError(f"{file} exists already. Choose another name.")
    try:
        with tempfile.TemporaryDirectory(dir=file.parent, prefix=".callgate-backup-") as folder:
            draft = Path(folder, "draft.db")
            if is_sqlite(source):
                with snapshot(source) as connection:
                    connection.exec_driver_sql("ROLLBACK")  # VACUUM takes its own snapshot.
                    connection.exec_driver_sql("VACUUM INTO ?", (str(draft),))
            else:
                copy_state(source, sqlite_location(draft))
            draft.chmod(0o600)
            with draft.open("rb") as written:
                os.fsync(written.fileno())
            draft.rename(file)
    except OSError as error:
        raise ConfigError(f"{file} cannot be written: {error.strerror}.") from error


def _require_empty(target: Connection) -> None:
    for table in tables.metadata.sorted_tables:
        if table is not tables.installation and target.execute(select(table).limit(1)).first():
            raise ConfigError(
                f"The target database is in use: it has {table.name}. Copy into a new one."
            )


def _require_same_schema(source: Connection, target: Connection) -> None:
    revisions = {
        MigrationContext.configure(each).get_current_revision() for each in (source, target)
    }
    if len(revisions) > 1:
        raise ConfigError(
            "The source is from another version of Callgate. Copy it with that version."
        )


def _copy_rows(source: Connection, target: Connection) -> dict[str, int]:
    # The audit chain is signed over the source's id, so the target takes that.
    target.execute(delete(tables.installation))
    counts = {}
    for table in _COPIED:
        counts[table.name] = 0
        unowned = {"lease": None} if table is tables.sessions else {}
        for rows in source.execute(select(table)).mappings().partitions():
            target.execute(insert(table), [{**row, **unowned} for row in rows])
            counts[table.name] += len(rows)
    return counts
