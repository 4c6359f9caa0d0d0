"""The `Backend` whose containers are objects in memory."""

import os
import tempfile
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from gateway.core.errors import Unavailable
from gateway.core.health import Finding
from gateway.sandboxes.backends.base import SESSION_LABEL, Container
from gateway.sandboxes.mounts.host_volumes import open_host_volumes
from gateway.sandboxes.mounts.own_files import HostFolders
from tests.support.keepers import KeeperProcesses
from tests.support.memory.files import Files
from tests.support.memory.runner import Runner
from tests.support.memory.unsupported import Unsupported


@dataclass
class MemoryContainer:
    labels: dict
    runner: Runner
    image: tempfile.TemporaryDirectory

    @property
    def attrs(self):
        """Named as in Docker's SDK, so that a test reads the labels of either kind alike."""
        return {"Labels": self.labels}


class MemoryBackend:
    secret_paths = ()

    def __init__(self, keepers=None):
        self.containers = {}
        # The (stdout, stderr, exit code) for each argv that a test has scripted.
        self.scripted = {}
        # If set, work on files is done in these, and not in the gateway's process.
        self.keepers = keepers or (KeeperProcesses() if os.environ.get("REMOTE_KEEPERS") else None)

    @asynccontextmanager
    async def open(self, configs, files, gateway_id, ownership):
        """Pass this as `open_backend`."""
        async with AsyncExitStack() as stack:
            opening = open_host_volumes(self, configs, files, gateway_id)
            volumes = await stack.enter_async_context(opening)
            if self.keepers:
                volumes.keepers = await stack.enter_async_context(self.keepers.open())
            yield self, volumes

    async def prepare(self, config):
        """There is no image to wait for."""

    async def create(self, spec):
        image = tempfile.TemporaryDirectory(prefix="callgate-image-")
        runner = Runner(Files(Path(image.name), spec.mounts), self.scripted)
        self.containers[spec.name] = MemoryContainer(dict(spec.labels), runner, image)
        return runner

    async def attach(self, name):
        raise Unsupported("attaching to a sandbox that another gateway started")

    def reattaching(self, name):
        """Its stream ends only with its runner."""

    async def remove(self, name):
        if container := self.containers.pop(name, None):
            container.runner.close()
            container.image.cleanup()

    async def list(self, session_id=None):
        return [
            Container(name, each.labels, running=True)
            for name, each in reversed(self.containers.items())
            if session_id in (None, each.labels[SESSION_LABEL])
        ]

    async def findings(self):
        return [Finding(part="memory", level="ok", message="Sandboxes are kept in memory.")]

    def own_files(self, storage, identity):
        return HostFolders(storage, self.empty_folder, self.measure)

    async def measure(self, mounts, since_ns, config):
        """Other programs' use of this machine's disk can bring this about in any test."""
        raise Unavailable("Sandboxes in memory have no engine to measure closed folders with.")

    async def empty_folder(self, folder, config):
        raise Unsupported(f"deleting another user's files in {folder}")
