"""The interface that a backend implements to store workspaces and homes, and to mount them."""

from collections.abc import Callable, Collection, Sequence
from typing import Protocol

from gateway.core.boundary import BoundaryRules
from gateway.core.keepers import Keepers
from gateway.core.sessions import Session, Workspace
from gateway.sandboxes.backends.base import Mount
from gateway.sandboxes.config import SandboxConfig
from gateway.sandboxes.disk.measures import SessionDisk
from gateway.sandboxes.mounts.base_mounts import BaseMounts
from gateway.sandboxes.mounts.tracker import MountSet
from gateway.sandboxes.sync.base_tree import Base
from gateway.sandboxes.sync.folders import CopyFolders
from gateway.store.contents import ChangeStorage


class MountTracker(Protocol):
    """Works out the mounts that a session's rules need, and notices when they become stale."""

    base: BaseMounts
    rules: BoundaryRules
    # A mounted path that was replaced or moved after `hold`, so that its mount no longer applies.
    lost: str | None
    # File events were missed after `hold`, so a path may have been swapped and put back unnoticed.
    missed: bool
    # Called when a path is lost, or when `mount_set` may give a different answer.
    on_change: Callable[[], None]

    @property
    def unchanged(self) -> bool:
        """Whether nothing has changed since `hold`. It must be fast: every call checks it."""

    async def mount_set(self) -> MountSet:
        """The mounts that are needed now. Its `unenforced` lists what they cannot enforce."""

    def hold(self, mount_set: MountSet) -> None:
        """Records that a sandbox has these mounts."""

    def close(self) -> None: ...


class Volumes(Protocol):
    """Every method may raise Unavailable."""

    @property
    def identity(self) -> tuple[str, str]:
        """An id of the storage, and advice to show if another replica's id is different.

        The caller replaces the word IDENTITY in the advice with the other replica's id.
        """

    @property
    def keepers(self) -> Keepers: ...

    @property
    def disk(self) -> SessionDisk: ...

    @property
    def change_storage(self) -> ChangeStorage: ...

    @property
    def copy_folders(self) -> CopyFolders: ...

    def find_bases(
        self, session: Session, rules: BoundaryRules, config: SandboxConfig
    ) -> tuple[Base, ...]:
        """What a session's copy is of. It blocks, and may raise OSError."""

    async def provide_workspace(self, session: Session, config: SandboxConfig) -> None:
        """Creates the storage that its keeper needs, as the first step of a sandbox's start."""

    async def tracker(
        self, session: Session, rules: BoundaryRules, config: SandboxConfig
    ) -> MountTracker: ...

    async def provide(
        self, session: Session, base: BaseMounts, mounts: Sequence[Mount], config: SandboxConfig
    ) -> Sequence[Mount]:
        """Creates what the mounts need, and returns them as the backend must be given them.

        It is called just before a sandbox starts, once the session has its copy's folder.
        """

    async def sessions_with_homes(self) -> set[str]: ...

    async def delete_home(self, session_id: str) -> None:
        """Deletes the session's copy too, unless it has been made idle."""

    async def delete_workspace(self, workspace: Workspace) -> None: ...

    async def drop_empty_workspaces(self, in_use: Collection[Workspace]) -> None: ...

    async def tidy(self) -> None:
        """Frees the resources that no tracker needs any more."""
