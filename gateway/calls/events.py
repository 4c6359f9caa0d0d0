"""The event for each step of a call's life.

An event vouches for a judgement, result or resolution only in the step that writes it. In a later
step, the entry may have been read back into a model that has gained fields since.
"""

from typing import Any

from gateway.calls.record import Entry
from gateway.core.calls import CallStatus, Resolution
from gateway.core.decisions import Judgement
from gateway.core.events import PROGRESS_COLUMNS, REQUEST_COLUMNS, Event
from gateway.core.values import JsonObject

# The end of a call vouches for these again, as it may outlast `call.received` in the record.
_REQUEST = (*REQUEST_COLUMNS, "input")


def received(entry: Entry) -> Event:
    columns = _columns(entry, *_REQUEST, "judgement", "result", "resolution")
    return _event("call.received", entry, {"input": entry.input, "key": entry.key}, None, columns)


def replayed(entry: Entry, principal: str, session_id: str) -> Event:
    details = {"tool": entry.tool, "key": entry.key, "status": entry.status.value}
    return Event("call.replayed", entry.tenant, principal, session_id, entry.id, details=details)


def decided(entry: Entry, judgement: Judgement, decided_by: str | None = None) -> Event:
    decision = judgement.decision
    details: JsonObject = {
        "verdict": decision.verdict,
        "stage": decision.stage.value,
        "reason": decision.reason,
        "policy_revision": decision.policy_revision,
        "stages": {step.stage.value: step.verdict for step in decision.trace},
        "stage_ms": {
            stage.value: round((end - start) / 1e6, 3)
            for stage, (start, end) in judgement.timings.items()
        },
    }
    if decision.grant_ids:
        details["grant_ids"] = list(decision.grant_ids)
    if judgement.call.input != entry.input:
        details["rewritten_input"] = judgement.call.input
    return _event("call.decided", entry, details, decided_by, _columns(entry, "judgement"))


def started(entry: Entry) -> Event:
    return _event("call.started", entry, {"attempt": entry.attempt, "runner_id": entry.runner_id})


def ended(entry: Entry, run_ms: float | None, actor: str | None) -> Event:
    """A tool's output stays out of the record; why a call never ran or is uncertain goes in."""
    assert entry.result is not None and entry.ended_at is not None
    details: JsonObject = {
        "status": entry.status.value,
        "is_error": entry.result.is_error,
        "exit_code": entry.result.exit_code,
        "blocked_hosts": list(entry.result.blocked_hosts),
        "run_ms": run_ms,
        "duration_ms": round((entry.ended_at - entry.created_at).total_seconds() * 1000, 3),
    }
    if entry.status in (CallStatus.FAILED, CallStatus.NEEDS_REVIEW):
        details["reason"] = entry.result.content
    columns = _columns(entry, *_REQUEST, "result")
    if entry.attempt == 1:
        columns["resolution"] = None
    return _event("call.ended", entry, details, actor, columns)


def resolved(entry: Entry, resolution: Resolution) -> Event:
    details = {"outcome": resolution.outcome, "note": resolution.note}
    cleared = ["judgement"] if resolution.outcome == "retry" else []
    columns = _columns(entry, *_REQUEST, "result", "resolution", *cleared)
    return _event("call.resolved", entry, details, resolution.resolved_by, columns)


def _columns(entry: Entry, *names: str) -> dict[str, Any]:
    return {name: getattr(entry, name) for name in (*PROGRESS_COLUMNS, *names)}


def _event(
    name: str,
    entry: Entry,
    details: JsonObject,
    decided_by: str | None = None,
    columns: dict[str, Any] | None = None,
) -> Event:
    return Event(
        name,
        entry.tenant,
        entry.principal,
        entry.session_id,
        entry.id,
        decided_by,
        {"tool": entry.tool, **details},
        columns=columns,
    )
