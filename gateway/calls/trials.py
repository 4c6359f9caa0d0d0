"""How a trial ends, and what it passes on to later calls. No I/O."""

from collections.abc import Sequence
from dataclasses import replace

from gateway.calls import results
from gateway.calls.transitions import CallEnd
from gateway.core.api_models import Approval, ApprovalStatus
from gateway.core.calls import CallStatus
from gateway.core.decisions import Authorization, Decision, Stage
from gateway.core.sandbox import Outcome
from gateway.core.sessions import ShellState
from gateway.core.trials import NEEDS_MORE, RunReport

RESTARTED = "its trial was cut short by a restart of the gateway"
SANDBOX_LOST = "its sandbox was lost during its trial"
INTERRUPTED = "its trial was interrupted"
EARLIER_CHANGES = "it was not tried, since earlier changes have yet to be applied"
_OVERREACH = {
    "process": "its trial left a process running",
    "socket": "its trial tried to reach or start a server in the sandbox, beside a background job",
}
# A pipeline hides the exit code.
_SIGNS_OF_CONFINEMENT = ("Permission denied", "Operation not permitted", "cross-device link")
_HOSTS_NAMED = 5
_TAIL_LINES = 20
_TAIL_CHARACTERS = 2000


def why_stopped(outcome: Outcome, hosts: Sequence[str]) -> str | None:
    """Why the trial does not show what the command does. It was kept from `hosts`."""
    if hosts:
        return f"its trial tried to reach {', '.join(hosts[:_HOSTS_NAMED])}"
    if outcome.overreach:
        return _OVERREACH[outcome.overreach]
    return INTERRUPTED if outcome.end == "interrupted" else None


def carried(before: ShellState, after: ShellState | None, ran: Authorization) -> ShellState | None:
    """The state to keep after a call, with the variables that no person has seen marked as such."""
    env = (after or before).env
    unapproved = env.keys() & before.unapproved
    if ran.trial:
        unapproved |= {name for name, _ in env.items() - before.env.items()}
    elif ran.binding is not None and ran.call.tool == "Bash":  # Its approval showed them.
        unapproved = set()
    state = (after or before).model_copy(update={"unapproved": tuple(sorted(unapproved))})
    return state if after or state != before else None


def not_taken(cause: str) -> str:
    return f"the changes of its trial could not be taken ({cause.rstrip('.')})"


def report_of(end: CallEnd, *, on_trial: bool) -> RunReport:
    result, shell = end.result, (on_trial and end.shell) or ShellState()
    printed = "\n".join(text.rstrip("\n") for text in (result.stdout, result.stderr) if text)
    tail = "\n".join(printed.split("\n")[-_TAIL_LINES:])[-_TAIL_CHARACTERS:]
    return RunReport(
        exit_code=result.exit_code,
        timed_out=end.status is CallStatus.TIMED_OUT,
        output=tail,
        output_cut=tail != printed,
        variables={name: shell.env[name] for name in shell.unapproved},
    )


def with_advice(end: CallEnd) -> CallEnd:
    result = end.result
    failed = result.exit_code or any(sign in result.content for sign in _SIGNS_OF_CONFINEMENT)
    return replace(end, result=result.with_notes(NEEDS_MORE)) if failed else end


def allowed(
    end: CallEnd, tried: Authorization, *, changed: bool, grant_ids: tuple[str, ...] = ()
) -> CallEnd:
    """For a trial that nobody had to be asked about."""
    decision = tried.decision
    if not changed:
        decision = decision.settled(Stage.MODE, "allow", "its trial changed no file")
    elif grant_ids:
        reason = f"its trial changed only what the standing approval {grant_ids[0]} covers"
        decision = decision.confirmed("allow", reason)
        decision = decision.model_copy(update={"grant_ids": grant_ids})
    else:
        reason = "its trial only changed files, which this session may do"
        decision = decision.settled(Stage.MODE, "allow", reason)
    return replace(end, authorization=_deciding(tried, decision))


def refused(end: CallEnd, tried: Authorization, why: str, *, by_policy: bool) -> CallEnd:
    """Its changes could not land. Unless the policy denied them, it may be sent again."""
    stage = Stage.SETTINGS if by_policy else Stage.CONFIRMATION
    denial = _deciding(tried, tried.decision.settled(stage, "deny", why))
    return _denied(end, denial.model_copy(update={"outdated": not by_policy}))


def answered(end: CallEnd, tried: Authorization, approval: Approval) -> CallEnd:
    """For an approval that was not given, or that was given and whose changes have landed."""
    if approval.answer is None:
        expired = approval.status is ApprovalStatus.EXPIRED
        return unanswered(end, CallStatus.EXPIRED if expired else CallStatus.CANCELLED)
    decision = tried.decision.confirmed(approval.answer.verdict, results.answer_reason(approval))
    decided = _deciding(tried, decision).model_copy(update={"decided_by": approval.decided_by})
    if decision.verdict == "deny":
        return _denied(end, decided)
    # The approver was shown its variables.
    shell = end.shell and end.shell.model_copy(update={"unapproved": ()})
    return replace(end, authorization=decided, shell=shell)


def unanswered(end: CallEnd, status: CallStatus) -> CallEnd:
    result = results.trial_dropped(expired=status is CallStatus.EXPIRED)
    return CallEnd(status, result, run_ms=end.run_ms, actor=end.actor)


def is_allowed(end: CallEnd) -> bool:
    return end.authorization is not None and end.authorization.decision.verdict == "allow"


def _denied(end: CallEnd, denial: Authorization) -> CallEnd:
    return CallEnd(CallStatus.DENIED, results.denied(denial), denial, run_ms=end.run_ms)


def _deciding(tried: Authorization, decision: Decision) -> Authorization:
    """The parts that asked follow the call's verdict."""
    parts = (
        part.model_copy(update={"verdict": decision.verdict, "reason": decision.reason})
        if part.verdict == "ask"
        else part
        for part in decision.parts
    )
    decision = decision.model_copy(update={"parts": tuple(parts)})
    return tried.model_copy(update={"decision": decision, "timings": {}})
