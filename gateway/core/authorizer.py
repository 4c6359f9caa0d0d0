"""What the life of a call and of a session asks of the permission check."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Protocol

from gateway.core.decisions import Authorization
from gateway.core.sessions import Mode, Session, Workspace
from gateway.core.tools.call import ToolCall, ToolResult
from gateway.core.values import JsonObject

Gate = Callable[[], Awaitable[object]]


class SessionPolicy(Protocol):
    def check_layer(self, layer: JsonObject, *, trusted: bool) -> None:
        """Vets a session's own settings. Untrusted ones may hold only deny and ask rules.

        Raises Forbidden for anything else from an untrusted sender, InvalidInput if it is broken.
        """

    async def default_mode(
        self, workspace: Workspace, layer: JsonObject | None, profile: str | None
    ) -> Mode: ...

    async def permits_mode(self, session: Session, mode: Mode) -> bool:
        """False for `bypassPermissions` where a settings layer disables it."""

    async def offered_tools(self, session: Session, tools: Iterable[str]) -> list[str]:
        """Those of `tools` that no rule denies wholly."""


class Authorizer(Protocol):
    """A method that raises (Unavailable, or InvalidInput past a limit) has allowed nothing."""

    async def authorize(
        self, session: Session, call: ToolCall, call_id: str, until_claimed: Gate | None = None
    ) -> Authorization:
        """All four stages, short of asking a person: `ask` means that one must answer.

        Standing approvals and PermissionRequest hooks have already had their turn. Whatever
        has an effect, such as a hook, waits for `until_claimed`.
        """

    async def check(
        self, session: Session, call: ToolCall, *, explain: bool = False
    ) -> Authorization:
        """The same with no hook run. `explain` fills in `policy_input`."""

    async def recheck(
        self, session: Session, approved: Authorization, original: ToolCall
    ) -> Authorization:
        """Looks for a denial of an approved call under today's policy and paths.

        Returns `approved` under today's revision, or a denial. If the state that the approver
        saw has changed, the denial is marked `outdated`.
        """

    async def after_call(
        self,
        session: Session,
        authorization: Authorization,
        call_id: str,
        result: ToolResult,
        ms: float,
    ) -> ToolResult:
        """Runs PostToolUse or PostToolUseFailure hooks. Never raises: the call has run."""

    async def announce(self, session: Session, authorization: Authorization) -> None:
        """Runs Notification hooks for a call that now waits for a person. Never raises."""
