"""Verifies the ledger's rows against the calls' audit events, in batches."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from operator import itemgetter
from typing import Any

from pydantic_core import from_json
from sqlalchemy import ColumnElement, Connection, Text, cast, select, type_coerce
from sqlalchemy.types import NullType

from gateway.audit.call_history import RECEIVED, STEPS, CallHistory, LoggedStep, parse_time
from gateway.audit.chain import is_signed
from gateway.audit.checkpoints import PruneHorizon
from gateway.audit.digests import DOCUMENTS, PARTS, matches, parts_of
from gateway.audit.keys import Keyring
from gateway.audit.verification_result import Discrepancy
from gateway.core.calls import NEVER_RAN, OPEN, UNCERTAIN, CallStatus
from gateway.core.events import CALLS_FORGOTTEN, PROGRESS_COLUMNS, REQUEST_COLUMNS
from gateway.core.text import shorten, visible
from gateway.store.large_values import Damaged, large_column, whole_columns
from gateway.store.tables import calls, events

MAX_PROBLEMS = 100
# Small, because a row of an earlier release may hold megabytes.
_BATCH = 50
_MAY_GIVE_UP_KEY = NEVER_RAN | {CallStatus.DENIED}
_SCALARS = ("id", "holds_key", *REQUEST_COLUMNS, *PROGRESS_COLUMNS)
# Values are read without type conversion, so that one of the wrong type is reported as a
# discrepancy instead of raising.
_ROWS = select(
    *(type_coerce(calls.c[name], NullType()).label(name) for name in _SCALARS),
    *(cast(calls.c[name], Text).label(name) for name in DOCUMENTS),
)
_PART_LABELS = {
    "request": "tenant, principal, session, tool, key, fingerprint or time of receipt",
    "judged_input": "input as judged",
}


class CallVerification:
    """`chains_verified` means that every event's signature was checked in this same snapshot."""

    def __init__(
        self,
        connection: Connection,
        keyring: Keyring,
        horizon: PruneHorizon,
        *,
        chains_verified: bool,
    ) -> None:
        self.vouched = self.unvouched = 0
        self._connection = connection
        self._keyring = keyring
        self._horizon = horizon
        self._chains_verified = chains_verified

    def run(self) -> list[Discrepancy]:
        problems, count = [], 0
        for check in (self._check_rows, self._check_deleted_rows):
            for call_id, reason in check():
                count += 1
                if count <= MAX_PROBLEMS:
                    named = visible(shorten(str(call_id), 100))
                    problems.append(Discrepancy(call_id=named, reason=reason))
        if count > MAX_PROBLEMS:
            problems.append(Discrepancy(reason=f"{count - MAX_PROBLEMS} more calls fail too"))
        return problems

    def _check_rows(self) -> Iterator[tuple[str, str]]:
        query = _ROWS.add_columns(cast(large_column(self._connection), Text).label("large"))
        with self._connection.execute(query.execution_options(yield_per=_BATCH)) as found:
            for rows in found.mappings().partitions(_BATCH):
                lines = defaultdict(list)
                for call_id, line in self._steps(events.c.call_id.in_([row["id"] for row in rows])):
                    lines[call_id].append(line)
                for row in rows:
                    if reason := self._fault(dict(row), lines[row["id"]]):
                        yield row["id"], reason

    def _check_deleted_rows(self) -> Iterator[tuple[str, str]]:
        forgotten_through = self._forgotten_through()
        absent = ~select(calls.c.id).where(calls.c.id == events.c.call_id).exists()
        for call_id, group in groupby(self._steps(absent), itemgetter(0)):
            history = self._history([line for _, line in group])
            if history is None or (last := history.last) is None:
                continue
            if last.status in OPEN | UNCERTAIN or last.progress["ended_at"] > forgotten_through:
                yield call_id, "its row was deleted, and not by retention"

    def _fault(self, row: dict[str, Any], lines: list[str]) -> str | None:
        if (history := self._history(lines)) is None:
            return None
        if not self._has_origin(row, history):
            return "no event says that it was received, so its row was forged"
        for name in (*DOCUMENTS, "large"):
            try:
                row[name] = None if row[name] is None else json.loads(row[name])
            except (ValueError, RecursionError):
                return f"its {name} is not JSON"
        try:
            row = whole_columns(self._connection, row, row["id"], exact=True)
        except Damaged as damage:
            return f"its {damage.part} is missing, or differs from the start of it in its row"
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            return "what is stored of its large documents is malformed"
        claims, parts = history.claims(), parts_of(row)
        wrong = {
            name
            for name, digest in claims
            if not matches(self._keyring, row["id"], name, parts[name], digest)
        }
        if "input" in wrong and parts["judged_input"] == [row["tool"], row["input"]]:
            wrong.discard("judged_input")  # It is stored only once.
        changed = [_PART_LABELS.get(name, name) for name in PARTS if name in wrong]
        if last := history.last:
            changed += [name for name in PROGRESS_COLUMNS if row[name] != last.progress[name]]
        if changed:
            return f"its row differs from its events in: {'; '.join(changed)}"
        if step := history.impossible_step():
            return f"event {step.writer}:{step.seq} cannot follow the step before it"
        if row["key"] and row["holds_key"] != 1 and row["status"] not in _MAY_GIVE_UP_KEY:
            return "its row has given up its key, so the same idempotency key could run it again"
        if len({name for name, _ in claims}) == len(PARTS):
            self.vouched += 1
        else:
            self.unvouched += 1
        return None

    def _has_origin(self, row: Mapping[str, Any], history: CallHistory) -> bool:
        """A row with no `call.received` event must be old enough for that to have been pruned."""
        if any(step.event == RECEIVED for step in history.steps):
            return True
        times = [row["created_at"]]
        if not history.steps and row["ended_at"] is not None:
            times.append(row["ended_at"])
        return all(isinstance(at, int) and at <= self._horizon.latest for at in times)

    def _steps(self, wanted: ColumnElement[bool]) -> Iterable[tuple[Any, Any]]:
        query = select(events.c.call_id, events.c.line).where(wanted, events.c.event.in_(STEPS))
        with self._connection.execute(query.order_by(events.c.call_id)) as rows:
            yield from rows

    def _history(self, lines: list[str]) -> CallHistory | None:
        """None if an event's signature is bad. Verifying the chain reports that."""
        if not all(map(self._is_authentic, lines)):
            return None
        steps = [fields for fields in map(from_json, lines) if fields["event"] in STEPS]
        return CallHistory(map(LoggedStep.from_line, steps), self._horizon)

    def _forgotten_through(self) -> int:
        """The latest end time of any call that retention deleted, in microseconds."""
        lines = self._connection.scalars(
            select(events.c.line).where(events.c.event == CALLS_FORGOTTEN)
        )
        told = map(from_json, filter(self._is_authentic, lines))
        ends = (
            each["details"]["ended_through"] for each in told if each["event"] == CALLS_FORGOTTEN
        )
        return max(map(parse_time, ends), default=0)

    def _is_authentic(self, line: Any) -> bool:
        return self._chains_verified or (isinstance(line, str) and is_signed(self._keyring, line))
