"""Deletes what sessions and workspaces have in claims.

A workspace's claim has a label for each session that has files there, so a sweep can find them
without a pod.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import structlog

from gateway.core.errors import CallgateError, NotFound
from gateway.core.keepers import KeeperLost, Result
from gateway.core.sessions import Workspace
from gateway.core.values import JsonObject
from gateway.sandboxes.backends.base import GATEWAY_LABEL, SESSION_LABEL
from gateway.sandboxes.backends.kubernetes import claim_files, manifests, status
from gateway.sandboxes.backends.kubernetes.api import CLAIMS, Api
from gateway.sandboxes.keepers.remote import RemoteKeepers

log = structlog.get_logger()

# Each is followed by a session's id. Release 0.1 set the second, for the home that it kept there.
NOTES_LABEL, HOME_LABEL = _PREFIXES = "notes.callgate/", "home.callgate/"
_AT_ONCE = 8


def sessions_in(claim: JsonObject) -> set[str]:
    labels = {} if status.is_leaving(claim) else claim["metadata"]["labels"]
    if SESSION_LABEL in labels:
        return {labels[SESSION_LABEL]}
    return {name.partition("/")[2] for name in labels if name.startswith(_PREFIXES)}


class Cleanup:
    def __init__(self, api: Api, keepers: RemoteKeepers, gateway_id: str) -> None:
        self._api = api
        self._keepers = keepers
        self._gateway_id = gateway_id
        # By session id.
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._turns = asyncio.Semaphore(_AT_ONCE)
        # Each may wait minutes for a keeper's pod, which the loop's own threads must not.
        self._threads = ThreadPoolExecutor(2 * _AT_ONCE, "cleanup")

    async def delete_session(self, session_id: str) -> None:
        """What needs a keeper goes in the background. A sweep repeats that if it fails."""
        await self._delete_own_claim(session_id)
        if session_id not in self._tasks:
            task = self._tasks[session_id] = asyncio.create_task(self._clean(session_id))
            task.add_done_callback(lambda _: self._tasks.pop(session_id))

    async def wait_for(self, session_id: str) -> None:
        if task := self._tasks.get(session_id):
            await asyncio.wait([task])

    async def delete_copy(self, session_id: str) -> None:
        """With the home, for a session that may go on."""
        for claim in await self._claims_with(NOTES_LABEL + session_id):
            await self._at(claim, claim_files.delete_notes, session_id)
        await self._delete_own_claim(session_id)

    async def delete_workspace(self, workspace: Workspace) -> None:
        await self._api.delete(f"{CLAIMS}/{manifests.claim_name(self._gateway_id, workspace)}")
        await self._delete_pods(workspace)

    async def aclose(self) -> None:
        tasks = tuple(self._tasks.values())
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        self._threads.shutdown(wait=False)

    async def _clean(self, session_id: str) -> None:
        labels = dict.fromkeys(prefix + session_id for prefix in _PREFIXES)
        try:
            async with self._turns:
                for label in labels:
                    for claim in await self._claims_with(label):
                        empty = await self._at(claim, claim_files.delete_session, session_id)
                        if empty and await self._drop_if_unwanted(claim, session_id):
                            continue
                        await self._api.set_labels(f"{CLAIMS}/{claim['metadata']['name']}", labels)
        except (CallgateError, OSError) as error:
            log.warning("sandbox.home_not_deleted", session_id=session_id, reason=str(error))

    async def _drop_if_unwanted(self, claim: JsonObject, session_id: str) -> bool:
        """The database knows nothing of a spare's workspace, so nothing else would delete it.

        The session's label stays meanwhile, so that a sweep finds the claim if this fails.
        """
        workspace = manifests.workspace_of(claim)
        if not workspace.fresh or sessions_in(claim) != {session_id}:
            return False
        latest = await self._api.find(CLAIMS, claim["metadata"]["name"])
        if latest is None or sessions_in(latest) != {session_id}:
            return False
        # A session that has just joined has changed its labels, and so its version.
        if await self._api.delete_if(CLAIMS, latest, "resourceVersion"):
            await self._delete_pods(workspace)
        return True

    async def _at(
        self, claim: JsonObject, work: Callable[[str], Result], session_id: str
    ) -> Result | None:
        """Has the claim's keeper do it. None if the whole claim is being deleted."""
        keeper, loop = self._keepers.of(manifests.workspace_of(claim)), asyncio.get_running_loop()
        try:
            return await loop.run_in_executor(self._threads, keeper.run, work, session_id)
        except NotFound:
            return None
        except KeeperLost:
            latest = await self._api.find(CLAIMS, claim["metadata"]["name"])
            if latest and not status.is_leaving(latest):
                raise
            return None

    async def _claims_with(self, label: str) -> list[JsonObject]:
        return await self._api.select(CLAIMS, f"{GATEWAY_LABEL}={self._gateway_id},{label}")

    async def _delete_own_claim(self, session_id: str) -> None:
        name = manifests.session_claim_name(self._gateway_id, session_id)
        await self._api.delete(f"{CLAIMS}/{name}")

    async def _delete_pods(self, workspace: Workspace) -> None:
        """Kubernetes keeps a claim for as long as any pod names it, even one that has finished."""
        await self._keepers.close(workspace)
        name = manifests.claim_name(self._gateway_id, workspace)
        for pod in await self._api.select("pods", f"{manifests.CLAIM_LABEL}={name}"):
            await self._api.delete(f"pods/{pod['metadata']['name']}")
