"""Works out from one call's audit events what its row in the ledger must contain. No I/O."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise

from gateway.audit.checkpoints import PruneHorizon
from gateway.audit.digests import FIXED_PARTS, PARTS
from gateway.core.calls import NEVER_RAN, OPEN, UNCERTAIN, CallStatus
from gateway.core.values import JsonObject
from gateway.store.tables import microseconds

RECEIVED, DECIDED, HELD, ENDED, RESOLVED = STEPS = (
    "call.received",
    "call.decided",
    "call.held",
    "call.ended",
    "call.resolved",
)
_OPEN_IN_ORDER = (CallStatus.QUEUED, CallStatus.PENDING_APPROVAL, CallStatus.RUNNING)


def parse_time(text: str) -> int:
    return microseconds(datetime.fromisoformat(text))


@dataclass(frozen=True, slots=True)
class LoggedStep:
    """One audit event that records a change to a call's row."""

    event: str
    writer: int
    seq: int
    at: int
    # Both are empty in an event from a release that did not yet write digests.
    progress: JsonObject
    digests: Mapping[str, str | None]
    # It starts or holds a trial, which takes no effect until it is allowed.
    trial: bool = False

    @classmethod
    def from_line(cls, fields: JsonObject) -> "LoggedStep":
        details = fields["details"]
        progress = details.get("ledger", {})
        if progress.get("ended_at"):
            progress["ended_at"] = parse_time(progress["ended_at"])
        place = fields["writer"], fields["seq"], parse_time(fields["timestamp"])
        trial = bool(details.get("trial")) and progress.get("status") in OPEN
        return cls(fields["event"], *place, progress, details.get("digests", {}), trial)

    @property
    def status(self) -> str:
        return str(self.progress["status"])

    def order(self) -> tuple[int, ...]:
        """Sorts by the call's progress before time, since two writers' clocks may disagree."""
        phase = _OPEN_IN_ORDER.index(self.status) if self.status in OPEN else len(_OPEN_IN_ORDER)
        if self.event == HELD:
            phase = _OPEN_IN_ORDER.index(CallStatus.RUNNING)
        elif self.trial:  # An approval and a full run may follow it.
            phase = _OPEN_IN_ORDER.index(CallStatus.QUEUED)
        return self.progress["attempt"], phase, STEPS.index(self.event), self.at, self.seq

    def can_follow(self, earlier: "LoggedStep") -> bool:
        attempts = self.progress["attempt"] - earlier.progress["attempt"]
        if self.event == RESOLVED:
            return earlier.status in UNCERTAIN and attempts == (self.status in OPEN)
        if self.event == HELD:
            return attempts == 0 and (earlier.event == HELD or earlier.status == CallStatus.RUNNING)
        if earlier.event == HELD and earlier.trial:
            return attempts == 0 and self.status not in OPEN
        if earlier.event == HELD:
            # It has run, so it cannot end in a way that says otherwise.
            as_it_ran = self.status not in NEVER_RAN | {CallStatus.DENIED}
            return attempts == 0 and self.event == ENDED and as_it_ran
        if earlier.status in OPEN:
            return attempts == 0 and not self.status == earlier.status == CallStatus.RUNNING
        return attempts == 0 and (earlier.event, self.event) == (DECIDED, ENDED)


class CallHistory:
    def __init__(self, steps: Iterable[LoggedStep], horizon: PruneHorizon) -> None:
        self.steps = list(steps)
        self._signed = sorted((step for step in self.steps if step.digests), key=LoggedStep.order)
        unsigned_at = max((step.at for step in self.steps if not step.digests), default=0)
        # The latest run of steps that is known to have no gaps. Before it, a step may be missing:
        # another writer may have pruned it, or an older release may have logged it with no digests.
        self._recent: list[LoggedStep] = []
        for step in self._signed:
            self._recent.append(step)
            if step.at <= max(unsigned_at, horizon.of_others(step.writer)):
                self._recent.clear()
        self.last = self._recent[-1] if self._recent else None

    def claims(self) -> set[tuple[str, str | None]]:
        """Pairs of a part of the row and a digest that the part must match.

        A gateway that reads a tampered row goes on to sign digests of the tampered values. So a
        part that should never have changed must match every digest of it, not just the last.
        """
        latest = {name: digest for step in self._recent for name, digest in step.digests.items()}
        return {
            *((name, digest) for name, digest in latest.items() if name in PARTS),
            *self._of_fixed_parts(),
            *self._of_what_was_approved(),
        }

    def impossible_step(self) -> LoggedStep | None:
        """The first illegal transition: a sign that a status was edited and then acted on."""
        pairs = pairwise(self._recent)
        return next((step for earlier, step in pairs if not step.can_follow(earlier)), None)

    def _of_fixed_parts(self) -> Iterator[tuple[str, str | None]]:
        for step in self._signed:
            yield from ((name, step.digests[name]) for name in FIXED_PARTS if name in step.digests)

    def _of_what_was_approved(self) -> Iterator[tuple[str, str | None]]:
        """The input that ran must be the input that the approver was asked about."""
        for asked, step in pairwise(self._recent):
            ran = (asked.status, step.status) == (CallStatus.PENDING_APPROVAL, CallStatus.RUNNING)
            if ran and step.progress["attempt"] == self._recent[-1].progress["attempt"]:
                yield "judged_input", asked.digests["judged_input"]
