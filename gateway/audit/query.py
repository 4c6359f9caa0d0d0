"""Queries the audit log in time order. Keyset pagination makes every page equally cheap."""

import re
from collections.abc import Sequence
from typing import Any

from sqlalchemy import BigInteger, ColumnElement, Connection, Select, select, tuple_, type_coerce

from gateway.audit.filters import COLUMNS, EventFilter
from gateway.audit.pages import EventPage
from gateway.core.errors import InvalidInput
from gateway.store.paging import PAGE_BYTES, Window, matching
from gateway.store.tables import events

RAW_TIME = type_coerce(events.c.at, BigInteger)

_PLACE = (RAW_TIME, events.c.writer, events.c.seq)
_CURSOR = re.compile(r"([0-9]{1,18})-([0-9]{1,9})-([0-9]{1,18})")


def conditions(wanted: EventFilter) -> list[ColumnElement[bool]]:
    exact = {name: getattr(wanted, name) for name in COLUMNS}
    found = []
    if wanted.event is not None and wanted.event.endswith("*"):
        found.append(events.c.event.startswith(exact.pop("event")[:-1], autoescape=True))
    if wanted.since is not None:
        found.append(events.c.at >= wanted.since)
    if wanted.until is not None:
        found.append(events.c.at < wanted.until)
    return found + matching(events, **exact)


def read_events(connection: Connection, wanted: EventFilter, window: Window) -> EventPage:
    """The events' lines, exactly as they were signed."""
    query = in_order(window).where(*conditions(wanted)).limit(window.limit + 1)
    lines, size, cursor = list[str](), 0, None
    with connection.execute(query.execution_options(yield_per=100)) as rows:
        for row in rows:
            if len(lines) == window.limit or size >= PAGE_BYTES:
                return EventPage(items=lines, next=cursor)
            lines.append(row.line)
            size, cursor = size + len(row.line), cursor_of(row)
    return EventPage(items=lines)


def in_order(window: Window) -> Select[Any, int, Any, Any]:
    order = [column.desc() if window.newest_first else column for column in _PLACE]
    query = select(events.c.line, *_PLACE).order_by(*order)
    if window.after is None:
        return query
    # First, since SQLite seeks by the first bound on a column and only filters by the others.
    return query.where(*_beyond(window.after, window.newest_first))


def cursor_of(row: Sequence[Any]) -> str:
    return "-".join(map(str, row[1:]))


def _beyond(cursor: str, newest_first: bool) -> list[ColumnElement[bool]]:
    match = _CURSOR.fullmatch(cursor)
    if match is None:
        raise InvalidInput("after", "expected the `next` of an earlier page")
    place = tuple(map(int, match.groups()))
    if newest_first:
        return [place[0] >= RAW_TIME, tuple_(*_PLACE) < place]
    return [place[0] <= RAW_TIME, tuple_(*_PLACE) > place]
