"""Carries installed tools to an engine that cannot mount their folder."""

import asyncio
import fcntl
import hashlib
import os
import socket
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

from gateway.sandboxes.backends.base import Mount, VolumeMount
from gateway.sandboxes.backends.docker.engine import Engine
from gateway.sandboxes.backends.docker.named_volumes import NamedVolumes
from gateway.sandboxes.backends.docker.requests import VOLUMES, filling_request
from gateway.sandboxes.config import TOOLCHAIN_DIR, SandboxConfig

TOOLS_LABEL = "callgate.toolchains"
_RETRY_LOCK_S = 0.1


class ToolVolume:
    """One for each folder of tools, so a user's gateways share it as they share the folder.

    No program runs while it is writable, since a project's image is not trusted with it.
    """

    def __init__(self, engine: Engine, folder: Path) -> None:
        self._engine = engine
        self._volumes = NamedVolumes(engine)
        self._folder = folder
        self._place = f"{socket.gethostname()}:{folder}"
        self._name = f"callgate-tools-{hashlib.sha256(os.fsencode(self._place)).hexdigest()[:16]}"
        # By the time at which the volume was made, since it may be removed and made again.
        self._carried: set[tuple[str, str]] = set()

    async def carry(
        self, mounts: Sequence[Mount], tools: Collection[str], config: SandboxConfig
    ) -> tuple[Mount, ...]:
        """`mounts` are those of the tools' folder, then of single files. Raises Unavailable."""
        volume = await self._volumes.ensure(self._name, {TOOLS_LABEL: self._place})
        installed, *files = mounts
        wanted = {name: Path(installed.source, name) for name in tools}
        names = {file: await asyncio.to_thread(_name_of, Path(file.source)) for file in files}
        wanted |= {name: Path(file.source) for file, name in names.items()}
        if new := [name for name in wanted if (volume.created, name) not in self._carried]:
            request = filling_request({"tools": self._name}, await self._engine.image(config))
            async with self._locked(), self._engine.job(request, "tools") as job:
                for name in new:
                    await self._upload(job, name, wanted[name])
            self._carried |= {(volume.created, name) for name in new}
        parts = (self._volumes.part_of(volume, name, file.target) for file, name in names.items())
        return VolumeMount(self._name, installed.target, read_only=True), *parts

    async def _upload(self, job: str, name: str, path: Path) -> None:
        """The empty file that comes last shows that the rest has arrived."""
        into, done = f"{VOLUMES}/tools", f".{name}.done"
        if not await self._volumes.has_file(job, f"{into}/{done}"):
            await self._volumes.upload(
                job, into, {name: path, done: self._lock_file}, TOOLCHAIN_DIR
            )

    @property
    def _lock_file(self) -> Path:
        return self._folder / "volume.lock"

    @asynccontextmanager
    async def _locked(self) -> AsyncIterator[None]:
        """Or a second upload would replace a tool's files while a sandbox is using them."""
        with self._lock_file.open("w") as lock:
            while True:
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                except BlockingIOError:
                    await asyncio.sleep(_RETRY_LOCK_S)
            yield


def _name_of(file: Path) -> str:
    return f".{hashlib.sha256(file.read_bytes()).hexdigest()[:12]}-{file.name}"
