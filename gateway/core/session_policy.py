"""What opening or changing a session asks of the policy."""

from collections.abc import Iterable
from typing import Protocol

from gateway.core.sessions import Mode, Session, Workspace
from gateway.core.values import JsonObject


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
