"""The audit event for each change of a call's status.

An event holds the digest of an authorization, result or resolution only in the step that writes it.
In a later step, the row may have been read into a model that has gained fields since, and the
digest would differ.
"""

from typing import Any

from gateway.calls.record import CallRecord, column_of
from gateway.core.calls import CallStatus, Resolution
from gateway.core.decisions import Authorization
from gateway.core.events import PROGRESS_COLUMNS, REQUEST_COLUMNS, Event
from gateway.core.values import JsonObject

# `call.ended` signs these columns again, since `call.received` may be pruned before it.
_REQUEST = (*REQUEST_COLUMNS, "input")


def received(record: CallRecord) -> Event:
    columns = _columns(record, *_REQUEST, "authorization", "result", "resolution")
    return _event(
        "call.received", record, {"input": record.input, "key": record.key}, None, columns
    )


def replayed(record: CallRecord, principal: str, session_id: str) -> Event:
    details = {"tool": record.tool, "key": record.key, "status": record.status.value}
    return Event("call.replayed", record.tenant, principal, session_id, record.id, details=details)


def decided(record: CallRecord, authorization: Authorization) -> Event:
    decision = authorization.decision
    details: JsonObject = {
        "verdict": decision.verdict,
        "stage": decision.stage.value,
        "reason": decision.reason,
        "policy_revision": decision.policy_revision,
        "stages": {step.stage.value: step.verdict for step in decision.trace},
        "stage_ms": {
            stage.value: round((end - start) / 1e6, 3)
            for stage, (start, end) in authorization.timings.items()
        },
    }
    if decision.trial:
        details["trial"] = True
    if rules := decision.denying_rules:
        details["rules"] = rules
    if authorization.by_hook:
        details["by_hook"] = True
    if decision.grant_ids:
        details["grant_ids"] = list(decision.grant_ids)
    if authorization.call.input != record.input:
        details["rewritten_input"] = authorization.call.input
    columns = _columns(record, "authorization")
    return _event("call.decided", record, details, authorization.decided_by, columns)


def started(record: CallRecord) -> Event:
    return _event(
        "call.started", record, {"attempt": record.attempt, "runner_id": record.runner_id}
    )


def held(record: CallRecord) -> Event:
    """It has run, and its changes wait for a person."""
    assert record.ran is not None
    details: JsonObject = {"approval_id": record.approval_id, "ran": record.ran.status.value}
    details |= {"trial": True} if record.is_trial else {}
    return _event("call.held", record, details, None, _columns(record, "result"))


def ended(record: CallRecord, run_ms: float | None, actor: str | None) -> Event:
    """A tool's output is not logged. The reason why a call failed or needs review is."""
    assert record.result is not None and record.ended_at is not None
    details: JsonObject = {
        "status": record.status.value,
        "is_error": record.result.is_error,
        "exit_code": record.result.exit_code,
        "blocked_hosts": list(record.result.blocked_hosts),
        "run_ms": run_ms,
        "duration_ms": round((record.ended_at - record.created_at).total_seconds() * 1000, 3),
    }
    if record.status in (CallStatus.FAILED, CallStatus.NEEDS_REVIEW):
        details["reason"] = record.result.content
    columns = _columns(record, *_REQUEST, "result")
    if record.attempt == 1:
        columns["resolution"] = None
    return _event("call.ended", record, details, actor, columns)


def resolved(record: CallRecord, resolution: Resolution) -> Event:
    details = {"outcome": resolution.outcome, "note": resolution.note}
    cleared = ["authorization"] if resolution.outcome == "retry" else []
    columns = _columns(record, *_REQUEST, "result", "resolution", *cleared)
    return _event("call.resolved", record, details, resolution.resolved_by, columns)


def _columns(record: CallRecord, *names: str) -> dict[str, Any]:
    return {column_of(name): getattr(record, name) for name in (*PROGRESS_COLUMNS, "large", *names)}


def _event(
    name: str,
    record: CallRecord,
    details: JsonObject,
    decided_by: str | None = None,
    columns: dict[str, Any] | None = None,
) -> Event:
    return Event(
        name,
        record.tenant,
        record.principal,
        record.session_id,
        record.id,
        decided_by,
        {"tool": record.tool, **details},
        columns=columns,
    )
