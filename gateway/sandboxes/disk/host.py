"""The `SessionDisk` of a gateway that keeps workspaces on its own machine."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

from gateway.core.errors import Unavailable
from gateway.core.sessions import Workspace
from gateway.sandboxes.config import SandboxConfig
from gateway.sandboxes.disk.folders import FolderMeter, Unreadable
from gateway.sandboxes.disk.measures import Amount, Space, Usage
from gateway.sandboxes.mounts.own_files import OwnFiles
from gateway.sandboxes.mounts.storage import Storage

# Their paths must fit in one argument of a process.
_FOLDERS_AT_ONCE = 200


class HostDisk:
    """A session's notes and stages are in the storage, and its own files may be on the engine."""

    def __init__(
        self,
        storage: Storage,
        own_files: OwnFiles,
        delete: Callable[[Path], Awaitable[None]],
        config: SandboxConfig,
    ) -> None:
        self._storage = storage
        self._own_files = own_files
        self._delete = delete
        self._config = config
        self._meter = FolderMeter()

    @property
    def elsewhere(self) -> str | None:
        return "the engine's volumes" if self._own_files.uses_volumes else None

    async def space(self) -> Space:
        try:
            here = await asyncio.to_thread(Space.at, self._storage.root)
        except OSError as error:
            raise Unavailable(f"{self._storage.root} cannot be read: {error.strerror}.") from error
        return await self._own_files.space(here, self._config)

    async def usage(self, session_id: str, since_ns: int) -> Usage:
        storage, own_files = self._storage, self._own_files
        own = (storage.home(session_id), storage.copies.of(session_id).path)
        stages = (storage.stages(session_id),)
        try:
            here = await self._meter.usage(own, stages, since_ns)
            if not own_files.uses_volumes:
                return here
        except Unreadable:
            here = await self._meter.usage((), stages, since_ns)
        return here + await own_files.usage(session_id, since_ns, self._config)

    async def kept(self, workspaces: Sequence[Workspace]) -> Amount:
        total = Amount()
        for start in range(0, len(workspaces), _FOLDERS_AT_ONCE):
            some = workspaces[start : start + _FOLDERS_AT_ONCE]
            try:
                usage = await self._meter.usage([*map(self._storage.workspace, some)], (), 0)
            except Unreadable:
                raise Unavailable("A kept workspace has a folder that cannot be read.") from None
            total += usage.total
        return total

    async def clear(self, session_id: str, *, copy: bool) -> None:
        folders = self._storage.copies
        try:
            await self._delete(self._storage.home(session_id))
            if copy and (expired := await asyncio.to_thread(folders.expire, session_id)):
                await self._delete(expired)
            await self._own_files.collect()
        except OSError as error:
            raise Unavailable(f"A session's files cannot be deleted: {error.strerror}.") from error

    async def free_a_cache(self) -> bool:
        try:
            if oldest := await asyncio.to_thread(self._storage.copies.expire_oldest):
                await self._delete(oldest)
                await self._own_files.collect()
        except OSError as error:
            raise Unavailable(f"An idle copy cannot be deleted: {error.strerror}.") from error
        return oldest is not None
