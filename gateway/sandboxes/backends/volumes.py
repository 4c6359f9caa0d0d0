"""The seam between a sandbox's life and wherever its workspace and home are kept."""

from collections.abc import Callable, Collection
from typing import Protocol

from gateway.core.boundary import BoundaryRules
from gateway.core.sessions import Session, Workspace
from gateway.sandboxes.config import SandboxConfig
from gateway.sandboxes.mounts.base_mounts import BaseMounts
from gateway.sandboxes.mounts.tracker import MountSet


class MountTracker(Protocol):
    """The mounts that one session's rules call for, and whether its sandbox's still hold."""

    base: BaseMounts
    rules: BoundaryRules
    # A path that changed under one of the mounts that are held.
    lost: str | None
    # Since `hold`, a path may have been swapped and put back unheard.
    missed: bool
    on_change: Callable[[], None]

    @property
    def unchanged(self) -> bool:
        """Nothing has happened since `hold`. It is asked before every call."""

    async def mount_set(self) -> MountSet:
        """Whatever the rules ask and these mounts do not give is in its `unenforced`."""

    def hold(self, mount_set: MountSet) -> None:
        """Says that a sandbox has these mounts."""

    def set_busy(self, busy: bool) -> None:
        """Says whether a call is running there."""

    def close(self) -> None: ...


class Volumes(Protocol):
    """Every method may raise Unavailable."""

    @property
    def identity(self) -> tuple[str, str]:
        """Text that is equal only for the same storage, and what to do about another's IDENTITY."""

    async def tracker(
        self, session: Session, rules: BoundaryRules, config: SandboxConfig
    ) -> MountTracker: ...

    async def provide(self, session: Session, config: SandboxConfig) -> None:
        """Makes whatever else the view's mounts need, just before a sandbox starts."""

    async def sessions_with_homes(self) -> set[str]: ...

    async def delete_home(self, session_id: str) -> None: ...

    async def delete_workspace(self, workspace: Workspace) -> None: ...

    async def drop_empty_workspaces(self, in_use: Collection[Workspace]) -> None: ...

    async def tidy(self) -> None:
        """Lets go of what no view needs any more."""
