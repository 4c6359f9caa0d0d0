"""Rebuilds `input.session.recent` for a replay. It is stored only where the live policy read it.

The audit log has each step of a call in the order of the commits, as `sessions/history/tally.py`
saw them.
"""

import json
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from heapq import merge
from operator import attrgetter, itemgetter

from sqlalchemy import Connection, select

from gateway.calls.history.judgements import Judgement
from gateway.core.calls import CallStatus
from gateway.core.errors import InvalidInput
from gateway.core.history import CHANGES, RecentCall
from gateway.core.sessions import Session, ShellState
from gateway.core.tools.call import ToolCall
from gateway.policy.analysis import analyse_call
from gateway.policy.recent_calls import recent_call
from gateway.policy.request import session_from_evidence
from gateway.sessions.history.live import LiveHistory
from gateway.sessions.history.tally import changes_entry
from gateway.store.database import AnyRow
from gateway.store.large_values import large_column, whole_row
from gateway.store.tables import calls, change_sets, events

_STEPS = ("call.decided", "call.started", "call.held", "call.ended")
_Recent = tuple[RecentCall, ...]


class PastRecent:
    """One session's."""

    def __init__(self, connection: Connection, session: Session) -> None:
        self._live = LiveHistory(session)
        self._entries = dict(_entries(connection, session))
        # By call: its name in the list, while it has started and not ended.
        self._running: dict[str, str] = {}
        self._seen: set[str] = set()
        self._when_decided: dict[str, _Recent] = {}
        self._timeline: list[tuple[datetime, _Recent]] = []
        rows = merge(
            _steps(connection, session), _landed(connection, session), key=attrgetter("at")
        )
        for number, row in enumerate(rows):
            if "line" in row._fields:
                self._take_step(row, f"{row.call_id}.{number}")
            else:
                self._land(row)
            self._timeline.append((row.at, self._live.history.recent))
        # The log's retention may have taken the start of the session.
        self._complete = next(iter(self._entries), None) in {None, *self._seen}

    def filled_in(self, judgement: Judgement) -> Judgement:
        if judgement.history.recent or ("session", "recent") in judgement.unknown:
            return judgement
        if judgement.kind == "call":
            recent = self._when_decided.get(judgement.call_id or "")
        else:
            later = bisect_left(self._timeline, judgement.at, key=itemgetter(0))
            recent = self._timeline[later - 1][1] if later else ()
        if recent is None or not self._complete:
            return replace(judgement, unknown=judgement.unknown | {("session", "recent")})
        return replace(judgement, history=replace(judgement.history, recent=recent))

    def _take_step(self, row: AnyRow, new_name: str) -> None:
        live, details, call_id = self._live, json.loads(row.line)["details"], row.call_id
        entry, name = self._entries.get(call_id), self._running.get(call_id)
        self._seen.add(call_id)
        if entry is None:
            return
        if row.event == "call.started":
            self._running[call_id] = new_name
            live.append(new_name, entry)
        elif row.event == "call.decided":
            # The ledger keeps the first decision, unless the rules denied the call in the end.
            denied = details["verdict"] == "deny" and details["stage"] == "settings" and not name
            if call_id not in self._when_decided or denied:
                self._when_decided[call_id] = live.history.recent
            if name and details["verdict"] == "ask":
                live.remove(self._running.pop(call_id))
        elif row.event == "call.held":
            live.amend(name or "", {"status": CallStatus.PENDING_APPROVAL.value})
        elif self._running.pop(call_id, None):
            live.amend(name or "", {key: details[key] for key in ("status", "exit_code")})
        else:
            live.append(new_name, entry | {"status": details["status"]})

    def _land(self, row: AnyRow) -> None:
        live, files = self._live, row.effects["count"]
        last = live.history.recent[-1] if live.call_ids else None
        own = last and not row.background and live.call_ids[-1].startswith(f"{row.call_id}.")
        if last and (own or last["tool"] == CHANGES):
            live.amend(live.call_ids[-1], {"files_changed": last["files_changed"] + files})
        else:
            live.append(row.id, changes_entry(files))


def _entries(connection: Connection, session: Session) -> Iterator[tuple[str, RecentCall]]:
    query = select(
        calls.c.id, calls.c.tool, calls.c.input, calls.c.judgement, large_column(connection)
    )
    for cut in connection.execute(query.where(calls.c.session_id == session.id).order_by("id")):
        row = whole_row(connection, cut, cut.id)
        call, shell, analysis = ToolCall(tool=row.tool, input=row.input), ShellState(), None
        if row.judgement:
            call = ToolCall(**row.judgement["call"])
            shell = session_from_evidence(session, row.judgement.get("evidence", {})).shell
        with suppress(InvalidInput):
            analysis = analyse_call(call, shell, session.workspace.host_path)
        yield row.id, recent_call(row.tool, analysis, CallStatus.RUNNING)


def _steps(connection: Connection, session: Session) -> Iterator[AnyRow]:
    yield from connection.execute(
        select(events.c.at, events.c.event, events.c.call_id, events.c.line)
        .where(events.c.session_id == session.id, events.c.event.in_(_STEPS))
        .order_by(events.c.at, events.c.writer, events.c.seq)
    )


def _landed(connection: Connection, session: Session) -> Iterator[AnyRow]:
    sets = change_sets.c
    rows = connection.execute(
        select(sets.applied_at.label("at"), sets.id, sets.call_id, sets.background, sets.effects)
        .where(sets.session_id == session.id, sets.state.in_(("applying", "applied", "undone")))
        .where(sets.applied_at.is_not(None), sets.review.is_distinct_from("applied"))
        .order_by(sets.applied_at)
    )
    return (row for row in rows if row.effects and row.effects["count"])
