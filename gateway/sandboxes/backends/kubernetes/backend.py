"""Sandboxes as pods in one namespace."""

import asyncio
import functools
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager

from gateway.core.errors import ConfigError, Unavailable
from gateway.core.health import Finding
from gateway.core.operator_files import OperatorFiles
from gateway.core.values import JsonObject
from gateway.sandboxes.backends.base import (
    GATEWAY_LABEL,
    SESSION_LABEL,
    Attachment,
    Container,
    ContainerSpec,
    Ownership,
)
from gateway.sandboxes.backends.kubernetes import claim_files, manifests, status
from gateway.sandboxes.backends.kubernetes.api import Api, open_api
from gateway.sandboxes.backends.kubernetes.channel import PodChannel
from gateway.sandboxes.backends.kubernetes.claims import Claims
from gateway.sandboxes.backends.kubernetes.isolation import Isolation, open_isolation
from gateway.sandboxes.backends.kubernetes.pods import start_pod
from gateway.sandboxes.config import SandboxConfig

# This long after a job pod's start timeout, the replica that started it has stopped waiting.
_JOB_MARGIN_S = 120


@asynccontextmanager
async def open_kubernetes(
    configs: Sequence[SandboxConfig], files: OperatorFiles, gateway_id: str, ownership: Ownership
) -> AsyncIterator[tuple["KubernetesBackend", Claims]]:
    """`configs` are the gateway's own, then each profile's."""
    config = configs[0]
    if files.workspaces:
        raise ConfigError(
            f"A pod cannot mount {files.workspaces[0]} from this machine: with Kubernetes, bind "
            "no workspace, and upload or clone into a kept one."
        )
    await asyncio.to_thread(manifests.program_sources)
    await asyncio.to_thread(claim_files.build)
    async with open_api(config.kubernetes) as api:
        await api.check()
        for_claims = manifests.for_any_claim(configs)
        async with (
            open_isolation(api, config, gateway_id) as isolation,
            aclosing(Claims(api, isolation, for_claims, gateway_id)) as claims,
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
        self._job_lifetime_s = config.kubernetes.start_timeout_s + _JOB_MARGIN_S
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
        if manifests.CLAIM_LABEL in pod["metadata"]["labels"]:
            # Taken for a copy, the workspace itself would lose every file that the rules hide.
            raise Unavailable("The sandbox's pod is an earlier release's, and has no copy.")
        return await self._open_channel(pod)

    async def _open_channel(self, pod: JsonObject) -> Attachment:
        session_id = pod["metadata"]["labels"][SESSION_LABEL]
        on_takeover = functools.partial(self._ownership.lose, session_id)
        epoch = self._ownership.epoch(session_id)
        channel = PodChannel(self._api, pod["metadata"]["name"], epoch, on_takeover)
        await channel.open()
        return channel

    def reattaching(self, name: str) -> None:
        """A `PodChannel` resumes by itself."""

    async def remove(self, name: str) -> None:
        await self._api.delete(f"pods/{name}")

    async def list(self, session_id: str | None = None) -> Sequence[Container]:
        selector = f"{GATEWAY_LABEL}={self._gateway_id},{manifests.ROLE_LABEL}!={manifests.KEEPER}"
        selector += f",{SESSION_LABEL}={session_id}" if session_id else ""
        pods = sorted(await self._api.select("pods", selector), key=status.age_s)
        return [
            Container(
                name=pod["metadata"]["name"],
                labels=pod["metadata"]["labels"],
                running=SESSION_LABEL in pod["metadata"]["labels"] and status.is_running(pod),
                starting=not status.is_running(pod) and status.age_s(pod) < self._job_lifetime_s,
            )
            for pod in pods
            if not status.is_leaving(pod) and not self._is_job_in_progress(pod)
        ]

    def _is_job_in_progress(self, pod: JsonObject) -> bool:
        is_job = SESSION_LABEL not in pod["metadata"]["labels"]
        return is_job and status.age_s(pod) < self._job_lifetime_s

    async def findings(self) -> Sequence[Finding]:
        try:
            await self._api.check()
        except Unavailable as error:
            return [Finding(part="kubernetes", level="failure", message=error.detail)]
        message = f"Kubernetes answers at {self._api.server}, for {self._api.namespace}."
        return [Finding(part="kubernetes", level="ok", message=message), self._isolation.finding()]
