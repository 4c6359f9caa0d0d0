"""A call as its sender sees it."""

from datetime import datetime
from enum import StrEnum
from typing import Literal

from pydantic import Field

from gateway.core.decisions import Decision
from gateway.core.effects import Effects
from gateway.core.tools.call import ToolResult
from gateway.core.values import Frozen, JsonObject


class CallStatus(StrEnum):
    QUEUED = "queued"
    PENDING_APPROVAL = "pending_approval"
    RUNNING = "running"
    COMPLETED = "completed"
    DENIED = "denied"
    EXPIRED = "expired"
    CANCELLED = "cancelled"
    FAILED = "failed"
    TIMED_OUT = "timed_out"
    INTERRUPTED = "interrupted"
    NEEDS_REVIEW = "needs_review"


OPEN = frozenset({CallStatus.QUEUED, CallStatus.PENDING_APPROVAL, CallStatus.RUNNING})
# Certain that nothing ran, so the same key may try again.
NEVER_RAN = frozenset({CallStatus.EXPIRED, CallStatus.CANCELLED, CallStatus.FAILED})
# The call may or may not have taken effect. Only a person can resolve it.
UNCERTAIN = frozenset({CallStatus.TIMED_OUT, CallStatus.INTERRUPTED, CallStatus.NEEDS_REVIEW})

ResolutionOutcome = Literal["succeeded", "failed", "retry"]


class Resolution(Frozen):
    outcome: ResolutionOutcome
    note: str | None = None
    resolved_by: str
    resolved_at: datetime


class Call(Frozen):
    id: str
    session_id: str
    tenant: str
    principal: str
    tool: str
    input: JsonObject
    rewritten_input: JsonObject | None = Field(None, description="What a hook put in its place.")
    key: str | None = Field(None, description="The Idempotency-Key that it was sent with.")
    status: CallStatus
    replayed: bool = Field(False, description="This answer comes from an earlier request's call.")
    approval_id: str | None = None
    held_by: tuple[str, ...] = Field(
        (), description="The approvals that its connections wait for. `approval_id` is the first."
    )
    waiting_for: str | None = Field(
        None,
        exclude_if=lambda value: value is None,
        description="Whose answers its approval still needs, if the ask says who must approve.",
    )
    decision: Decision | None = None
    result: ToolResult | None = Field(None, description="Present once the call has ended.")
    effects: Effects | None = Field(None, description="What it changed; null if nothing.")
    resolution: Resolution | None = None
    created_at: datetime
    ended_at: datetime | None = None
    cut: dict[str, int] = Field(
        {},
        exclude_if=lambda value: not value,
        description="Only in a list: the fields that are cut short, each with its whole size in "
        "bytes. `GET /v1/calls/{id}` has the whole.",
    )

    @property
    def ended(self) -> bool:
        return self.status not in OPEN

    @property
    def pending_approvals(self) -> tuple[str, ...]:
        """The approvals that a person must answer before the call can go on."""
        if self.status is CallStatus.PENDING_APPROVAL and self.approval_id:
            return (self.approval_id,)
        return self.held_by
