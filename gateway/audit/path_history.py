"""Who changed a file and who approved it, pieced together from the audit log alone."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cache

from sqlalchemy import ColumnElement, Connection, or_, select

from gateway.audit.chain import RecordedEvent
from gateway.audit.filters import EventFilter
from gateway.audit.pages import EventPage, PathChange
from gateway.audit.query import conditions, cursor_of, in_order
from gateway.core.effects import EffectsState
from gateway.core.events import CHANGES_APPLIED, CHANGES_DISCARDED, CHANGES_JUDGED, CHANGES_STAGED
from gateway.core.globs import PathGlob
from gateway.core.values import JsonObject
from gateway.store.paging import Window
from gateway.store.tables import events

# A page ends early at either, so that no request holds the database for long.
_MAX_SCANNED = 1000
_MAX_CHANGES = 2000
_SETTLED = (CHANGES_APPLIED, CHANGES_STAGED, CHANGES_DISCARDED)


def read_path_history(connection: Connection, wanted: EventFilter, window: Window) -> EventPage:
    """The events that list a matching path, and what became of each such change."""
    history = PathHistory(connection, wanted)
    query = in_order(window).where(*history.conditions()).limit(_MAX_SCANNED)
    lines: list[str] = []
    changes: list[PathChange] = []
    with connection.execute(query.execution_options(yield_per=20)) as rows:
        for scanned, row in enumerate(rows, 1):
            if (found := history.changes_in(row.line)) is not None:
                lines.append(row.line)
                changes += found
            if (
                len(lines) == window.limit
                or len(changes) >= _MAX_CHANGES
                or scanned == _MAX_SCANNED
            ):
                return EventPage(items=lines, changes=changes, next=cursor_of(row))
    return EventPage(items=lines, changes=changes)


def evidence_for(connection: Connection, wanted: EventFilter) -> set[tuple[int, int]]:
    """The writer and seq of each event that the history of a path rests on."""
    history = PathHistory(connection, wanted)
    for line in connection.scalars(select(events.c.line).where(*history.conditions())):
        history.changes_in(line)
    return history.evidence


class PathHistory:
    def __init__(self, connection: Connection, wanted: EventFilter) -> None:
        assert wanted.path is not None
        self._connection = connection
        self._wanted = wanted
        self._glob = PathGlob(wanted.path)
        self._outcomes = cache(self._read_outcomes)
        self._decisions = cache(self._read_decisions)
        self._grant = cache(self._read_grant)
        self.evidence: set[tuple[int, int]] = set()

    def conditions(self) -> list[ColumnElement[bool]]:
        # Whoever approved a change is named by another event than the one that lists it.
        found = conditions(replace(self._wanted, decided_by=None))
        listing = events.c.event.in_((CHANGES_JUDGED, *_SETTLED))
        return [*found, listing, _holds(self._glob.literal), _holds('"files":')]

    def changes_in(self, line: str) -> list[PathChange] | None:
        """None if the event does not match. Empty if an earlier event listed the same changes."""
        event = RecordedEvent.parse(line)
        files = self._matching(event)
        if not files:
            return None
        set_id = event.details["change_set"]
        outcomes = self._outcomes(event.tenant, event.session_id)
        settled = outcomes.settled.get(set_id)
        earlier = self._decisions(event.tenant, event.session_id, event.call_id)
        approved_by, basis, grounds = self._approval(event, settled, earlier)
        if self._wanted.decided_by not in (None, approved_by, settled and settled.decided_by):
            return None
        self.evidence.update((each.writer, each.seq) for each in (event, settled, *grounds) if each)
        if _repeats(event, earlier):
            return []
        return [
            PathChange(
                timestamp=event.timestamp,
                **{name: file[name] for name in ("path", "kind", "before", "after")},
                workspace=event.details["workspace"],
                principal=event.principal,
                session_id=event.session_id,
                call_id=event.call_id,
                change_set=set_id,
                state=outcomes.state(set_id, file["path"]),
                approved_by=approved_by,
                basis=basis,
            )
            for file in files
        ]

    def _approval(
        self, event: RecordedEvent, settled: RecordedEvent | None, earlier: list[RecordedEvent]
    ) -> tuple[str | None, str, list[RecordedEvent]]:
        """The person, the basis in words, and the other events that say so."""
        reason = event.details.get("reason") or ""
        if settled is None:
            return None, reason, []
        person = settled.decided_by
        if settled.event == CHANGES_DISCARDED:
            why = settled.details["reason"] or reason
            return None, f"Refused by {person}: {why}" if person else why, []
        if person:
            undid = "undoes" in settled.details
            return (
                person,
                f"{person} {'undid earlier changes' if undid else 'approved the change'}",
                [],
            )
        allowed = [
            each
            for each in earlier
            if each.event == "call.decided"
            and each.details["verdict"] == "allow"
            and each.timestamp <= event.timestamp
        ]
        if not allowed:
            return None, reason, []
        call = allowed[-1]
        if call.decided_by:
            return call.decided_by, f"{call.decided_by} approved the call", [call]
        ids = call.details.get("grant_ids", ())
        grants = [grant for each in ids if (grant := self._grant(event.tenant, each))]
        if not grants:
            return None, call.details["reason"], [call]
        given = (
            f"{each.decided_by}'s standing approval {each.details['grant_id']}" for each in grants
        )
        return grants[0].decided_by, ", ".join(given), [call, *grants]

    def _matching(self, event: RecordedEvent) -> list[JsonObject]:
        return [file for file in event.details.get("files", ()) if self._glob.matches(file["path"])]

    def _read_outcomes(self, tenant: str, session_id: str | None) -> "_Outcomes":
        outcomes = _Outcomes()
        for event in self._read(
            tenant, events.c.session_id == session_id, events.c.event.in_(_SETTLED)
        ):
            outcomes.add(event, {file["path"] for file in self._matching(event)})
        return outcomes

    def _read_decisions(
        self, tenant: str, session_id: str | None, call_id: str | None
    ) -> list[RecordedEvent]:
        """A call's decisions, and the first event of each judgement of its changes."""
        place = [events.c.call_id == call_id]
        if call_id is None:
            place.append(events.c.session_id == session_id)
        judged = (events.c.event == CHANGES_JUDGED) & _holds('"part":1,')
        return list(
            map(
                _unlisted, self._read(tenant, *place, or_(events.c.event == "call.decided", judged))
            )
        )

    def _read_grant(self, tenant: str, grant_id: str) -> RecordedEvent | None:
        named = _holds(f'"grant_id":"{grant_id}"')
        found = list(self._read(tenant, events.c.event == "grant.created", named))
        return found[0] if found else None

    def _read(self, tenant: str, *wanted: ColumnElement[bool]) -> Iterator[RecordedEvent]:
        query = in_order(Window()).where(events.c.tenant == tenant, *wanted)
        return map(
            RecordedEvent.parse, self._connection.scalars(query.execution_options(yield_per=100))
        )


class _Outcomes:
    """How a session's change sets ended, and which of its undos still stand."""

    def __init__(self) -> None:
        self.settled: dict[str, RecordedEvent] = {}
        # By undo, oldest first: the sets that it reverts, and its paths that match.
        self._undos: defaultdict[str, tuple[set[str], set[str]]] = defaultdict(
            lambda: (set(), set())
        )
        self._undone = cache(self._undone_at)

    def add(self, event: RecordedEvent, paths: set[str]) -> None:
        set_id, undoes = event.details["change_set"], event.details.get("undoes", ())
        self.settled.setdefault(set_id, _unlisted(event))
        if event.event != CHANGES_DISCARDED and (undoes or paths):
            self._undos[set_id][0].update(each["change_set"] for each in undoes)
            self._undos[set_id][1].update(paths)

    def state(self, set_id: str, path: str) -> EffectsState:
        if set_id not in self.settled:
            return "pending"
        if self.settled[set_id].event == CHANGES_DISCARDED:
            return "discarded"
        if set_id in self._undone(path):
            return "undone"
        # Applying or discarding it is a change of its own.
        return "staged" if self.settled[set_id].event == CHANGES_STAGED else "applied"

    def _undone_at(self, path: str) -> set[str]:
        """An undo that skipped the path, or was itself undone, does not count."""
        undone: set[str] = set()
        for undo, (reverted, paths) in reversed(self._undos.items()):
            if path in paths and undo not in undone:
                undone |= reverted
        return undone


def _repeats(event: RecordedEvent, earlier: list[RecordedEvent]) -> bool:
    """A set is listed again when it is judged after an approval, or lands as an agent's undo."""
    set_id = event.details["change_set"]
    first = next((each for each in earlier if each.details.get("change_set") == set_id), None)
    start = (event.writer, event.seq - event.details["part"] + 1)
    return bool(first and first.timestamp <= event.timestamp and (first.writer, first.seq) != start)


def _unlisted(event: RecordedEvent) -> RecordedEvent:
    return event.model_copy(update={"details": {**event.details, "files": ()}})


def _holds(text: str) -> ColumnElement[bool]:
    return events.c.line.contains(text, autoescape=True)
