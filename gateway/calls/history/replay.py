"""Judges past calls, change sets and connections again. Nothing runs and nothing is written."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from heapq import merge
from operator import attrgetter

from sqlalchemy import Connection, func, inspect, null, select, union

from gateway.audit.redaction import Redactor
from gateway.calls.history.candidate import Candidate, CandidateLabels, redacted
from gateway.calls.history.judgement_rows import decode
from gateway.calls.history.judgements import Judgement
from gateway.calls.history.past_calls import judgement_of, made_since, session_columns
from gateway.calls.history.past_recent import PastRecent
from gateway.core.differences import Difference, Kind
from gateway.core.history import CHANGES
from gateway.core.rulings import STANDING_APPROVAL, TRIAL
from gateway.core.sessions import Session
from gateway.core.values import JsonObject
from gateway.sessions.registry import session_from
from gateway.store.database import AnyRow
from gateway.store.large_values import large_column, whole_row
from gateway.store.tables import approvals, calls, change_sets, events, judgements, sessions


class Replayed(Difference):
    # For a change set, those of the call that made it.
    tool: str
    input: JsonObject


@dataclass(slots=True)
class Replay:
    # The oldest differences, redacted.
    items: list[Replayed] = field(default_factory=list)
    # All differences, by the two verdicts.
    changes: Counter[str] = field(default_factory=Counter)
    compared: Counter[Kind] = field(default_factory=Counter)
    skipped: Counter[Kind] = field(default_factory=Counter)


async def replay(
    candidate: Candidate, connection: Connection, since: datetime | None, limit: int
) -> Replay:
    found, ledger, redactor = Replay(), PastLedger(connection), Redactor()
    found.skipped.update(ledger.without_evidence(since))
    for session in ledger.sessions_active(since):
        parts, labels = candidate.policy.history_parts(session), CandidateLabels()
        recent = PastRecent(connection, session) if "recent" in parts and ledger.migrated else None
        # What a session did before the period may have labelled it.
        for past in ledger.judgements_of(session, None if "labels" in parts else since):
            if since and past.at < since:
                past = replace(past, count=0)
            if not (past.count or past.ran):
                continue
            past = recent.filled_in(past) if recent else past
            comparison, labels = await candidate.compare(past, labels)
            counts = found.skipped if comparison.outcome == "skipped" else found.compared
            counts[past.kind] += past.count
            if difference := comparison.difference:
                found.changes[f"{difference.was} -> {difference.now}"] += 1
                found.items.append(_listed(difference, past, redactor))
                if len(found.items) > 2 * limit:
                    _keep_oldest(found.items, limit)
    _keep_oldest(found.items, limit)
    return found


def _listed(difference: Difference, past: Judgement, redactor: Redactor) -> Replayed:
    given = redactor.fields({"input": past.call.input if past.call else {}})
    tool = past.call.tool if past.call else CHANGES
    return Replayed(**dict(redacted(difference, redactor)), tool=tool, **given)


def _keep_oldest(items: list[Replayed], limit: int) -> None:
    items[:] = sorted(items, key=attrgetter("created_at"))[:limit]


class PastLedger:
    """Reads a database that may not have been migrated yet."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._tables = set(inspect(connection).get_table_names())
        self.migrated = judgements.name in self._tables
        effects = calls.c.effects if change_sets.name in self._tables else null().label("effects")
        names = ("id", "principal", "input", "status", "approval_id", "judgement", "created_at")
        self._large = large_column(connection)
        self._calls = (
            select(*(calls.c[name] for name in names), effects, self._large, approvals.c.decided_at)
            .outerjoin_from(calls, approvals, approvals.c.id == calls.c.approval_id)
            .where(calls.c.judgement.is_not(None))
        )

    def without_evidence(self, since: datetime | None) -> dict[Kind, int]:
        """What `judgements_of` does not give: an MCP server's, or any before the migration."""
        counts: dict[Kind, int] = {}
        if self.migrated:
            stored = select(sessions.c.id).where(sessions.c.id == judgements.c.session_id).exists()
            query = select(judgements.c.kind, func.sum(judgements.c.count)).where(~stored)
            query = query.where(judgements.c.at >= since) if since else query
            return {row[0]: int(row[1]) for row in self._connection.execute(query.group_by("kind"))}
        connections = select(func.count()).where(events.c.event == "network.connection")
        connections = connections.where(events.c.at >= since) if since else connections
        counts["connection"] = self._connection.execute(connections).scalar_one()
        if change_sets.name in self._tables:
            sets = select(func.count()).select_from(change_sets)
            sets = sets.where(change_sets.c.created_at >= since) if since else sets
            counts["change_set"] = self._connection.execute(sets).scalar_one()
        return counts

    def sessions_active(self, since: datetime | None) -> Iterator[Session]:
        active = [select(calls.c.session_id).where(*made_since(since))]
        if self.migrated:
            judged = select(judgements.c.session_id)
            active.append(judged.where(judgements.c.at >= since) if since else judged)
        query = select(*session_columns(self._connection)).where(sessions.c.id.in_(union(*active)))
        for row in self._connection.execute(query):
            yield replace(session_from(row), staged=bool(row.staged))

    def judgements_of(self, session: Session, since: datetime | None) -> Iterator[Judgement]:
        """In the order in which they were made."""
        streams = [self._of_calls(session, since), self._runs_after_approval(session, since)]
        streams += [self._of_changes_and_connections(session, since)] if self.migrated else []
        return merge(*streams, key=attrgetter("at"))

    def _of_calls(self, session: Session, since: datetime | None) -> Iterator[Judgement]:
        query = self._calls.where(calls.c.session_id == session.id, *made_since(since))
        for row in self._connection.execute(query.order_by(calls.c.id)):
            past = judgement_of(self._whole(row, row.id), session)
            yield replace(past, ran=False) if row.decided_at and _waited_to_run(past) else past

    def _runs_after_approval(self, session: Session, since: datetime | None) -> Iterator[Judgement]:
        """Such a call gives its labels only once it is approved."""
        query = self._calls.where(calls.c.session_id == session.id, *made_since(since))
        query = query.where(approvals.c.decided_at.is_not(None)).order_by(approvals.c.decided_at)
        for row in self._connection.execute(query):
            if _waited_to_run(past := judgement_of(self._whole(row, row.id), session)):
                yield replace(past, at=row.decided_at, count=0)

    def _of_changes_and_connections(
        self, session: Session, since: datetime | None
    ) -> Iterator[Judgement]:
        made_by = (calls.c.id == judgements.c.call_id) & (judgements.c.kind == "change_set")
        query = (
            select(judgements, calls.c.input, calls.c.judgement, self._large)
            .outerjoin_from(judgements, calls, made_by)
            .where(judgements.c.session_id == session.id)
            .order_by(judgements.c.at)
        )
        for row in self._connection.execute(
            query.where(judgements.c.at >= since) if since else query
        ):
            yield decode(self._whole(row, row.call_id), replace(session, principal=row.principal))

    def _whole(self, row: AnyRow, call_id: str) -> AnyRow:
        return whole_row(self._connection, row, call_id)


def _waited_to_run(past: Judgement) -> bool:
    """The approval of an allowed or a tried call is about its changes."""
    return past.live.verdict == "ask" and past.live.terms not in (TRIAL, STANDING_APPROVAL)
