"""The Python SDK. It imports `core` and nothing else of the gateway."""

from gateway.client.asynchronous import AsyncCallgate, AsyncSession
from gateway.client.blocking import Callgate, Session
from gateway.core.api_models import Approval, SessionView
from gateway.core.calls import Call, CallStatus
from gateway.core.decisions import Decision
from gateway.core.effects import Diff, Effects, Undone
from gateway.core.errors import (
    CallgateError,
    Conflict,
    Forbidden,
    InvalidInput,
    NotFound,
    OutcomeUnknown,
    OverCapacity,
    TooLarge,
    Unauthenticated,
    Unavailable,
)
from gateway.core.sessions import Mode
from gateway.core.staging import Reviewed, StagedDiff
from gateway.core.tools.call import ToolResult

__all__ = [
    "Approval",
    "AsyncCallgate",
    "AsyncSession",
    "Call",
    "CallStatus",
    "Callgate",
    "CallgateError",
    "Conflict",
    "Decision",
    "Diff",
    "Effects",
    "Forbidden",
    "InvalidInput",
    "Mode",
    "NotFound",
    "OutcomeUnknown",
    "OverCapacity",
    "Reviewed",
    "Session",
    "SessionView",
    "StagedDiff",
    "TooLarge",
    "ToolResult",
    "Unauthenticated",
    "Unavailable",
    "Undone",
]
