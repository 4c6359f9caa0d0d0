"""Finds events, in order of time, at the same cost however deep the page is."""

import json
import re
from dataclasses import asdict, dataclass
from datetime import UTC, datetime, timedelta

from sqlalchemy import BigInteger, ColumnElement, Connection, select, tuple_, type_coerce

from gateway.audit.chain import timestamp
from gateway.core.errors import InvalidInput
from gateway.core.values import Frozen, JsonObject, Page, now
from gateway.store.paging import Window, matching
from gateway.store.tables import events

# What an event's line and its row both say.
COLUMNS = ("event", "tenant", "principal", "session_id", "call_id", "decided_by")
RAW_TIME = type_coerce(events.c.at, BigInteger)

_PLACE = (RAW_TIME, events.c.writer, events.c.seq)
_CURSOR = re.compile(r"([0-9]{1,18})-([0-9]{1,9})-([0-9]{1,18})")
_AGE = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,6})?) ?([smhdw])", re.IGNORECASE)
_UNIT_S = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


class RecordedEvent(Frozen):
    event: str
    timestamp: datetime
    tenant: str
    principal: str | None
    session_id: str | None
    call_id: str | None
    decided_by: str | None
    details: JsonObject
    v: int
    writer: int
    seq: int
    prev: str
    mac: str


@dataclass(frozen=True, slots=True)
class EventFilter:
    """`since` is inclusive and `until` is not. An `event` that ends in `*` is a prefix."""

    event: str | None = None
    tenant: str | None = None
    principal: str | None = None
    session_id: str | None = None
    call_id: str | None = None
    decided_by: str | None = None
    since: datetime | None = None
    until: datetime | None = None

    def __post_init__(self) -> None:
        for name in COLUMNS:
            if not (getattr(self, name) or "").isprintable():
                raise InvalidInput(name, "holds a character that cannot be printed")

    def given(self) -> JsonObject:
        return {
            name: timestamp(value) if isinstance(value, datetime) else value
            for name, value in asdict(self).items()
            if value is not None
        }

    def conditions(self) -> list[ColumnElement[bool]]:
        exact = {name: getattr(self, name) for name in COLUMNS}
        found = []
        if self.event is not None and self.event.endswith("*"):
            found.append(events.c.event.startswith(exact.pop("event")[:-1], autoescape=True))
        if self.since is not None:
            found.append(events.c.at >= self.since)
        if self.until is not None:
            found.append(events.c.at < self.until)
        return found + matching(events, **exact)


def parse_moment(field: str, text: str | None) -> datetime | None:
    """An age such as `7d`, or an ISO 8601 date or time, which is UTC unless it says otherwise."""
    if text is None:
        return None
    try:
        if age := _AGE.fullmatch(text.strip()):
            return now() - timedelta(seconds=float(age[1]) * _UNIT_S[age[2].lower()])
        # A `+` that was not escaped in a URL arrives as a space.
        moment = datetime.fromisoformat(re.sub(r"(T\S+) (?=\d)", r"\1+", text.strip()))
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        hint = "expected an age such as 90m, 12h or 7d, or a time such as 2026-03-01T09:00:00Z"
        raise InvalidInput(field, hint) from None


def read_events(connection: Connection, wanted: EventFilter, window: Window) -> Page[str]:
    """The events' lines, exactly as they were signed."""
    order = [column.desc() if window.newest_first else column for column in _PLACE]
    query = select(events.c.line, *_PLACE).order_by(*order).limit(window.limit + 1)
    if window.after is not None:
        # First, since SQLite seeks by the first bound on a column and only filters by the others.
        query = query.where(*_beyond(window.after, window.newest_first))
    rows = connection.execute(query.where(*wanted.conditions())).all()
    shown = rows[: window.limit]
    cursor = "-".join(map(str, shown[-1][1:])) if len(rows) > len(shown) else None
    return Page(items=[row.line for row in shown], next=cursor)


def page_json(page: Page[str]) -> str:
    """The lines go in unparsed, so each can still be checked against its MAC."""
    return f'{{"items":[{",".join(page.items)}],"next":{json.dumps(page.next)}}}'


def _beyond(cursor: str, newest_first: bool) -> list[ColumnElement[bool]]:
    match = _CURSOR.fullmatch(cursor)
    if match is None:
        raise InvalidInput("after", "expected the `next` of an earlier page")
    place = tuple(map(int, match.groups()))
    if newest_first:
        return [place[0] >= RAW_TIME, tuple_(*_PLACE) < place]
    return [place[0] <= RAW_TIME, tuple_(*_PLACE) > place]
