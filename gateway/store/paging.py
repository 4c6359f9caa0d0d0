"""Keyset pagination by id, and the conditions that limit which rows a principal sees."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from sqlalchemy import ColumnElement, Table, Text, and_, cast, func, select, true

from gateway.core.identity import Principal, Role
from gateway.core.values import Page
from gateway.store.database import AnyRow, Database

Item = TypeVar("Item")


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
    table: Table,
    window: Window,
    convert: Callable[[AnyRow], Item],
    *conditions: ColumnElement[bool],
) -> Page[Item]:
    order = table.c.id.desc() if window.newest_first else table.c.id
    query = select(table).where(*conditions).order_by(order).limit(window.limit + 1)
    if window.after is not None:
        later = table.c.id < window.after if window.newest_first else table.c.id > window.after
        query = query.where(later)
    rows = await database.rows(query)
    shown = rows[: window.limit]
    more = len(rows) > len(shown)
    return Page(items=[convert(row) for row in shown], next=shown[-1].id if more else None)
