"""Standing approvals: allow rules that a person gave while answering an approval."""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal, Protocol

from pydantic import Field

from gateway.core.changes import shown
from gateway.core.sessions import Session
from gateway.core.values import Frozen

GrantScope = Literal["session", "workspace"]


class GrantRule(Frozen):
    """Kept as fields and never parsed back from text, so any command can be granted exactly."""

    tool: str
    specifier: str | None = None
    exact: bool = Field(True, description="The specifier is literal text: `*` is no wildcard.")
    definition: str | None = Field(
        None,
        description="For an upstream tool: the digest of the only definition that this holds for.",
        exclude_if=lambda value: value is None,
    )
    folders: tuple[str, ...] = Field(
        (),
        description="For an exact command: where it runs. Several, if a `cd` may have failed.",
        exclude_if=lambda value: not value,
    )
    context: str | None = Field(
        None,
        description="For an exact command: a digest of the variables and text that feed it.",
        exclude_if=lambda value: value is None,
    )
    changes: tuple[str, ...] = Field(
        (),
        description="For a tried command: the only folders and files that it may change unasked.",
        exclude_if=lambda value: not value,
    )

    @property
    def place(self) -> str:
        """Where it applies, worded to be appended to `text`."""
        return f" in {' or '.join(self.folders)}" if self.folders else ""

    @property
    def text(self) -> str:
        rule = self.tool if self.specifier is None else f"{self.tool}({self.specifier})"
        if not self.changes:
            return rule
        return f"{rule} when it changes only {', '.join(map(shown, self.changes))}"


class Grant(Frozen):
    id: str
    tenant: str
    scope: GrantScope
    session_id: str | None
    principal: str | None = Field(None, description="For a session grant: whose calls it answers.")
    workspace: str
    rules: tuple[GrantRule, ...]
    granted_by: str
    on_behalf_of: str | None = None
    approval_id: str
    created_at: datetime


class GrantSource(Protocol):
    async def in_force(self, session: Session) -> Sequence[Grant]:
        """May read the database: call it only for an ask that a grant could answer."""
