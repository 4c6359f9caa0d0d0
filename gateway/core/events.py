"""An event for the audit log."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Protocol

from gateway.core.values import JsonObject, now

CALLS_FORGOTTEN = "calls.forgotten"
CHANGES_JUDGED = "changes.judged"
CHANGES_APPLIED = "changes.applied"
CHANGES_STAGED = "changes.staged"
CHANGES_DISCARDED = "changes.discarded"
DISK_STOPPED = "session.disk_stopped"
POLICY_REVISION = "policy.revision"
# Columns of a call's row. Stored events hold digests of exactly these, so neither list may change.
REQUEST_COLUMNS = ("tenant", "principal", "session_id", "tool", "key", "fingerprint", "created_at")
PROGRESS_COLUMNS = ("status", "attempt", "runner_id", "approval_id", "ended_at")


class Listing(list[JsonObject]):
    """A field of `details` that is redacted but never cut, so whoever makes it keeps it short.

    Its items are flat, and hold text or None. `before` and `after` are digests.
    """


@dataclass(frozen=True, slots=True)
class Event:
    """`details` holds plain JSON as it happened; the audit package redacts and bounds it."""

    name: str
    tenant: str
    principal: str | None = None
    session_id: str | None = None
    call_id: str | None = None
    decided_by: str | None = None
    details: JsonObject = field(default_factory=dict)
    at: datetime = field(default_factory=now)
    # For a call's change of status: the columns of its row whose digests the event signs.
    columns: Mapping[str, Any] | None = field(default=None, repr=False)


class Recorder(Protocol):
    async def record(self, *events: Event) -> None:
        """Commits events that belong to no other write. Raises Unavailable."""
