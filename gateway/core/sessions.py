"""A session: one agent's workspace, mode and shell state."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path
from typing import Protocol

from pydantic import Field

from gateway.core.identity import Principal, Role
from gateway.core.values import Frozen, JsonObject

WORKSPACE_ROOT = "/workspace"
SKILLS_ROOT = "/skills"
SANDBOX_HOME = "/home/agent"


class Mode(StrEnum):
    """Strictest first."""

    PLAN = "plan"
    DONT_ASK = "dontAsk"
    DEFAULT = "default"
    ACCEPT_EDITS = "acceptEdits"
    BYPASS_PERMISSIONS = "bypassPermissions"

    def is_wider_than(self, other: "Mode") -> bool:
        order = list(Mode)
        return order.index(self) > order.index(other)


class ShellState(Frozen):
    """What carries over from one Bash call to the next."""

    cwd: str = WORKSPACE_ROOT
    # Differences from the sandbox's starting environment; None means unset.
    env: Mapping[str, str | None] = {}
    # Those of `env` that a trial set, and that no person has seen.
    unapproved: tuple[str, ...] = Field((), exclude_if=lambda value: not value)

    def without_unapproved(self) -> "ShellState":
        env = {name: value for name, value in self.env.items() if name not in self.unapproved}
        return ShellState(cwd=self.cwd, env=env)


@dataclass(frozen=True, slots=True)
class Workspace:
    """A host directory that the operator bound, or else a volume kept for the tenant."""

    name: str
    tenant: str
    host_path: Path | None = None
    # True if it was created for one session that named no workspace.
    fresh: bool = False
    # A staged session's id, if this stands for its stage: the clone that its changes land in.
    stage: str | None = None

    @property
    def identity(self) -> str:
        """Unique in a tenant. A name that is bound to another directory is another workspace."""
        return str(self.host_path or self.name)


@dataclass(frozen=True, slots=True)
class Session:
    """A snapshot. A change makes a new value, so a call keeps the state that it was judged in."""

    id: str
    tenant: str
    principal: str
    workspace: Workspace
    mode: Mode
    # The mode that leaving `plan` returns to.
    mode_before_plan: Mode | None = None
    # The session's own settings layer, already validated by `SessionPolicy`.
    settings: JsonObject | None = None
    profile: str | None = None
    # Hosts opened by an approved RequestNetwork, as `host` or `host:port`.
    opened_hosts: tuple[str, ...] = ()
    shell: ShellState = field(default_factory=ShellState)
    # Set by `as_seen_by`: who opened the session, while `principal` is the call's sender.
    opener: str | None = None
    # Deferred tools that ToolSearch has added to the list, oldest first.
    loaded_tools: tuple[str, ...] = ()
    # Servers of the operator's registry that a person has connected.
    connected_servers: tuple[str, ...] = ()
    # True for the stand-in session of a stdio MCP server's sandbox, which is never stored.
    runs_server: bool = False
    # The agents who may see it and send calls in it. An admin always may.
    agents: tuple[str, ...] = ()
    # Its changes stay out of the workspace until an approver applies them.
    staged: bool = False
    # Everyone whose agent has opened it or worked in it.
    acts_for: tuple[str, ...] = ()
    # An admin named the person on opening it, which speaks for agents whose tokens name nobody.
    acts_for_by_admin: bool = False
    # An agent has worked in it for a person whom nobody has named.
    has_unnamed_agent: bool = False
    # The named tokens that have opened it or worked in it. Revoking one ends it.
    token_ids: tuple[str, ...] = ()

    @property
    def destination(self) -> Workspace:
        """Where its calls' changes land."""
        return replace(self.workspace, stage=self.id) if self.staged else self.workspace

    @property
    def acts_for_incomplete(self) -> bool:
        """Whether `acts_for` names some of its agents' people, but perhaps not all."""
        return self.has_unnamed_agent and bool(self.acts_for)

    def joined_by(self, principal: Principal) -> "Session":
        """With the principal's token and person noted. The same value if they are already."""
        token, person = principal.token_id, principal.acts_for
        unnamed = principal.role is Role.AGENT and person is None and not self.acts_for_by_admin
        noted = token in (None, *self.token_ids) and person in (None, *self.acts_for)
        if noted and (self.has_unnamed_agent or not unnamed):
            return self
        return replace(
            self,
            token_ids=_including(self.token_ids, token),
            acts_for=_including(self.acts_for, person),
            has_unnamed_agent=self.has_unnamed_agent or unnamed,
        )

    def as_seen_by(self, sender: str, shell: ShellState | None = None) -> "Session":
        """The snapshot that a call from `sender` is judged in."""
        if shell is None and self.principal == sender:
            return self
        return replace(self, principal=sender, opener=self.principal, shell=shell or self.shell)


def _including(names: tuple[str, ...], name: str | None) -> tuple[str, ...]:
    return names if name is None or name in names else (*names, name)


class SessionLookup(Protocol):
    async def current(self, session_id: str) -> Session:
        """The session as it is now. Raises NotFound once it has ended."""


class SessionPolicy(Protocol):
    def check_layer(self, layer: JsonObject, *, trusted: bool) -> None:
        """Raises Forbidden if an untrusted sender's settings hold more than deny and ask rules."""

    async def default_mode(
        self, workspace: Workspace, layer: JsonObject | None, profile: str | None
    ) -> Mode:
        """Raises InvalidInput if the session's own settings are broken or too large."""

    async def permits_mode(self, session: Session, mode: Mode) -> bool:
        """False for `bypassPermissions` where a settings layer disables it."""

    async def offered_tools(self, session: Session, tools: Iterable[str]) -> list[str]:
        """Those of `tools` that no rule denies as a whole."""
