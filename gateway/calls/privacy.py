"""How much of a call each principal may read."""

from gateway.audit.redaction import Redactor
from gateway.core.calls import UNCERTAIN, Call, CallStatus
from gateway.core.identity import Principal, Role

_TO_DECIDE = UNCERTAIN | {CallStatus.PENDING_APPROVAL}
# The rest are the gateway's own ids, names and times.
_AGENTS_TEXT = ("input", "rewritten_input", "key", "decision", "result", "resolution")


def oversees(principal: Principal) -> bool:
    """Reads other principals' calls, and is no admin."""
    return principal.role in (Role.APPROVER, Role.AUDITOR)


def as_shown_to(principal: Principal, call: Call, redactor: Redactor) -> Call:
    """An approver gets whole what they must decide. It takes as long as the call is large."""
    if not oversees(principal) or (principal.role is Role.APPROVER and call.status in _TO_DECIDE):
        return call
    fields = call.model_dump(mode="json", exclude={"result": {"image"}})
    return Call.model_validate(
        fields | {name: redactor.whole(fields[name]) for name in _AGENTS_TEXT}
    )
