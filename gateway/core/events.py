"""What happened, for the record."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Protocol

from gateway.core.values import JsonObject, now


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


class Recorder(Protocol):
    async def record(self, *events: Event) -> None:
        """Commits events that belong to no other write. Raises Unavailable."""
