"""The report's approvals: by people, by their standing approvals, and by hooks in their place."""

from datetime import datetime, timedelta
from typing import Any

from gateway.audit.chain import RecordedEvent
from gateway.audit.report.model import ApprovalEntry, ApproverEntry, Listed, Outcome
from gateway.audit.report.reader import EventReader
from gateway.audit.report.subjects import connection_subject
from gateway.audit.report.tally import Tally
from gateway.core.bounded import MB, BoundedCache
from gateway.core.text import counted, shorten
from gateway.core.values import made_at
from gateway.store.tables import events

REQUESTED, ENDORSED = "approval.requested", "approval.endorsed"
ENDINGS: dict[str, Outcome] = {
    "approval.decided": "approved",
    "approval.expired": "expired",
    "approval.cancelled": "cancelled",
}
REASON = 500
_GRANTS_BYTES = 8 * MB
_MOMENT = timedelta(minutes=10)


class Approvals:
    def __init__(self, reader: EventReader, limit: int) -> None:
        self._reader = reader
        self._approvals = Tally(ApprovalEntry, limit)
        self._approvers = Tally(ApproverEntry, limit)
        # By approval that has not ended: its events so far.
        self._open: dict[str, list[RecordedEvent]] = {}
        self._grants = BoundedCache[str, RecordedEvent | None](_GRANTS_BYTES)

    def under_way(self, event: RecordedEvent) -> None:
        self._open.setdefault(event.details["approval_id"], []).append(event)

    def ended(self, event: RecordedEvent) -> None:
        story = [*self._open.pop(event.details["approval_id"], ()), event]
        self._add(story if story[0].event == REQUESTED else self._story(event) or story)

    def call_allowed(self, event: RecordedEvent) -> None:
        details = event.details
        for grant_id in details.get("grant_ids", ()):
            grant = self._grant(event, grant_id)
            rules = ", ".join(map(str, grant.details["rules"])) if grant else details["tool"]
            fields = {"subject": shorten(rules, REASON), "reason": "", "id": grant_id}
            if grant:
                fields |= {"approvers": [_signer(grant)], "scope": grant.details["scope"]}
            self._count(grant_id, event, "standing_approval", "approved", **fields)
        if details["stage"] == "hooks" or details.get("by_hook"):
            subject, reason = self._reader.call_of(event), shorten(details["reason"], REASON)
            self._count(
                (subject, reason), event, "hook", "approved", subject=subject, reason=reason
            )

    def grant_created(self, event: RecordedEvent) -> None:
        self._grants.keep(event.details["grant_id"], event)

    def staged_work_applied(self, event: RecordedEvent) -> None:
        set_id, count = event.details["change_set"], event.details["count"]
        fields = {"subject": f"staged changes to {counted(count, 'file')}", "reason": ""}
        self._count(
            set_id, event, "person", "approved", id=set_id, approvers=[_signer(event)], **fields
        )
        self._credit(event, approved=True)

    def finish(self) -> tuple[Listed[ApprovalEntry], Listed[ApproverEntry]]:
        for seen in self._open.values():
            # The answer that settled it may be another approver's, which a filter left out.
            self._add(self._story(seen[0]) or seen)
        return self._approvals.listed(), self._approvers.listed(lambda each: -each.count)

    def _story(self, event: RecordedEvent) -> list[RecordedEvent]:
        named = f'"approval_id":"{event.details["approval_id"]}"'
        return list(self._reader.related(event, (REQUESTED, ENDORSED, *ENDINGS), named))

    def _add(self, story: list[RecordedEvent]) -> None:
        first, last = story[0], story[-1]
        refused = last.details.get("verdict") == "deny"
        outcome = "refused" if refused else ENDINGS.get(last.event, "pending")
        allows = [each for each in story if each.event == ENDORSED]
        # An endorsement stops counting if its token is revoked, and the last event says whose did.
        if (counted_in := last.details.get("approved_by")) is not None:
            allows = [each for each in allows if each.details["person"] in counted_in]
        allows += [last] if outcome == "approved" else []
        for each in allows:
            self._credit(each, approved=True)
        if refused:
            self._credit(last, approved=False)
        held = "host" in first.details
        answer = last.details if "verdict" in last.details else {}
        self._count(
            first.details["approval_id"],
            last,
            "person",
            outcome,
            id=first.details["approval_id"],
            subject=connection_subject(first.details) if held else self._reader.call_of(first),
            reason=shorten(first.details["reason"], REASON) if first.event == REQUESTED else "",
            approvers=list(map(_signer, allows)),
            refused_by=_signer(last) if refused else None,
            note=answer.get("reason") and shorten(answer["reason"], REASON),
            scope=answer.get("scope"),
        )

    def _count(
        self, key: object, event: RecordedEvent, given_by: str, outcome: Outcome, **fields: Any
    ) -> None:
        self._approvals.sums[outcome if given_by == "person" else given_by] += 1
        self._approvals.add((given_by, key), event, given_by=given_by, outcome=outcome, **fields)

    def _credit(self, answer: RecordedEvent, *, approved: bool) -> None:
        name = _signer(answer)
        if entry := self._approvers.add((answer.tenant, name), answer, name=name):
            entry.approved += approved
            entry.refused += not approved

    def _grant(self, used: RecordedEvent, grant_id: str) -> RecordedEvent | None:
        if grant_id not in self._grants:
            # An id holds the time at which it was made, which spares reading the whole log.
            near = events.c.at.between(*_around(grant_id))
            found = self._reader.search(used.tenant, ["grant.created"], grant_id, near)
            self._grants.keep(grant_id, next(iter(list(found)), None))
        return self._grants.get(grant_id)


def _around(grant_id: str) -> tuple[datetime, datetime]:
    made = made_at(grant_id)
    return made - _MOMENT, made + _MOMENT


def _signer(answer: RecordedEvent) -> str:
    person = answer.details.get("on_behalf_of")
    return f"{answer.decided_by} for {person}" if person else str(answer.decided_by)
