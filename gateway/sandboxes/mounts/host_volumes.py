"""Workspaces as folders of this machine, which the gateway can scan and watch."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import aclosing, asynccontextmanager
from pathlib import Path
from typing import Protocol

import structlog

from gateway.core.boundary import BoundaryRules
from gateway.core.errors import ConfigError, Unavailable
from gateway.core.operator_files import OperatorFiles
from gateway.core.sessions import Session, Workspace
from gateway.host.names import real_path
from gateway.sandboxes.backends.base import Mount
from gateway.sandboxes.config import SandboxConfig
from gateway.sandboxes.disk.host import HostDisk
from gateway.sandboxes.keepers.local import LOCAL_KEEPERS
from gateway.sandboxes.mounts.base_mounts import BaseMountFinder, BaseMounts
from gateway.sandboxes.mounts.folder_watch import FolderWatches
from gateway.sandboxes.mounts.own_files import OwnFiles
from gateway.sandboxes.mounts.storage import Storage
from gateway.sandboxes.mounts.tracker import HostMountTracker
from gateway.sandboxes.stages.folders import remove_stage

log = structlog.get_logger()

_COLLECT_EVERY_S = 60


class HostBackend(Protocol):
    """A backend whose workspaces are folders of this machine."""

    @property
    def secret_paths(self) -> Sequence[Path]:
        """Host paths that would give a sandbox control of the backend."""

    def own_files(self, storage: Storage, identity: str) -> OwnFiles:
        """It blocks."""


@asynccontextmanager
async def open_host_volumes(
    backend: HostBackend, configs: Sequence[SandboxConfig], files: OperatorFiles, gateway_id: str
) -> AsyncIterator["HostVolumes"]:
    """`configs` are the gateway's own, then each profile's."""
    data_dir = configs[0].data_dir or files.state_dir / "sandboxes"
    try:
        storage = Storage.of_gateway(real_path(data_dir), gateway_id)
        await asyncio.to_thread(storage.make)
        identity = await asyncio.to_thread(storage.read_identity)
        own_files = await asyncio.to_thread(backend.own_files, storage, identity)
    except OSError as error:
        raise ConfigError(f"{data_dir} cannot hold sandboxes' files: {error.strerror}.") from error
    base_mounts = BaseMountFinder(storage, files, backend.secret_paths, configs)
    async with aclosing(FolderWatches(storage.link_memory)) as watches:
        try:
            yield HostVolumes(storage, identity, base_mounts, watches, own_files, configs[0])
        finally:
            await own_files.rest(at_once=True)


class HostVolumes:
    """Implements `Volumes`."""

    def __init__(
        self,
        storage: Storage,
        identity: str,
        base_mounts: BaseMountFinder,
        watches: FolderWatches,
        own_files: OwnFiles,
        config: SandboxConfig,
    ) -> None:
        self._storage = storage
        self._identity = identity
        self._base_mounts = base_mounts
        self._watches = watches
        self._own_files = own_files
        self._collected_at = -math.inf
        self._config = config
        self.keepers = LOCAL_KEEPERS
        self.disk = HostDisk(storage, own_files, self._delete, config)
        self.change_storage = storage.changes
        self.copy_folders = storage.copies
        self.find_bases = base_mounts.bases

    @property
    def identity(self) -> tuple[str, str]:
        return self._identity, (
            "Give every replica the same sandbox.data_dir. If those files are lost for good, "
            f"write IDENTITY into {self._storage.identity_file}."
        )

    async def provide_workspace(self, session: Session, config: SandboxConfig) -> None:
        """`tracker` creates its folder, in order to scan it."""

    async def tracker(
        self, session: Session, rules: BoundaryRules, config: SandboxConfig
    ) -> HostMountTracker:
        try:
            base = await asyncio.to_thread(self._base_mounts.find, session, rules, config)
            base = await self._own_files.adapt(base, rules, config)
        except OSError as error:
            raise Unavailable(f"The sandbox's folders cannot be made: {error.strerror}.") from error
        return HostMountTracker(base, rules, self._watches, self._storage)

    async def provide(
        self, session: Session, base: BaseMounts, mounts: Sequence[Mount], config: SandboxConfig
    ) -> Sequence[Mount]:
        try:
            return await self._own_files.provide(session.id, base, mounts, config)
        except OSError as error:
            raise Unavailable(f"The sandbox's folders cannot be made: {error.strerror}.") from error

    async def sessions_with_homes(self) -> set[str]:
        return await asyncio.to_thread(self._storage.sessions_with_homes)

    async def delete_home(self, session_id: str) -> None:
        # The home goes last, since a sweep finds a session's folders by it.
        await self._delete(self.copy_folders.of(session_id).path)
        await asyncio.to_thread(self._storage.end_stages, session_id)
        await self._delete(self._storage.home(session_id))
        await self._collect()

    async def delete_workspace(self, workspace: Workspace) -> None:
        await self._delete_idle_copies(workspace)
        await self._delete(self._storage.workspace(workspace))

    async def drop_empty_workspaces(self, in_use: Collection[Workspace]) -> None:
        folders = set(map(self._storage.workspace, in_use))
        await asyncio.to_thread(self._storage.drop_empty_workspaces, folders)

    async def tidy(self) -> None:
        await self._watches.close_unused()
        await self._own_files.rest()
        await asyncio.to_thread(self._delete_ended_stages)
        await self._delete_idle_copies()
        if time.monotonic() - self._collected_at > _COLLECT_EVERY_S:
            await self._collect()

    async def _collect(self) -> None:
        self._collected_at = time.monotonic()
        try:
            await self._own_files.collect()
        except (Unavailable, OSError) as error:  # The next round deletes them.
            log.warning("sandbox.volumes_not_deleted", reason=str(error))

    def _delete_ended_stages(self) -> None:
        for stages in self._storage.ended_stages.glob("*"):
            try:
                remove_stage(stages)
            except OSError as error:
                log.warning("stage.not_deleted", reason=error.strerror)

    async def _delete_idle_copies(self, workspace: Workspace | None = None) -> None:
        expired = await asyncio.to_thread(self.copy_folders.expired, workspace)
        for folder in expired:
            await self._delete(folder)
        if expired:
            await self._collect()

    async def _delete(self, folder: Path) -> None:
        await self._watches.close_under(folder)
        if not await asyncio.to_thread(self._storage.delete, folder):
            await self._own_files.empty_folder(folder, self._config)
            await asyncio.to_thread(self._storage.delete, folder)
