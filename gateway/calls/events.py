"""The event for each step of a call's life."""

from gateway.calls.entry import Entry
from gateway.core.calls import CallStatus, Resolution
from gateway.core.decisions import Judgement
from gateway.core.events import Event
from gateway.core.values import JsonObject


def received(entry: Entry) -> Event:
    return _event("call.received", entry, {"input": entry.input, "key": entry.key})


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
    return _event("call.decided", entry, details, decided_by)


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
    return _event("call.ended", entry, details, actor)


def resolved(entry: Entry, resolution: Resolution) -> Event:
    details = {"outcome": resolution.outcome, "note": resolution.note}
    return _event("call.resolved", entry, details, resolution.resolved_by)


def _event(name: str, entry: Entry, details: JsonObject, decided_by: str | None = None) -> Event:
    return Event(
        name,
        entry.tenant,
        entry.principal,
        entry.session_id,
        entry.id,
        decided_by,
        {"tool": entry.tool, **details},
    )
