"""A sandbox's own files: its copy's trees, its cache, its home and its account files."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Protocol

from gateway.core.boundary import BoundaryRules
from gateway.sandboxes.backends.base import Mount
from gateway.sandboxes.config import SandboxConfig
from gateway.sandboxes.mounts.base_mounts import BaseMounts
from gateway.sandboxes.mounts.storage import Storage


class OwnFiles(Protocol):
    """Mounts name these files by their paths in the `Storage`, wherever they really are.

    They last as long as the folders of the session's home and copy do. Methods raise Unavailable
    or OSError.
    """

    async def adapt(
        self, base: BaseMounts, rules: BoundaryRules, config: SandboxConfig
    ) -> BaseMounts:
        """Changes how the rules are enforced in $HOME, if the gateway cannot watch it."""

    async def provide(
        self, session_id: str, base: BaseMounts, mounts: Sequence[Mount], config: SandboxConfig
    ) -> Sequence[Mount]:
        """Makes those that are missing, and returns the mounts with their real sources."""

    async def empty_folder(self, folder: Path, config: SandboxConfig) -> None:
        """Deletes what a sandbox left there and the gateway's own user cannot."""

    async def collect(self) -> None:
        """Deletes those whose folder has gone."""


class HostFolders:
    """Implements `OwnFiles`, for an engine that shares this machine's files and user ids."""

    def __init__(
        self, storage: Storage, empty_folder: Callable[[Path, SandboxConfig], Awaitable[None]]
    ) -> None:
        self._storage = storage
        self._empty_folder = empty_folder

    async def adapt(
        self, base: BaseMounts, rules: BoundaryRules, config: SandboxConfig
    ) -> BaseMounts:
        return base

    async def provide(
        self, session_id: str, base: BaseMounts, mounts: Sequence[Mount], config: SandboxConfig
    ) -> Sequence[Mount]:
        await asyncio.to_thread(self._storage.provide_trees, session_id, base.bases)
        return mounts

    async def empty_folder(self, folder: Path, config: SandboxConfig) -> None:
        await self._empty_folder(folder, config)

    async def collect(self) -> None:
        """They are inside those folders, and went with them."""
