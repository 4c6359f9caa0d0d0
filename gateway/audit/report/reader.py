"""Reads the events that a report rests on, and passes on only those that verify."""

import json
from collections.abc import Collection, Iterator
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, and_, exists, func, inspect, or_, select

from gateway.audit.chain import CheckpointKind, RecordedEvent, is_signed
from gateway.audit.checkpoints import Checkpoints, read_horizon
from gateway.audit.filters import COLUMNS, EventFilter
from gateway.audit.keys import Keyring
from gateway.audit.query import conditions, cursor_of, in_order
from gateway.audit.verification import CHANGED
from gateway.core.bounded import MB, BoundedCache
from gateway.core.events import CHANGES_APPLIED, CHANGES_DISCARDED, CHANGES_STAGED
from gateway.core.text import shorten
from gateway.core.tools.call import main_text
from gateway.store.paging import Window
from gateway.store.tables import checkpoints, events, microseconds, open_connections

SETTLED = (CHANGES_APPLIED, CHANGES_STAGED, CHANGES_DISCARDED)
_PAGE = 200
_MAX_PROBLEMS = 20
_CALLS_BYTES = 8 * MB
_SUBJECT = 200
_OWNERS = ("tenant", "session_id", "principal")
_SIGNED_COLUMNS = tuple(events.c[name] for name in COLUMNS)


class EventReader:
    """Each page may be read on another connection, so that none is held for long."""

    connection: Connection

    def __init__(self, keyring: Keyring, wanted: EventFilter) -> None:
        assert wanted.until is not None
        self.problems: dict[str, None] = {}
        self.finished = False
        self._keyring = keyring
        self._wanted = wanted
        self._until = wanted.until
        self._conditions = _selecting(wanted)
        self._after: str | None = None
        self._calls = BoundedCache[str, RecordedEvent | None](_CALLS_BYTES)

    def next_page(self, names: Collection[str]) -> Iterator[RecordedEvent]:
        named = events.c.event.in_(list(names))
        query = _ordered(self._after).where(*self._conditions, named).limit(_PAGE)
        rows = self.connection.execute(query).all()
        self.finished = len(rows) < _PAGE
        self._after = cursor_of(rows[-1][:4]) if rows else None
        return filter(None, map(self._verified, rows))

    def related(
        self,
        to: RecordedEvent,
        names: Collection[str],
        holding: str = "",
        *,
        any_call: bool = False,
    ) -> Iterator[RecordedEvent]:
        """Other events of its call, or else of its session, up to the end of the period."""
        own_call = to.call_id is not None and not any_call
        place = events.c.call_id == to.call_id if own_call else events.c.session_id == to.session_id
        return self.search(to.tenant, names, holding, place)

    def search(
        self, tenant: str, names: Collection[str], holding: str, *more: ColumnElement[bool]
    ) -> Iterator[RecordedEvent]:
        wanted = [events.c.tenant == tenant, events.c.event.in_(names), *more]
        wanted += [events.c.line.contains(holding, autoescape=True)] if holding else []
        query = _ordered(None).where(*wanted).execution_options(yield_per=20)
        with self.connection.execute(query) as rows:
            # Not in the query, where it would draw SQLite to the index by time.
            in_time = (row for row in rows if row[1] < microseconds(self._until))
            yield from filter(None, map(self._verified, in_time))

    def note_call(self, received: RecordedEvent) -> None:
        self._calls.keep(str(received.call_id), received)

    def call_of(self, event: RecordedEvent) -> str:
        """The tool and input of the event's call, in a line."""
        call_id, tool = event.call_id, str(event.details.get("tool") or "")
        if call_id and call_id not in self._calls:
            self._calls.keep(
                call_id, next(iter(list(self.related(event, ["call.received"]))), None)
            )
        if (received := self._calls.get(call_id or "")) is None:
            return tool
        given = event.details.get("rewritten_input") or received.details.get("input") or {}
        return shorten(f"{received.details.get('tool')} {main_text(given)}", _SUBJECT)

    def pruned_through(self) -> float:
        """No pruned event is later than this, in microseconds."""
        pruned = select(checkpoints.c.writer).where(checkpoints.c.kind == CheckpointKind.PRUNED)
        writers = list(self.connection.scalars(pruned))
        signed = Checkpoints(self.connection, self._keyring)
        return read_horizon(self.connection, signed, writers).latest

    def still_open(self) -> list[int]:
        """The bytes sent so far by each connection that has no event yet. These are not signed."""
        if not inspect(self.connection).has_table(open_connections.name):
            return []
        wanted = {name: getattr(self._wanted, name) for name in _OWNERS}
        return [
            event["details"]["bytes_sent"]
            for event in self.connection.scalars(select(open_connections.c.event))
            if all(value in (None, event[name]) for name, value in wanted.items())
        ]

    def _verified(self, row: Any) -> RecordedEvent | None:
        line, at, writer, seq, *columns = row
        if isinstance(line, str) and is_signed(self._keyring, line):
            event = RecordedEvent.parse(line)
            place = (microseconds(event.timestamp), event.writer, event.seq)
            if place == (at, writer, seq) and columns == [getattr(event, n) for n in COLUMNS]:
                return event
        if len(self.problems) < _MAX_PROBLEMS:
            self.problems[f"event {writer}:{seq}: {CHANGED}"] = None
        return None


def _ordered(after: str | None) -> Select[*tuple[Any, ...]]:
    return in_order(Window(after)).add_columns(*_SIGNED_COLUMNS)


def _selecting(wanted: EventFilter) -> list[ColumnElement[bool]]:
    """A principal's events are what it did, what it decided, and what others made of its work."""
    name = wanted.principal
    place = EventFilter(None, wanted.tenant, None, wanted.session_id)
    found = conditions(place) + conditions(EventFilter(since=wanted.since, until=wanted.until))
    if name is None:
        return found
    own = events.alias("own")
    # An undo, or the apply or discard of staged work, is logged under whoever asked for it.
    reviewed = and_(
        events.c.event.in_(SETTLED),
        events.c.decided_by == events.c.principal,
        exists().where(
            own.c.session_id == events.c.session_id,
            own.c.principal == name,
            own.c.event.in_(SETTLED),
            or_(own.c.call_id.is_not(None), own.c.decided_by.is_(None)),
        ),
    )
    # Ignoring case, as approvals do when they compare people.
    for_them = f'"on_behalf_of":{json.dumps(name.lower())}'
    relayed = and_(
        events.c.event.in_(("approval.decided", "approval.endorsed")),
        func.lower(events.c.line).contains(for_them, autoescape=True),
    )
    theirs = or_(events.c.principal == name, events.c.decided_by == name, reviewed, relayed)
    return [*found, theirs]
