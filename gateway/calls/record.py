"""A call's row in the ledger."""

from dataclasses import dataclass
from datetime import datetime

from pydantic_core import to_json
from sqlalchemy import Connection

from gateway.core.calls import NEVER_RAN, OPEN, Call, CallStatus, Resolution
from gateway.core.decisions import Authorization, Decision
from gateway.core.effects import Effects
from gateway.core.sessions import ShellState
from gateway.core.tools.builtin import TOOLS
from gateway.core.tools.call import ToolCall, ToolResult
from gateway.core.tools.spec import Action
from gateway.core.values import Frozen, JsonObject
from gateway.store.database import AnyRow
from gateway.store.engine import Serialized
from gateway.store.large_values import Large, whole_columns, with_judged_input
from gateway.store.tables import calls

# The columns that `authorization_in` needs.
AUTHORIZATION = (calls.c.id, calls.c.input, calls.c.judgement, calls.c.large)


def column_of(field: str) -> str:
    """Audit digests are signed under the column's name, so a released column keeps its name."""
    return "judgement" if field == "authorization" else field


def authorization_in(connection: Connection, row: AnyRow) -> Authorization:
    judgement = whole_columns(connection, row._asdict(), row.id)["judgement"]
    return Authorization.model_validate(judgement)


def cut_view(row: AnyRow) -> Call:
    """The call from its row alone, in which large documents are cut."""
    call = CallRecord.of_columns(with_judged_input(row._asdict())).view()
    if not (large := row.large):
        return call
    names = {"judgement": "decision", "judgement.input": "rewritten_input"}
    cut = {names.get(part, part): each["bytes"] for part, each in large.items()}
    shown: JsonObject = {"cut": cut}
    if large.get("judgement.input") == large.get("input"):
        cut.pop("rewritten_input", None)
    elif "rewritten_input" in cut:
        # The two may differ only after the cut.
        shown["rewritten_input"] = row.judgement["call"]["input"]
    if call.result is None:
        cut.pop("result", None)
    elif "result" in cut:
        shown["result"] = call.result.model_copy(update={"image": None})
    return call.model_copy(update=shown)


def may_write(allowed: Authorization) -> bool:
    """Whether the call can change files in its sandbox."""
    spec = TOOLS.get(allowed.call.tool)
    if spec is None or spec.runs_in != "sandbox":
        return False
    return spec.action is not Action.READ and not allowed.confine_to_reading


class Ran(Frozen):
    """How a call's run ended, kept while its changes wait for a person."""

    status: CallStatus
    run_ms: float | None
    actor: str | None
    # Its PostToolUse hooks have yet to run.
    hooks_due: bool
    # For a trial: the shell state that waits with it and, if it has been allowed, that decision.
    shell: ShellState | None = None
    decision: Decision | None = None


_MODELS: dict[str, type[Frozen]] = {
    "authorization": Authorization,
    "result": ToolResult,
    "resolution": Resolution,
    "effects": Effects,
    "ran": Ran,
}


@dataclass(frozen=True, slots=True)
class CallRecord:
    """Each field is stored in the column that `column_of` names."""

    id: str
    tenant: str
    principal: str
    session_id: str
    tool: str
    input: JsonObject
    key: str | None
    fingerprint: str | None
    status: CallStatus
    created_at: datetime
    # Goes up only when a person says to run it again.
    attempt: int = 1
    # None while running means that the gateway itself runs it.
    runner_id: str | None = None
    approval_id: str | None = None
    authorization: Authorization | None = None
    result: ToolResult | None = None
    resolution: Resolution | None = None
    ended_at: datetime | None = None
    effects: Effects | None = None
    ran: Ran | None = None
    large: Large | None = None

    @classmethod
    def from_row(cls, connection: Connection, row: AnyRow) -> "CallRecord":
        return cls.of_columns(whole_columns(connection, row._asdict(), row.id))

    @classmethod
    def of_columns(cls, columns: JsonObject) -> "CallRecord":
        fields = {name: columns[column_of(name)] for name in cls.__dataclass_fields__}
        for name, model in _MODELS.items():
            fields[name] = fields[name] and model.model_validate(fields[name])
        fields["status"] = CallStatus(fields["status"])
        return cls(**fields)

    def stored_form(self, authorization: Authorization) -> Serialized:
        """It leaves out an input that is the very one in this record."""
        sent, judged = self.input, authorization.call.input
        # Not `==`, for which 1, 1.0 and true are the same.
        same = sent.keys() == judged.keys() and all(
            value == judged[name]
            if isinstance(value, str)
            # A model stores a number such as 1e999 as null, and that is what the log attests.
            else value is judged[name] and b"Infinity" not in to_json(value)
            for name, value in sent.items()
        )
        return Serialized(to_json(authorization, exclude={"call": {"input"}} if same else None))

    @property
    def attempt_id(self) -> str:
        """A trial has its own, since a full run may follow it."""
        return f"{self.id}.{self.attempt}{'t' if self.is_trial else ''}"

    @property
    def run_id(self) -> str:
        """Its name in the session's history, where a second attempt is another call."""
        return f"{self.id}.{self.attempt}"

    @property
    def has_started(self) -> bool:
        """For an open call."""
        return self.status is CallStatus.RUNNING or self.ran is not None

    @property
    def judged(self) -> Authorization:
        """For a call that is known to have been authorized."""
        assert self.authorization is not None
        return self.authorization

    @property
    def is_trial(self) -> bool:
        return self.authorization is not None and self.authorization.trial is not None

    @property
    def may_be_sent_again(self) -> bool:
        """Whether its key may be used again: nothing ran, and no rule or person refused it."""
        outdated = self.authorization is not None and self.authorization.outdated
        return self.status in NEVER_RAN or (self.status is CallStatus.DENIED and outdated)

    @property
    def as_sent(self) -> ToolCall:
        return ToolCall(tool=self.tool, input=self.input)

    def view(self, *, replayed: bool = False) -> Call:
        judged_input = self.authorization.call.input if self.authorization else self.input
        return Call(
            id=self.id,
            session_id=self.session_id,
            tenant=self.tenant,
            principal=self.principal,
            tool=self.tool,
            input=self.input,
            rewritten_input=None if judged_input == self.input else judged_input,
            key=self.key,
            status=self.status,
            replayed=replayed,
            approval_id=self.approval_id,
            decision=self.authorization.decision if self.authorization else None,
            result=None if self.status in OPEN else self.result,
            effects=self.effects,
            resolution=self.resolution,
            created_at=self.created_at,
            ended_at=self.ended_at,
        )
