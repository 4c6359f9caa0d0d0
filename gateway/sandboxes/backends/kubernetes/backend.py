"""Sandboxes as pods in one namespace."""

import asyncio
import functools
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager
from datetime import datetime, timedelta

from gateway.core.errors import ConfigError, Unavailable
from gateway.core.health import Finding
from gateway.core.operator_files import OperatorFiles
from gateway.core.values import JsonObject, now
from gateway.sandboxes.backends.base import (
    GATEWAY_LABEL,
    SESSION_LABEL,
    Attachment,
    Container,
    ContainerSpec,
    Ownership,
)
from gateway.sandboxes.backends.kubernetes import manifests, status
from gateway.sandboxes.backends.kubernetes.api import Api, open_api
from gateway.sandboxes.backends.kubernetes.channel import PodChannel
from gateway.sandboxes.backends.kubernetes.claims import Claims
from gateway.sandboxes.backends.kubernetes.isolation import Isolation, open_isolation
from gateway.sandboxes.backends.kubernetes.pods import start_pod
from gateway.sandboxes.config import SandboxConfig

# This long after a job pod's start timeout, the replica that started it has stopped waiting.
_JOB_MARGIN = timedelta(minutes=2)


@asynccontextmanager
async def open_kubernetes(
    config: SandboxConfig, files: OperatorFiles, gateway_id: str, ownership: Ownership
) -> AsyncIterator[tuple["KubernetesBackend", Claims]]:
    if files.workspaces:
        raise ConfigError(
            f"A pod cannot mount {files.workspaces[0]} from this machine: with Kubernetes, bind "
            "no workspace, and upload or clone into a kept one."
        )
    await asyncio.to_thread(manifests.program_sources)
    async with open_api(config.kubernetes) as api:
        await api.check()
        async with (
            open_isolation(api, config, gateway_id) as isolation,
            aclosing(Claims(api, isolation, config, gateway_id)) as claims,
        ):
            yield KubernetesBackend(api, isolation, config, gateway_id, ownership), claims


class KubernetesBackend:
    """Implements `Backend`."""

    def __init__(
        self,
        api: Api,
        isolation: Isolation,
        config: SandboxConfig,
        gateway_id: str,
        ownership: Ownership,
    ) -> None:
        self._api = api
        self._isolation = isolation
        self._job_lifetime = timedelta(seconds=config.kubernetes.start_timeout_s) + _JOB_MARGIN
        self._gateway_id = gateway_id
        self._ownership = ownership

    async def prepare(self, config: SandboxConfig) -> None:
        await self._isolation.require()

    async def create(self, spec: ContainerSpec) -> Attachment:
        await self._isolation.require()
        manifest = manifests.sandbox_pod(spec, interface_down=self._isolation.interface_down)
        timeout_s = spec.config.kubernetes.start_timeout_s
        pod = await start_pod(self._api, manifest, timeout_s, status.is_running)
        await self._isolation.check(spec.name)
        return await self._open_channel(pod)

    async def attach(self, name: str) -> Attachment:
        pod = await self._api.get(f"pods/{name}")
        if pod is None:
            raise Unavailable("The sandbox's pod is gone.")
        return await self._open_channel(pod)

    async def _open_channel(self, pod: JsonObject) -> Attachment:
        session_id = pod["metadata"]["labels"][SESSION_LABEL]
        on_takeover = functools.partial(self._ownership.lose, session_id)
        epoch = self._ownership.epoch(session_id)
        channel = PodChannel(self._api, pod["metadata"]["name"], epoch, on_takeover)
        await channel.open()
        return channel

    async def remove(self, name: str) -> None:
        await self._api.delete(f"pods/{name}")

    async def list(self, session_id: str | None = None) -> Sequence[Container]:
        selector = f"{GATEWAY_LABEL}={self._gateway_id}"
        selector += f",{SESSION_LABEL}={session_id}" if session_id else ""
        pods = sorted(await self._api.select("pods", selector), key=_created, reverse=True)
        return [
            Container(
                name=pod["metadata"]["name"],
                labels=pod["metadata"]["labels"],
                running=SESSION_LABEL in pod["metadata"]["labels"] and status.is_running(pod),
                starting=not status.is_running(pod) and now() - _created(pod) < self._job_lifetime,
            )
            for pod in pods
            if not status.is_leaving(pod) and not self._is_job_in_progress(pod)
        ]

    def _is_job_in_progress(self, pod: JsonObject) -> bool:
        is_job = SESSION_LABEL not in pod["metadata"]["labels"]
        return is_job and now() - _created(pod) < self._job_lifetime

    async def findings(self) -> Sequence[Finding]:
        try:
            await self._api.check()
        except Unavailable as error:
            return [Finding(part="kubernetes", level="failure", message=error.detail)]
        message = f"Kubernetes answers at {self._api.server}, for {self._api.namespace}."
        return [Finding(part="kubernetes", level="ok", message=message), self._isolation.finding()]


def _created(pod: JsonObject) -> datetime:
    return datetime.fromisoformat(pod["metadata"]["creationTimestamp"])
