"""Containers on a Docker engine."""

import asyncio
import secrets
import threading
import time
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import asynccontextmanager, closing, suppress
from functools import partial
from pathlib import Path
from typing import Literal, TypeVar

import docker
from docker.errors import APIError, DockerException, ImageNotFound, NotFound

from gateway.core.errors import Unavailable
from gateway.core.health import Finding
from gateway.core.values import JsonObject
from gateway.host.docker_endpoint import controlling_paths, find_endpoint
from gateway.sandboxes.backends.base import (
    GATEWAY_LABEL,
    SESSION_LABEL,
    Attachment,
    Container,
    ContainerSpec,
    Mount,
    User,
)
from gateway.sandboxes.backends.docker import image, stream
from gateway.sandboxes.backends.docker.building import ensure_built
from gateway.sandboxes.backends.docker.dialing import Dialer
from gateway.sandboxes.backends.docker.door import create_visitor
from gateway.sandboxes.backends.docker.engine_files import EngineFiles
from gateway.sandboxes.backends.docker.measuring import usage_of
from gateway.sandboxes.backends.docker.requests import (
    emptying_request,
    lacking_by,
    probing_request,
    sandbox_request,
)
from gateway.sandboxes.backends.docker.session_volumes import SessionVolumes
from gateway.sandboxes.backends.docker.sharing import Sharing
from gateway.sandboxes.backends.docker.tool_volume import ToolVolume
from gateway.sandboxes.backends.docker.traits import Traits
from gateway.sandboxes.channel import Reattach
from gateway.sandboxes.config import SandboxConfig
from gateway.sandboxes.mounts.own_files import HostFolders
from gateway.sandboxes.mounts.storage import Storage
from gateway.sandboxes.toolchain.recipes import Recipe

Result = TypeVar("Result")

_THREADS = 8
_BUILD_TIMEOUT_S = 1800
_RETRY_IMAGE_AFTER_S = 2
_REMOVAL_TIMEOUT_S = 20
_IMAGE_LOOKUP_S = 2
_JOB_S = 600


@asynccontextmanager
async def open_docker(config: SandboxConfig, gateway_id: str) -> AsyncIterator["DockerBackend"]:
    dialer = await asyncio.to_thread(lambda: Dialer(find_endpoint(config.docker_host)))
    try:
        api = await asyncio.to_thread(dialer.client, connections=_THREADS)
        traits = await asyncio.to_thread(Traits.of, api)
    except (DockerException, OSError) as error:
        raise dialer.unreachable(error) from error
    with closing(api), ThreadPoolExecutor(_THREADS, "docker") as threads:
        backend = DockerBackend(api, dialer, traits, gateway_id, threads, config.toolchain_folder)
        if config.image or not config.dockerfile:
            backend.fetch_image(config.image)
        yield backend


class DockerBackend:
    def __init__(
        self,
        api: docker.APIClient,
        dialer: Dialer,
        traits: Traits,
        gateway_id: str,
        pool: ThreadPoolExecutor,
        toolchains: Path,
    ) -> None:
        self.api = api
        self._dialer = dialer
        self.traits = traits
        self.machine = traits.machine
        self._gateway_id = gateway_id
        self._threads = pool
        # By configured name; None is the default image.
        self._images: dict[str | None, Future[str]] = {}
        self._image_failed_at = 0.0
        self._toolchains = toolchains
        # Both are by the image's name.
        self._recipes: dict[str, Recipe] = {}
        self._lacking: dict[str, Collection[str]] = {}
        self._jobs: set[str] = set()
        self._sharing = Sharing(self, traits.info)
        self._tool_volume = ToolVolume(self, toolchains)

    @property
    def secret_paths(self) -> Sequence[Path]:
        # Whoever can write to the toolchains has a program in every other sandbox.
        return [*controlling_paths(self._dialer.endpoint), self._toolchains]

    def add_recipe(self, recipe: Recipe) -> None:
        if recipe.image_name not in self._recipes:
            # It may be the corrected version of one that failed, whose warning must not stay.
            for name, fetch in tuple(self._images.items()):
                if name in self._recipes and fetch.done() and fetch.exception():
                    del self._images[name]
        self._recipes[recipe.image_name] = recipe

    async def lacks(self, config: SandboxConfig) -> Collection[str]:
        name = await self.image(config)
        if name not in self._lacking:
            async with self.job(probing_request(name, config), "probe") as job:
                self._lacking[name] = lacking_by(await self.run(job))
        return self._lacking[name]

    def fetch_image(self, name: str | None) -> Future[str]:
        fetch = self._images.get(name)
        retry_due = time.monotonic() - self._image_failed_at > _RETRY_IMAGE_AFTER_S
        if fetch is None or (fetch.done() and fetch.exception() and retry_due):
            fetch = self._images[name] = Future()
            fetch.set_running_or_notify_cancel()  # One waiter giving up must not cancel it.
            # It is a daemon thread, so that stopping the gateway does not wait for a build.
            threading.Thread(target=self._fetch, args=(name, fetch), daemon=True).start()
        return fetch

    def _fetch(self, name: str | None, fetch: Future[str]) -> None:
        try:
            with closing(self._dialer.client(_BUILD_TIMEOUT_S)) as api:
                if (recipe := self._recipes.get(name or "")) and not recipe.image:
                    ensure_built(api, recipe)
                elif name:
                    image.ensure_pulled(api, name)
                fetch.set_result(name or image.ensure_default_image(api))
        except Exception as error:
            self._image_failed_at = time.monotonic()
            failure = Unavailable(f"The sandbox image could not be made ready: {error}")
            fetch.set_exception(error if isinstance(error, Unavailable) else failure)

    async def prepare(self, config: SandboxConfig) -> None:
        await self.image(config)

    async def image(self, config: SandboxConfig) -> str:
        return await asyncio.wrap_future(self.fetch_image(config.image))

    async def has_image(self, config: SandboxConfig) -> bool:
        if (fetch := self._images.get(config.image)) is None:
            return False
        with suppress(TimeoutError, Unavailable):
            return bool(await asyncio.wait_for(asyncio.wrap_future(fetch), _IMAGE_LOOKUP_S))
        return False

    async def create(self, spec: ContainerSpec) -> Attachment:
        name = await self.image(spec.config)
        try:
            described = await self.call(partial(self.api.inspect_image, name))
            env = (described.get("Config") or {}).get("Env") or ()
            request = sandbox_request(spec, name, self.traits.info["NCPU"], env)
            await self._create(request, spec.name, spec.user)
        except Unavailable as error:
            if isinstance(error.__cause__, ImageNotFound):
                self._images.pop(spec.config.image, None)
            raise
        attachment = await self.attach_stdio(spec.name)
        try:
            await self.call(lambda: self.api.start(spec.name))
        except BaseException:
            attachment.close()
            raise
        return attachment

    async def _create(self, request: JsonObject, name: str, user: User | None) -> None:
        adapted = self.traits.adapt(request, user)
        await self.call(partial(self.api.create_container_from_config, adapted, name))

    async def attach_stdio(self, name: str) -> Attachment:
        return await stream.attach(self._dialer, self.api.api_version, name)

    async def attach(self, name: str) -> Attachment:
        if (attachment := await self._attach_if_running(name)) is None:
            raise Unavailable("The sandbox's container is gone.")
        return attachment

    def reattaching(self, name: str) -> Reattach:
        return partial(self._attach_if_running, name)

    async def _attach_if_running(self, name: str) -> Attachment | None:
        def inspect() -> JsonObject | None:
            with suppress(NotFound):
                return dict(self.api.inspect_container(name))
            return None

        if (found := await self.call(inspect)) is None or not found["State"]["Running"]:
            return None
        if not self.traits.podman:
            return await self.attach_stdio(name)
        visitor = await self.call(partial(create_visitor, self.api, found))
        return await stream.start_exec(self._dialer, self.api.api_version, visitor)

    async def remove(self, name: str) -> None:
        await self.call(lambda: self._remove(name))

    def _remove(self, name: str) -> None:
        deadline = time.monotonic() + _REMOVAL_TIMEOUT_S
        with suppress(NotFound):
            while True:
                try:
                    return self.api.remove_container(name, v=True, force=True)
                except APIError as error:
                    # A conflict means that the engine's own removal is under way.
                    if error.status_code != 409 or time.monotonic() > deadline:
                        raise
                time.sleep(0.02)

    async def list(self, session_id: str | None = None) -> Sequence[Container]:
        mine = [f"{GATEWAY_LABEL}={self._gateway_id}"]
        mine += [f"{SESSION_LABEL}={session_id}"] if session_id else []
        found = await self.call(lambda: self.api.containers(all=True, filters={"label": mine}))
        containers = [
            Container(
                name=entry["Names"][0].lstrip("/") if entry["Names"] else entry["Id"],
                labels=entry["Labels"],
                running=entry["State"] == "running",
                # Another replica may be uploading through it.
                starting=entry["State"] == "created" and time.time() - entry["Created"] < _JOB_S,
            )
            for entry in found
        ]
        # A sweep must not take this gateway's own jobs for leftovers.
        return [each for each in containers if each.name not in self._jobs]

    def own_files(self, storage: Storage, identity: str) -> EngineFiles:
        folders = HostFolders(storage, self._empty_folder, partial(usage_of, self))
        volumes = SessionVolumes(self, storage, identity, self._gateway_id)
        local = self._dialer.endpoint.socket is not None
        return EngineFiles(self, self._sharing, storage, folders, volumes, on_this_machine=local)

    async def carry_tools(
        self, mounts: Sequence[Mount], tools: Collection[str], config: SandboxConfig
    ) -> Sequence[Mount]:
        folder = Path(mounts[0].source)
        if not self.traits.selinux and (await self._sharing.sight(folder, config)).same_file:
            return mounts
        return await self._tool_volume.carry(mounts, tools, config)

    async def _empty_folder(self, folder: Path, config: SandboxConfig) -> None:
        async with self.job(emptying_request(folder, await self.image(config)), "cleanup") as job:
            await self.run(job)

    @asynccontextmanager
    async def job(
        self, request: JsonObject, purpose: str, *, root_of: User | None = None
    ) -> AsyncIterator[str]:
        self._jobs.add(name := f"callgate-{purpose}-{secrets.token_hex(6)}")
        try:
            labelled = {**request, "Labels": {GATEWAY_LABEL: self._gateway_id}}
            await self._create(labelled, name, root_of)
            yield name
        finally:
            try:
                await self.remove(name)
            finally:
                self._jobs.discard(name)

    async def run(self, job: str) -> int:
        await self.call(lambda: self.api.start(job))
        return int((await self.call(lambda: self.api.wait(job)))["StatusCode"])

    async def findings(self) -> Sequence[Finding]:
        try:
            await self.call(self.api.ping)
        except Unavailable as error:
            return [Finding(part="docker", level="failure", message=error.detail)]
        message = f"{self.traits.name} answers at {self._dialer.endpoint}."
        reachable = Finding(part="docker", level="ok", message=message)
        return [reachable, *(self._image_finding(name) for name in tuple(self._images))]

    def _image_finding(self, name: str | None) -> Finding:
        fetch = self._images[name]
        # One project's image must not make the gateway unready for all the others.
        level: Literal["warning", "failure"] = "warning" if name in self._recipes else "failure"
        if not fetch.done():
            message = f"{name or 'The default image'} is being fetched or built: wait for it."
            return Finding(part="image", level=level, message=message, pending=True)
        if error := fetch.exception():
            # The operator may have loaded it since. Only a call retries a build.
            if name and name not in self._recipes:
                self.fetch_image(name)
            return Finding(part="image", level=level, message=str(error))
        return Finding(part="image", level="ok", message=f"{fetch.result()} is ready.")

    async def call(self, request: Callable[[], Result]) -> Result:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._threads, request)
        except APIError as error:
            raise Unavailable(f"Docker refused: {error.explanation}") from error
        except (DockerException, OSError) as error:
            raise self._dialer.unreachable(error) from error
