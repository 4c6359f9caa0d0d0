"""Copies the whole state, as it is at one instant, to another database or to a file."""

import tempfile
from pathlib import Path

from alembic.migration import MigrationContext
from sqlalchemy import JSON, URL, Connection, MetaData, delete, insert, select
from sqlalchemy.exc import DBAPIError

from gateway.core.errors import ConfigError
from gateway.host.system import flush
from gateway.store import tables
from gateway.store.engine import is_sqlite, make_engine, sqlite_location
from gateway.store.migrate import begin_exclusive, upgrade
from gateway.store.read_only import snapshot
from gateway.store.writer import database_unavailable

# Leases belong to running processes, so every copied session starts with no owner.
_NOT_COPIED = ("leases", "alembic_version")


def copy_state(source: URL, target: URL) -> dict[str, int]:
    """Copies atomically into an unused database. Returns the number of rows in each table.

    The rows are inserted under the source's schema version, and the target is then migrated.
    """
    engine = make_engine(target)
    try:
        with snapshot(source) as reading, engine.begin() as writing:
            revision = MigrationContext.configure(reading).get_current_revision()
            if revision is None:
                raise ConfigError("The source is not a Callgate database.")
            begin_exclusive(writing)
            _clear_unused(writing)
            upgrade(writing, revision)
            counts = _copy_rows(reading, writing)
            upgrade(writing)
            return counts
    except DBAPIError as error:
        raise database_unavailable(error) from error
    finally:
        engine.dispose()


def back_up(source: URL, file: Path) -> None:
    """Writes a SQLite file from either kind of database, atomically. It refuses to overwrite."""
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
                flush(written.fileno())
            draft.rename(file)
    except OSError as error:
        raise ConfigError(f"{file} cannot be written: {error.strerror}.") from error


def _our_tables(connection: Connection) -> MetaData:
    schema = MetaData()
    ours = (*tables.metadata.tables, "alembic_version")
    schema.reflect(connection, only=lambda name, _: name in ours)
    return schema


def _clear_unused(target: Connection) -> None:
    """Drops the empty tables left by a gateway that once started on the target.

    Their schema may be newer than the source's. Raises ConfigError if they hold data.
    """
    if _our_tables(target).tables:
        # This fails on another program's tables of the same names, which must not be dropped.
        upgrade(target)
    schema = _our_tables(target)
    for name, table in schema.tables.items():
        in_use = name not in ("installation", "alembic_version")
        if in_use and target.execute(select(table).limit(1)).first():
            raise ConfigError(
                f"The target database is in use: its table {name} has rows. Copy into a new one."
            )
    schema.drop_all(target)


def _copy_rows(source: Connection, target: Connection) -> dict[str, int]:
    counts = {}
    for table in _our_tables(target).sorted_tables:
        if table.name in _NOT_COPIED:
            continue
        for column in table.c:
            column.type = tables.Document if isinstance(column.type, JSON) else column.type
        query = select(table)
        if table.name == "installation":
            # Keep the source's id, which the audit checkpoints are signed over. Leave out the
            # storage location, because the workspaces' files may move with the copy.
            target.execute(delete(table))
            query = query.where(table.c.name != tables.STORAGE)
        counts[table.name] = 0
        unowned = {"lease": None} if table.name == "sessions" else {}
        if table.name == tables.large_values.name:
            query = query.execution_options(yield_per=1)
        for rows in source.execute(query).mappings().partitions():
            target.execute(insert(table), [{**row, **unowned} for row in rows])
            counts[table.name] += len(rows)
    return counts
