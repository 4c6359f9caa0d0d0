"""Sessions, approvals, tokens and a session's context, as the HTTP API returns them."""

from datetime import datetime
from enum import StrEnum
from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from gateway.core.boundary import Boundary
from gateway.core.decisions import Part
from gateway.core.effects import ChangeSummary, CopyProgress
from gateway.core.grants import GrantScope
from gateway.core.history import Totals
from gateway.core.identity import Role
from gateway.core.pushes import REFS_DESCRIBED
from gateway.core.requirements import ANY_APPROVER, Requirement
from gateway.core.sessions import Mode
from gateway.core.trials import RunReport
from gateway.core.values import Frozen, JsonObject

# One line of text that is stored in a column of its own.
Label = Annotated[str, Field(min_length=1, max_length=255, pattern=r"^[^\x00-\x1f\x7f]+$")]
Note = Annotated[str, Field(max_length=10_000)]
_GIT_HEADERS = ("accept", "accept-encoding", "content-type", "git-protocol", "user-agent")


class SessionView(Frozen):
    model_config = ConfigDict(serialize_by_alias=True)

    id: str
    name: str | None = None
    mode: Mode
    workspace: str
    tenant: str
    principal: str
    agents: tuple[str, ...] = Field((), description="The agents who may work in it.")
    acts_for: tuple[str, ...] = Field((), description="The people whom its agents work for.")
    profile: str | None = None
    staged: bool = Field(False, description="Its changes wait until an approver applies them.")
    labels: tuple[str, ...] = Field((), description="What the policy has marked it with.")
    totals: Totals = Totals()
    cwd: str
    created_at: datetime
    ended_at: datetime | None = None
    boundary: Boundary | None = Field(None, description="Given by GET, while the session is open.")
    # BaseModel has a deprecated method called `copy`.
    copying: CopyProgress | None = Field(
        None, alias="copy", description="Given by GET, while files enter its sandbox in bulk."
    )
    preparing: str | None = Field(
        None, description="Given by GET, while a call waits for the image or for a tool."
    )


class ApprovalStatus(StrEnum):
    PENDING = "pending"
    APPROVED = "approved"
    DENIED = "denied"
    EXPIRED = "expired"
    CANCELLED = "cancelled"


class Answer(Frozen):
    model_config = ConfigDict(extra="forbid")

    verdict: Literal["allow", "deny"]
    scope: Literal["once"] | GrantScope = "once"
    wider: bool = Field(False, description="Grant the offered `wider_rules`, not the exact ones.")
    reason: Note | None = Field(None, description="The model is told why it was refused.")
    on_behalf_of: Label | None = Field(None, description="The person whose answer a relay passes.")
    groups: tuple[Label, ...] = Field(
        (),
        max_length=100,
        strict=False,
        exclude_if=lambda value: not value,
        description="That person's groups. Only a trusted relay is believed.",
    )


class Endorsement(Frozen):
    """One person's `allow`, for an ask that says who must approve."""

    person: str
    relay: str | None = Field(None, description="The trusted relay that passed it on.")
    groups: tuple[str, ...] = Field((), description="The required groups that they are in.")
    token_id: str | None = None
    at: datetime


class Fact(Frozen):
    label: str
    text: str


class Approval(Frozen):
    id: str
    call_id: str
    session_id: str
    tenant: str
    principal: str
    workspace: str
    cwd: str
    tool: str
    input: JsonObject = Field(description="What will run, after any rewrite by a hook.")
    target: str | None = Field(None, description="Where a file tool's path really leads.")
    diff: str | None = Field(
        None, description="A unified diff: for Write and Edit, and with `change_set_id`."
    )
    change_set_id: str | None = Field(
        None, description="Set if the call has run, and it is its changes that need approval."
    )
    summary: ChangeSummary | None = Field(None, description="With `change_set_id`: what changed.")
    diff_truncated: bool = Field(False, description="`diff` leaves some of those changes out.")
    trial: bool = Field(False, description="The changes are a trial's, and its output waits too.")
    run: RunReport | None = Field(None, description="For a command whose changes need approval.")
    confidential: bool = Field(
        False, description="The diff or the output may quote a file under an ask rule for Read."
    )
    facts: tuple[Fact, ...] = Field(
        (), description="The folder, variables and files that the answer is bound to. Show them."
    )
    reason: str
    parts: tuple[Part, ...]
    scopes: dict[str, tuple[str, ...]] = Field(
        description="Each available scope, and the allow rules that it would grant."
    )
    wider_rules: tuple[str, ...] = Field(description="What `wider: true` would grant instead.")
    requirement: Requirement = Field(ANY_APPROVER, description="Who must approve.")
    barred: tuple[str, ...] = Field((), description="The people whom the requirement bars.")
    approved_by: tuple[Endorsement, ...] = Field(
        (), description="Who has allowed it so far, if the ask says who must approve."
    )
    waiting_for: str | None = Field(None, description="What such an ask still needs, in words.")
    may_allow: bool = Field(True, description="False if the caller's `allow` would not count.")
    may_deny: bool = Field(True, description="False if the caller may not answer at all.")
    why_not: str | None = Field(None, description="Why `may_allow` is false.")
    status: ApprovalStatus
    answer: Answer | None = None
    decided_by: str | None = None
    created_at: datetime
    expires_at: datetime
    decided_at: datetime | None = None
    used_at: datetime | None = Field(None, description="For `Network`: when it let one through.")
    cut: dict[str, int] = Field(
        {},
        exclude_if=lambda value: not value,
        description="Only in a list: the whole size in bytes of `input`, or of the other "
        "`details`, if cut short. Show a person `GET /v1/approvals/{id}` instead.",
    )

    @property
    def push(self) -> JsonObject | None:
        """Set if it is about a git push that the proxy holds."""
        if "input" in self.cut and "method" not in self.input:
            return None  # The cut fell inside it, so any of its fields may be missing.
        # An upstream tool may have an input of that name.
        return self.input.get("push") if self.tool == "Network" else None

    @property
    def title(self) -> str:
        return "Git push" if self.push else self.tool

    @property
    def input_to_show(self) -> JsonObject:
        """Without what a push's `facts` say in plainer words, or the headers of every push."""
        if not (push := self.push):
            return self.input
        said = ("host", "port", "method", "path", "push", "headers")
        rest = {name: value for name, value in self.input.items() if name not in said}
        headers = self.input.get("headers", {})
        if unusual := {name: headers[name] for name in headers if name not in _GIT_HEADERS}:
            rest["headers"] = unusual
        return rest | {"refs": push["refs"]} if len(push["refs"]) > REFS_DESCRIBED else rest

    @property
    def approvers(self) -> str:
        """Who has allowed it so far, as in "alice and bob"."""
        return " and ".join(each.person for each in self.approved_by)


def approval_link(public_url: str, approval_id: str | None) -> str:
    """The approval's page in the console."""
    return f"{public_url}/console/approvals/{approval_id}"


class Token(Frozen):
    id: str
    name: str
    role: Role
    tenant: str
    groups: tuple[str, ...] = ()
    acts_for: str | None = None
    created_by: str
    created_at: datetime
    expires_at: datetime | None = None
    revoked_at: datetime | None = None


class Person(Frozen):
    """Someone who has come through the OpenID provider."""

    name: str
    issuer: str
    subject: str
    created_at: datetime
    revoked_at: datetime | None = Field(None, description="JWTs issued until then are refused.")


class NewToken(Token):
    token: str = Field(description="Shown this once. Only its hash is stored.")


class ContextPart(Frozen):
    name: str
    text: str
    characters: int


class SessionContext(Frozen):
    mode: str
    text: str = Field(description="All the parts, ready for a system prompt.")
    parts: list[ContextPart] = Field(description="A part with nothing to say is left out.")
