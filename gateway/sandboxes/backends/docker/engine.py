"""What the parts that look after files need of the Docker backend."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import Protocol, TypeVar

import docker

from gateway.core.values import JsonObject
from gateway.sandboxes.backends.base import Attachment, User
from gateway.sandboxes.backends.docker.traits import Traits
from gateway.sandboxes.config import SandboxConfig

Result = TypeVar("Result")


class Engine(Protocol):
    """Its methods raise Unavailable."""

    api: docker.APIClient
    traits: Traits

    async def call(self, request: Callable[[], Result]) -> Result:
        """Runs a blocking use of `api`."""

    async def image(self, config: SandboxConfig) -> str:
        """Waits until it is pulled or built."""

    async def has_image(self, config: SandboxConfig) -> bool:
        """It does not wait for a pull or a build."""

    def job(
        self, request: JsonObject, purpose: str, *, root_of: User | None = None
    ) -> AbstractAsyncContextManager[str]:
        """Creates a container, gives its name, and removes it afterwards.

        With `root_of`, user ids in it mean what they mean in that user's sandboxes.
        """

    async def attach_stdio(self, name: str) -> Attachment: ...

    async def run(self, job: str) -> int:
        """Starts it, and returns its exit code."""
