"""Reads past calls and their sessions from the ledger, which may be an earlier release's."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, Connection, inspect, null, select

from gateway.calls.history.judgements import InputPath, Judgement
from gateway.core.calls import NEVER_RAN, CallStatus
from gateway.core.decisions import Authorization, Stage
from gateway.core.history import History
from gateway.core.rulings import Ruling
from gateway.core.sessions import Session
from gateway.core.values import id_floor
from gateway.policy.resolved_paths import may_be_abridged
from gateway.sessions.registry import session_from
from gateway.store.database import AnyRow
from gateway.store.large_values import large_column, whole_row
from gateway.store.tables import calls, sessions

_NOT_RUN = {*NEVER_RAN, CallStatus.DENIED, CallStatus.QUEUED, CallStatus.PENDING_APPROVAL}
_HISTORY: frozenset[InputPath] = frozenset({("session", "totals"), ("session", "recent")})


@dataclass(frozen=True, slots=True)
class PastCall:
    id: str
    session: Session
    authorization: Authorization


def made_since(moment: datetime | None) -> list[ColumnElement[bool]]:
    if moment is None or moment.timestamp() < 0:
        return []
    return [calls.c.id >= id_floor("call", moment), calls.c.created_at >= moment]


def session_columns(connection: Connection) -> list[Any]:
    """For `session_from`. A database that has not been migrated lacks some."""
    stored = {column["name"] for column in inspect(connection).get_columns(sessions.name)}
    return [each if each.name in stored else null().label(each.name) for each in sessions.c]


def past_calls(connection: Connection, *conditions: ColumnElement[bool]) -> Iterator[PastCall]:
    """The matching calls that reached a decision, oldest first."""
    own = (calls.c[name].label(f"call_{name}") for name in ("id", "principal"))
    documents = calls.c.input, calls.c.judgement, large_column(connection)
    query = (
        select(*own, *documents, *session_columns(connection))
        .join_from(calls, sessions, calls.c.session_id == sessions.c.id)
        .where(calls.c.judgement.is_not(None), *conditions)
        .order_by(calls.c.id)
    )
    for row in connection.execute(query):
        yield PastCall(
            row.call_id,
            replace(session_from(row), principal=row.call_principal),
            Authorization.model_validate(whole_row(connection, row, row.call_id).judgement),
        )


def judgement_of(row: AnyRow, session: Session) -> Judgement:
    """`row` is that of a call which reached a decision."""
    authorization = Authorization.model_validate(row.judgement)
    evidence = authorization.evidence
    if "inputs" in evidence:
        # The evidence has only the start of long texts.
        evidence = evidence | {"inputs": [authorization.call.input, row.input]}
    stored = evidence.get("ruling")
    # A trial that was refused, or whose changes wait, has run all the same.
    tried = authorization.trial is not None or row.effects is not None
    return Judgement(
        kind="call",
        at=row.created_at,
        session=replace(session, principal=row.principal),
        call_id=row.id,
        call=authorization.call,
        evidence=evidence,
        live=Ruling(**stored) if stored else _earlier_ruling(authorization, row.approval_id),
        history=History.from_stored(evidence.get("history", {})),
        labels=authorization.decision.labels,
        ran=row.status not in _NOT_RUN or (tried and row.status != CallStatus.FAILED),
        unknown=frozenset() if stored else _HISTORY,
        partial=may_be_abridged(evidence.get("expanded", {})),
    )


def _earlier_ruling(authorization: Authorization, approval_id: str | None) -> Ruling:
    """An earlier release kept only the decision, as it was once its ask had been answered."""
    decision = authorization.decision
    answered = decision.stage is Stage.CONFIRMATION
    if answered and authorization.call.tool == "WebFetch" and approval_id is None:
        # A host that a person has opened allows at this stage, with no ask.
        answered = bool(decision.grant_ids) or any(p.verdict != "allow" for p in decision.parts)
    # An allowed call may have had an approval for its changes.
    asked = answered or decision.trial or (approval_id and decision.verdict != "allow")
    rules = [(part.verdict == "allow", part.rule) for part in decision.parts if part.rule]
    return Ruling(
        verdict="ask" if asked else decision.verdict,
        objecting=tuple(rule for allows, rule in rules if not allows),
        allowing=tuple(rule for allows, rule in rules if allows),
    )
