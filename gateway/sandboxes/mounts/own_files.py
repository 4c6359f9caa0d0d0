"""A sandbox's own files: its copy's trees, its cache, its home and its account files."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Protocol

from gateway.core.boundary import BoundaryRules
from gateway.sandboxes.backends.base import Mount
from gateway.sandboxes.config import SandboxConfig
from gateway.sandboxes.disk.measures import Space, Usage
from gateway.sandboxes.mounts.base_mounts import BaseMounts
from gateway.sandboxes.mounts.storage import Storage


class OwnFiles(Protocol):
    """Mounts name these files by their paths in the `Storage`, wherever they really are.

    They last as long as the folders of the session's home and copy do. Methods raise Unavailable
    or OSError.
    """

    @property
    def uses_volumes(self) -> bool | None:
        """Whether they are on the engine's disk. None until that is known."""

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

    async def space(self, of_storage: Space, config: SandboxConfig) -> Space:
        """Of the file system that they are on."""

    async def usage(self, session_id: str, since_ns: int, config: SandboxConfig) -> Usage:
        """Has the engine measure a session's, which the gateway's own user cannot read."""

    async def rest(self, *, at_once: bool = False) -> None:
        """Stops what `space` keeps running, if it has not been asked for a while."""


class HostFolders:
    """Implements `OwnFiles`, for an engine that shares this machine's files and user ids."""

    uses_volumes = False

    def __init__(
        self,
        storage: Storage,
        empty_folder: Callable[[Path, SandboxConfig], Awaitable[None]],
        measure: Callable[[Sequence[Mount], int, SandboxConfig], Awaitable[Usage]],
    ) -> None:
        self._measure = measure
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

    async def space(self, of_storage: Space, config: SandboxConfig) -> Space:
        return of_storage

    async def usage(self, session_id: str, since_ns: int, config: SandboxConfig) -> Usage:
        folders = (self._storage.home(session_id), self._storage.copies.of(session_id).path)
        present = await asyncio.to_thread(lambda: [each for each in folders if each.exists()])
        mounts = [Mount(str(each), "", read_only=True) for each in present]
        return await self._measure(mounts, since_ns, config)

    async def rest(self, *, at_once: bool = False) -> None:
        """`space` needs nothing running."""
