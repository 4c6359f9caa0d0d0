"""Keyset pagination by id, and the conditions that limit which rows a principal sees."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic_core import to_json
from sqlalchemy import (
    ColumnElement,
    Connection,
    Select,
    Table,
    Text,
    and_,
    cast,
    func,
    select,
    true,
)

from gateway.core.identity import Principal, Role
from gateway.core.values import Page
from gateway.store.database import AnyRow, Database

Item = TypeVar("Item")
# A page ends early once its items hold this much.
PAGE_BYTES = 8 * 2**20
_BATCH = 101


@dataclass(frozen=True, slots=True)
class Window:
    after: str | None = None
    limit: int = 100
    newest_first: bool = False


def visible_to(principal: Principal, table: Table) -> ColumnElement[bool]:
    tenant = principal.visible_tenant
    return true() if tenant is None else table.c.tenant == tenant


def made_by(principal: Principal, table: Table) -> ColumnElement[bool]:
    """As `visible_to`, but an agent sees only its own rows."""
    own = table.c.principal == principal.name if principal.role is Role.AGENT else true()
    return and_(visible_to(principal, table), own)


def open_to(principal: Principal, table: Table) -> ColumnElement[bool]:
    """As `visible_to`, but an agent sees only the rows whose `agents` name it."""
    if principal.role is not Role.AGENT:
        return visible_to(principal, table)
    # `replace` is a substring test that, unlike LIKE, is case-sensitive in both databases. A
    # principal's name never needs escaping in JSON.
    names = cast(table.c.agents, Text)
    return and_(
        visible_to(principal, table), func.replace(names, f'"{principal.name}"', "") != names
    )


def matching(table: Table, **wanted: Any) -> list[ColumnElement[bool]]:
    """A condition for each filter that was given."""
    return [table.c[name] == value for name, value in wanted.items() if value is not None]


async def read_page(
    database: Database,
    source: Table | Select[*tuple[Any, ...]],
    window: Window,
    convert: Callable[[AnyRow], Item],
    *conditions: ColumnElement[bool],
) -> Page[Item]:
    """`source` is a table, or some of its columns. `convert` runs in a thread."""
    query = select(source) if isinstance(source, Table) else source
    key = query.selected_columns.id
    query = query.where(*conditions).order_by(key.desc() if window.newest_first else key)

    def read(connection: Connection) -> Page[Item]:
        items, size, last = list[Item](), 0, window.after
        while True:
            later = () if last is None else (key < last if window.newest_first else key > last,)
            wanted = min(_BATCH, window.limit + 1 - len(items))
            rows = connection.execute(query.where(*later).limit(wanted)).all()
            for row in rows:
                if len(items) == window.limit or size >= PAGE_BYTES:
                    return Page(items=items, next=last)
                items.append(convert(row))
                size, last = size + len(to_json(items[-1])), row.id
            if len(rows) < wanted:
                return Page(items=items)

    return await database.read(read)
