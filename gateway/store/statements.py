"""SQL helpers: upserts for both databases, and precompiled statements for the hot path."""

from collections.abc import Callable, Mapping
from contextlib import closing
from typing import Any

from sqlalchemy import Connection, Dialect, Insert, Table, Update
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import DBAPIError
from sqlalchemy.sql.compiler import SQLCompiler

Values = Mapping[str, Any]


class Prepared:
    """A statement that is compiled once for each set of columns, and run on the DBAPI cursor.

    The keys of a row choose the columns, as they do for `Connection.execute`.
    """

    def __init__(self, statement: Insert | Update) -> None:
        self._statement = statement
        self._forms: dict[tuple[str, ...], tuple[str, Callable[[Values], Any]]] = {}

    def run(self, connection: Connection, *rows: Values) -> int:
        """The number of rows that changed."""
        dialect, names = connection.dialect, tuple(rows[0])
        form = (dialect.name, *names)
        if form not in self._forms:
            self._forms[form] = self._compile(dialect, names)
        text, bind = self._forms[form]
        try:
            with closing(connection.connection.cursor()) as cursor:
                cursor.executemany(text, [bind(row) for row in rows])
                return cursor.rowcount
        except dialect.loaded_dbapi.Error as error:
            raise DBAPIError(text, None, error) from error

    def _compile(
        self, dialect: Dialect, names: tuple[str, ...]
    ) -> tuple[str, Callable[[Values], Any]]:
        compiled = self._statement.compile(dialect=dialect, column_keys=list(names))
        assert isinstance(compiled, SQLCompiler)
        order = compiled.positiontup or names
        converters = [
            (name, compiled.binds[name].type.dialect_impl(dialect).bind_processor(dialect))
            for name in order
        ]

        def bind(row: Values) -> Any:
            values = [convert(row[name]) if convert else row[name] for name, convert in converters]
            return values if compiled.positional else dict(zip(order, values, strict=True))

        return compiled.string, bind


def insert_into(table: Table, dialect: Dialect) -> sqlite.Insert | postgresql.Insert:
    return sqlite.insert(table) if dialect.name == "sqlite" else postgresql.insert(table)
