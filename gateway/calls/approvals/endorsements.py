"""Each person's `allow` of an ask that says who must approve, kept with its approval."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from sqlalchemy import select, update

from gateway.calls.approvals.people import is_trusted_relay
from gateway.calls.approvals.rows import approval_in, tally_in
from gateway.core.api_models import Answer, Approval, ApprovalStatus, Endorsement
from gateway.core.errors import Forbidden
from gateway.core.identity import Principal
from gateway.core.requirements import Requirement
from gateway.core.values import JsonObject, now
from gateway.store.database import AnyRow
from gateway.store.people import revoked_people
from gateway.store.tables import approvals, sessions, tokens
from gateway.store.transaction import Transaction


def barred_in(transaction: Transaction, session_id: str, requirement: Requirement) -> list[str]:
    """From the stored session, since another agent may have joined after a call's snapshot.

    If the bar applies and this is empty, nobody can answer.
    """
    if requirement.self_approval:
        return []
    known = select(sessions.c.acts_for).where(
        sessions.c.id == session_id, ~sessions.c.has_unnamed_agent
    )
    return list(transaction.connection.scalar(known) or ())


def endorsement_by(
    principal: Principal, answer: Answer, row: AnyRow, relays: Collection[str]
) -> Endorsement | None:
    """None if any one approver will do. Raises Forbidden for someone who may not answer."""
    if not (tally := tally_in(row)).requirement:
        return None
    trusted = is_trusted_relay(principal, relays)
    return tally.endorsement_by(principal, answer, trusted_relay=trusted)


def shown_to(principal: Principal, relays: Collection[str], row: AnyRow) -> Approval:
    approval = approval_in(row)
    try:
        endorsement = endorsement_by(principal, Answer(verdict="allow"), row, relays)
    except Forbidden as refusal:
        refused = {"may_allow": False, "may_deny": False, "why_not": refusal.detail}
        return approval.model_copy(update=refused)
    if why_not := endorsement and tally_in(row).why_not_needed(endorsement):
        return approval.model_copy(update={"may_allow": False, "why_not": why_not})
    return approval


def endorse(transaction: Transaction, approval_id: str, endorsement: Endorsement) -> AnyRow | None:
    """None if that changes nothing: it is a repeat, or the approval no longer waits."""
    execute, this = transaction.connection.execute, approvals.c.id == approval_id
    waits = approvals.c.status == ApprovalStatus.PENDING, approvals.c.expires_at > now()
    # The lock makes replicas take turns, so that neither overwrites the other's endorsement.
    row = execute(select(approvals).where(this, *waits).with_for_update()).first()
    if row is None:
        return None
    before = tally_in(row)
    tally = replace(before, given=_unrevoked(transaction, before.given))
    if not tally.has(endorsement.person):
        tally = replace(tally, given=[*tally.given, endorsement])
    if tally == before:
        return None
    adding = update(approvals).where(this).values(approved_by=tally.given)
    return execute(adding.returning(approvals)).one()


def progress_of(approval: Approval) -> JsonObject:
    """For an event or a webhook's message."""
    return {
        "requirement": approval.requirement.model_dump(mode="json"),
        "barred": list(approval.barred),
        "approved_by": [each.person for each in approval.approved_by],
        "waiting_for": approval.waiting_for,
    }


def _unrevoked(transaction: Transaction, given: Sequence[Endorsement]) -> list[Endorsement]:
    """A revoked token may have been stolen, unless it was only rotated."""
    connection, ids = transaction.connection, [each.token_id for each in given]
    query = select(tokens.c.id).where(
        tokens.c.id.in_(ids), tokens.c.revoked_at.is_not(None), ~tokens.c.keeps_sessions
    )
    revoked = revoked_people(connection, ids).union(connection.scalars(query))
    return [each for each in given if each.token_id not in revoked]
