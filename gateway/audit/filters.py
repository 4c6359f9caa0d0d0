"""Filters for querying the audit log. No I/O."""

import re
from dataclasses import asdict, dataclass
from datetime import UTC, datetime, timedelta

from gateway.audit.chain import timestamp
from gateway.core.errors import InvalidInput
from gateway.core.values import JsonObject, now

# Fields of an event's signed line that are repeated as columns of its row.
COLUMNS = ("event", "tenant", "principal", "session_id", "call_id", "decided_by")

_AGE = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,6})?) ?([smhdw])", re.IGNORECASE)
_UNIT_S = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


@dataclass(frozen=True, slots=True)
class EventFilter:
    """`since` is inclusive and `until` is not. An `event` that ends in `*` is a prefix."""

    event: str | None = None
    tenant: str | None = None
    principal: str | None = None
    session_id: str | None = None
    call_id: str | None = None
    decided_by: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    # A glob. It asks for the history of the paths that match.
    path: str | None = None

    def __post_init__(self) -> None:
        for name in (*COLUMNS, "path"):
            if not (getattr(self, name) or "").isprintable():
                raise InvalidInput(name, "holds a character that cannot be printed")

    def given(self) -> JsonObject:
        return {
            name: timestamp(value) if isinstance(value, datetime) else value
            for name, value in asdict(self).items()
            if value is not None
        }


def parse_moment(field: str, text: str | None, *, ahead: bool = False) -> datetime | None:
    """An age such as `7d`, or an ISO 8601 date or time, which is UTC unless it says otherwise.

    With `ahead`, `7d` is in the future.
    """
    if text is None:
        return None
    try:
        if age := _AGE.fullmatch(text.strip()):
            span = timedelta(seconds=float(age[1]) * _UNIT_S[age[2].lower()])
            return now() + span if ahead else now() - span
        # A `+` that was not escaped in a URL arrives as a space.
        moment = datetime.fromisoformat(re.sub(r"^([^T]*T\S++) (?=\d)", r"\1+", text.strip()))
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        hint = "expected an age such as 90m, 12h or 7d, or a time such as 2026-03-01T09:00:00Z"
        raise InvalidInput(field, hint) from None
