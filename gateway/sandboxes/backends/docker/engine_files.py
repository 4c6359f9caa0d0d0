"""Keeps a sandbox's own files in host folders if the engine shares them, and else in volumes."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gateway.core.boundary import BoundaryRules
from gateway.core.errors import Unavailable
from gateway.core.sessions import SANDBOX_HOME
from gateway.host.names import ignores_case
from gateway.host.system import IS_LINUX
from gateway.sandboxes.backends.base import Mount, User, VolumeMount
from gateway.sandboxes.backends.docker.engine import Engine
from gateway.sandboxes.backends.docker.measuring import EngineSpace, usage_of
from gateway.sandboxes.backends.docker.requests import giving_request
from gateway.sandboxes.backends.docker.session_volumes import SessionVolumes
from gateway.sandboxes.backends.docker.sharing import Sharing, Sight
from gateway.sandboxes.config import SandboxConfig
from gateway.sandboxes.disk.measures import Space, Usage
from gateway.sandboxes.mounts.base_mounts import BaseMounts
from gateway.sandboxes.mounts.home_masks import with_unwatched_home
from gateway.sandboxes.mounts.own_files import HostFolders
from gateway.sandboxes.mounts.storage import Storage


class EngineFiles:
    """Implements `OwnFiles`."""

    def __init__(
        self,
        engine: Engine,
        sharing: Sharing,
        storage: Storage,
        folders: HostFolders,
        volumes: SessionVolumes,
        *,
        on_this_machine: bool,
    ) -> None:
        self.volumes = volumes
        self._engine = engine
        self._sharing = sharing
        self._folders = folders
        self._storage = storage
        self._traits = traits = engine.traits
        # It holds nothing secret, since the image's own programs look at it.
        self._sample = storage.mask(is_dir=True, sealed=False)
        # Programs for Linux expect `Makefile` and `makefile` to be two files, and a folder that
        # another system shares with the engine's VM raises no reliable events there. SELinux lets
        # a container use volumes, and no folder of ours.
        self._needs_volumes = (
            traits.remaps_users or traits.selinux or not IS_LINUX or ignores_case(storage.root)
        )
        self._may_have_volumes = True
        self._on_this_machine = on_this_machine
        self._space = EngineSpace(engine)
        self._last_provided: SandboxConfig | None = None

    @property
    def uses_volumes(self) -> bool | None:
        """None until an image has been there to find out with."""
        if self._needs_volumes:
            return True
        sight = self._sharing.known(self._sample)
        return None if sight is None else not sight.same_owner

    async def adapt(
        self, base: BaseMounts, rules: BoundaryRules, config: SandboxConfig
    ) -> BaseMounts:
        # Asking about a session's boundary must not wait for its image to be built.
        if self.uses_volumes is None and await self._engine.has_image(config):
            await self._sight(config)
        if self._traits.rootless and not self._traits.podman and config.mounts:
            # Rootless Docker has only this id for the ordinary user who runs it, and owns them.
            base = replace(base, user=User(0, 0))
        return with_unwatched_home(base, rules) if self.uses_volumes else base

    async def provide(
        self, session_id: str, base: BaseMounts, mounts: Sequence[Mount], config: SandboxConfig
    ) -> Sequence[Mount]:
        if self.uses_volumes is None:
            await self._sight(config)
        for root in base.roots:
            if root.target != SANDBOX_HOME:
                await self._check_direct_mount(root.source, root.target, config)
            elif self.uses_volumes:
                raise Unavailable("The sandbox's image has only just become ready: try again.")
        self._last_provided = config
        if not self.uses_volumes:
            await self._take_home_from_root(self._storage.home(session_id), base.user, config)
        own = self.volumes if self.uses_volumes else self._folders
        return await own.provide(session_id, base, mounts, config)

    async def empty_folder(self, folder: Path, config: SandboxConfig) -> None:
        # Another machine may have a folder of its own at that path.
        if (await self._sight(config)).same_file:
            await self._folders.empty_folder(folder, config)

    async def collect(self) -> None:
        if self._may_have_volumes or self.uses_volumes:
            self._may_have_volumes = await self.volumes.collect()

    async def space(self, of_storage: Space, config: SandboxConfig) -> Space:
        if not self.uses_volumes:
            return of_storage
        space = await self._space.read(await self._with_an_image(config))
        # A VM's disk is a file here, which grows as it is written.
        return replace(space, outer=of_storage) if self._on_this_machine else space

    async def usage(self, session_id: str, since_ns: int, config: SandboxConfig) -> Usage:
        config = await self._with_an_image(config)
        if self.uses_volumes is None:
            await self._sight(config)
        if not self.uses_volumes:
            return await self._folders.usage(session_id, since_ns, config)
        volumes = await self.volumes.of_home(session_id)
        volumes += await self.volumes.of_copy(self._storage.copies.of(session_id))
        mounts = [VolumeMount(each.name, "", read_only=True) for each in volumes]
        return await usage_of(self._engine, mounts, since_ns, config)

    async def rest(self, *, at_once: bool = False) -> None:
        await (self._space.aclose() if at_once else self._space.close_if_unused())

    async def _with_an_image(self, config: SandboxConfig) -> SandboxConfig:
        """Measuring must not wait for the gateway's own image, which a project may do without."""
        for each in filter(None, (config, self._last_provided)):
            if await self._engine.has_image(each):
                return each
        raise Unavailable("No image is ready to measure the engine's disk with.")

    async def _take_home_from_root(self, home: Path, user: User, config: SandboxConfig) -> None:
        """A release opened a home to all for a sandbox that was root. Only root can undo that."""
        status = await asyncio.to_thread(home.stat)
        if status.st_uid != user.uid or status.st_mode & 0o777 != 0o777:
            return
        request = giving_request(home, await self._engine.image(config), user)
        async with self._engine.job(request, "cleanup") as job:
            await self._engine.run(job)

    async def _sight(self, config: SandboxConfig) -> Sight:
        return await self._sharing.sight(self._sample, config)

    async def _check_direct_mount(self, source: Path, target: str, config: SandboxConfig) -> None:
        if not await self._sharing.can_mount(source, config):
            raise Unavailable(
                f"sandbox.mounts: the engine cannot see {source}, the source for {target}. Share "
                "the folder with the engine's VM, or remove the mount. An additional directory "
                "in the settings is copied, and works with any engine."
            )
