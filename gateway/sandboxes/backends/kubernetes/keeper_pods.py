"""The pods that mount workspaces' claims. Each replica runs its keeper of a workspace in one.

A pod is started when a keeper is wanted, and exits by itself once none has run for a while.
"""

import asyncio
import time
from contextlib import aclosing

from gateway.core.errors import NotFound, Unavailable
from gateway.core.sessions import Workspace
from gateway.core.text import shorten, visible
from gateway.core.values import JsonObject
from gateway.sandboxes.backends.base import GATEWAY_LABEL
from gateway.sandboxes.backends.kubernetes import manifests, status
from gateway.sandboxes.backends.kubernetes.api import CLAIMS, Api
from gateway.sandboxes.backends.kubernetes.exec_stream import ExecStream
from gateway.sandboxes.backends.kubernetes.manifests import KEEPER, ROLE_LABEL
from gateway.sandboxes.backends.kubernetes.pods import start_pod
from gateway.sandboxes.config import SandboxConfig

# A pod's status says that it runs for some seconds after it has exited.
_STATUS_LAG_S = 15
_KILLED = 137


class KeeperPods:
    def __init__(self, api: Api, config: SandboxConfig, gateway_id: str) -> None:
        self._api = api
        self._config = config
        self._gateway_id = gateway_id
        self._timeout_s = config.kubernetes.start_timeout_s

    async def connect(self, workspace: Workspace) -> ExecStream:
        """It makes no claim, so a late request cannot bring a deleted workspace back."""
        give_up = None
        while True:
            pod = await self._running_pod(workspace)
            try:
                return await self._exec(pod)
            except _Gone as gone:
                give_up = give_up or time.monotonic() + _STATUS_LAG_S
                if time.monotonic() > give_up:
                    raise Unavailable(str(gone)) from None
            await asyncio.sleep(0.5)

    async def sweep(self) -> None:
        """Removes those that have exited or could not start, since each holds on to its claim."""
        ours = f"{GATEWAY_LABEL}={self._gateway_id},{ROLE_LABEL}={KEEPER}"
        for pod in await self._api.select("pods", ours, "status.phase!=Running"):
            if status.has_finished(pod) or status.age_s(pod) > 2 * self._timeout_s:
                await self._delete(pod)

    async def _running_pod(self, workspace: Workspace) -> str:
        claim = await self._api.find(CLAIMS, manifests.claim_name(self._gateway_id, workspace))
        if claim is None or status.is_leaving(claim):
            raise NotFound(f"The workspace {workspace.name!r} has no files.")
        manifest = manifests.keeper_pod(self._gateway_id, claim, self._config)
        name: str = manifest["metadata"]["name"]
        if pod := await self._api.get(f"pods/{name}"):
            if status.is_running(pod):
                return name
            if status.will_not_run(pod):
                await self._delete(pod)
                await self._wait_until_gone(pod)
        await start_pod(self._api, manifest, self._timeout_s, status.is_running)
        return name

    async def _exec(self, pod: str) -> ExecStream:
        try:
            stream = await ExecStream.open(self._api, pod, KEEPER, manifests.keeper_command())
        except Unavailable as error:
            raise _Gone(error.detail) from error
        try:
            async with asyncio.timeout(self._timeout_s):
                if await stream.answers():
                    return stream
        except TimeoutError:
            stream.close()
            raise Unavailable(f"The keeper in the pod {pod} does not answer.") from None
        except BaseException:
            stream.close()
            raise
        stream.close()
        if stream.exit_code in (None, _KILLED):
            raise _Gone(f"The pod {pod} ended before its keeper started.")
        why = shorten(visible(stream.stderr.strip().rpartition("\n")[2]), 400).rstrip(".")
        image = self._config.kubernetes.keeper_image
        raise Unavailable(f"The workspace's keeper did not start from the image {image}. {why}.")

    async def _delete(self, pod: JsonObject) -> None:
        """Another replica may have put a new one in its place, under the same name."""
        await self._api.delete_if("pods", pod, "uid")

    async def _wait_until_gone(self, pod: JsonObject) -> None:
        name, uid = pod["metadata"]["name"], pod["metadata"]["uid"]
        try:
            async with (
                asyncio.timeout(self._timeout_s),
                aclosing(self._api.follow_pod(name)) as changes,
            ):
                async for latest in changes:
                    if latest["metadata"]["uid"] != uid:
                        return
        except TimeoutError:
            raise Unavailable(f"The pod {name} is still being deleted: check its node.") from None


class _Gone(Exception):
    """The exec found no container. The pod may just have exited."""
