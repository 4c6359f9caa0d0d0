"""Workspaces as PersistentVolumeClaims.

Each claim holds a `workspace` folder, and a `homes/<session>` folder for each of its sessions.
The gateway cannot see into a claim, so it mounts no masks. A label on the claim records each home.
"""

import asyncio
import functools
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress

import structlog

from gateway.core.boundary import BoundaryRules
from gateway.core.errors import CallgateError, Unavailable
from gateway.core.path_pattern import PathPattern
from gateway.core.sessions import SANDBOX_HOME, WORKSPACE_ROOT, Session, Workspace
from gateway.sandboxes.backends.base import GATEWAY_LABEL, Mount, User
from gateway.sandboxes.backends.kubernetes import manifests, status
from gateway.sandboxes.backends.kubernetes.api import Api
from gateway.sandboxes.backends.kubernetes.isolation import Isolation
from gateway.sandboxes.backends.kubernetes.pods import job_name, run_job
from gateway.sandboxes.config import SandboxConfig
from gateway.sandboxes.mounts.base_mounts import BaseMounts
from gateway.sandboxes.mounts.tracker import MountSet

log = structlog.get_logger()

_CLAIMS = "persistentvolumeclaims"
_HOME_LABEL = "home.callgate/"
_REMOVE = '[ ! -e "$1" ] || { chmod -R u+rwx "$1"; rm -rf "$1"; }'
_CLEANUPS_AT_ONCE = 8


class ClaimMountTracker:
    """Implements `MountTracker`. Its mounts depend on the rules alone."""

    def __init__(
        self, base: BaseMounts, rules: BoundaryRules, mount_set: MountSet, isolation: Isolation
    ) -> None:
        self.base = base
        self.rules = rules
        self.lost: str | None = None
        self.missed = False
        self.on_change: Callable[[], None] = lambda: None
        self._mount_set = mount_set
        self._isolation = isolation
        self._held = False

    @property
    def unchanged(self) -> bool:
        return not self._isolation.breached

    async def mount_set(self) -> MountSet:
        if self._held and self._isolation.breached:
            raise Unavailable("The cluster no longer keeps sandboxes off the network.")
        return self._mount_set

    def hold(self, mount_set: MountSet) -> None:
        self._held = True
        self._isolation.breach_listeners.add(self._breached)

    def close(self) -> None:
        self._held = False
        self._isolation.breach_listeners.discard(self._breached)

    def _breached(self) -> None:
        """A running call or a background job must not keep the network until the next call."""
        self.on_change()


class Claims:
    """Implements `Volumes`."""

    def __init__(
        self, api: Api, isolation: Isolation, config: SandboxConfig, gateway_id: str
    ) -> None:
        self._api = api
        self._isolation = isolation
        self._config = config
        self._gateway_id = gateway_id
        self._ours = f"{GATEWAY_LABEL}={gateway_id}"
        self.change_storage = self.copy_folders = self.find_bases = None
        # By session: the claim, and the task that is deleting the session's home in it.
        self._cleanups: dict[str, tuple[str, asyncio.Task[None]]] = {}
        self._cleanup_limit = asyncio.Semaphore(_CLEANUPS_AT_ONCE)

    @property
    def identity(self) -> tuple[str, str]:
        advice = "Give every replica the same backend and namespace: the others have IDENTITY."
        return f"kubernetes/{self._config.kubernetes.namespace}", advice

    async def tracker(
        self, session: Session, rules: BoundaryRules, config: SandboxConfig
    ) -> ClaimMountTracker:
        claim = manifests.claim_name(self._gateway_id, session.workspace)
        mount_set = MountSet(
            mounts=(
                Mount(f"{claim}/workspace", WORKSPACE_ROOT, rules.workspace_read_only),
                Mount(f"{claim}/homes/{session.id}", SANDBOX_HOME, read_only=False),
            ),
            masked=(),
            read_only=(WORKSPACE_ROOT,) if rules.workspace_read_only else (),
            anchors={},
            git_excludes=(),
            unenforced=tuple(_unenforced(rules, config)),
        )
        user = User(config.kubernetes.user, config.kubernetes.user)
        return ClaimMountTracker(BaseMounts(user, (), (), ()), rules, mount_set, self._isolation)

    async def provide(
        self, session: Session, base: BaseMounts, mounts: Sequence[Mount], config: SandboxConfig
    ) -> Sequence[Mount]:
        if cleanup := self._cleanups.get(session.id):
            await asyncio.wait([cleanup[1]])
        wanted = manifests.claim(self._gateway_id, session.workspace, config)
        path, home = f"{_CLAIMS}/{wanted['metadata']['name']}", _HOME_LABEL + session.id
        wanted["metadata"]["labels"][home] = ""
        with suppress(TimeoutError):
            async with asyncio.timeout(config.kubernetes.start_timeout_s):
                while True:
                    claim = await self._api.set_label(path, home, "")
                    claim = claim or await self._api.create(_CLAIMS, wanted)
                    if claim and not status.is_leaving(claim):
                        return mounts
                    await asyncio.sleep(0.25)
        raise Unavailable("The claim of an earlier workspace of this name is still being deleted.")

    async def sessions_with_homes(self) -> set[str]:
        return {
            label.removeprefix(_HOME_LABEL)
            for claim in await self._api.select(_CLAIMS, self._ours)
            for label in claim["metadata"]["labels"]
            if label.startswith(_HOME_LABEL)
        }

    async def delete_home(self, session_id: str) -> None:
        """This needs a pod, so it runs in the background. A sweep repeats it if it fails."""
        for claim in await self._api.select(_CLAIMS, f"{self._ours},{_HOME_LABEL}{session_id}"):
            if session_id not in self._cleanups and not status.is_leaving(claim):
                name = claim["metadata"]["name"]
                task = asyncio.create_task(self._clean(name, session_id))
                self._cleanups[session_id] = (name, task)
                task.add_done_callback(functools.partial(self._cleaned, session_id))

    async def delete_workspace(self, workspace: Workspace) -> None:
        name = manifests.claim_name(self._gateway_id, workspace)
        await _cancel([task for claim, task in self._cleanups.values() if claim == name])
        await self._api.delete(f"{_CLAIMS}/{name}")
        # Kubernetes keeps a claim for as long as any pod names it, even one that has finished.
        for pod in await self._api.select("pods", f"{manifests.CLAIM_LABEL}={name}"):
            await self._api.delete(f"pods/{pod['metadata']['name']}")

    async def drop_empty_workspaces(self, in_use: Collection[Workspace]) -> None:
        """The gateway cannot tell whether a claim is empty, so it keeps them all."""

    async def tidy(self) -> None:
        """These trackers have no resources to free."""

    async def aclose(self) -> None:
        await _cancel([task for _, task in self._cleanups.values()])

    async def _clean(self, claim: str, session_id: str) -> None:
        labels = {GATEWAY_LABEL: self._gateway_id, manifests.ROLE_LABEL: "cleanup"}
        command = ["bash", "-c", _REMOVE, "-", f"{manifests.CLAIM_ROOT}/homes/{session_id}"]
        pod = manifests.job_pod(job_name("cleanup"), labels, self._config, command, claimed=claim)
        try:
            async with self._cleanup_limit:
                await run_job(self._api, pod, self._config.kubernetes.start_timeout_s)
            await self._api.set_label(f"{_CLAIMS}/{claim}", _HOME_LABEL + session_id, None)
        except CallgateError as error:
            log.warning("sandbox.home_not_deleted", session_id=session_id, reason=error.detail)

    def _cleaned(self, session_id: str, task: asyncio.Task[None]) -> None:
        del self._cleanups[session_id]


async def _cancel(tasks: Sequence[asyncio.Task[None]]) -> None:
    for task in tasks:
        task.cancel()
    if tasks:
        await asyncio.wait(tasks)


def _unenforced(rules: BoundaryRules, config: SandboxConfig) -> Iterator[str]:
    if named := _rules((*rules.read_denied, *rules.secrets)):
        yield f"Kubernetes sandboxes have no masks, so a program can read what these deny: {named}."
    writable = [
        pattern
        for pattern in rules.edit_denied
        if not (rules.workspace_read_only and f"{pattern.root}/".startswith(f"{WORKSPACE_ROOT}/"))
    ]
    if named := _rules(writable):
        yield f"Kubernetes sandboxes have no read-only masks, so a program can change: {named}."
    for folder in rules.additional_directories:
        yield f"The additional directory {folder} is on the gateway's machine: not mounted."
    yield (
        f"The limit of {config.processes} processes is not applied: on Kubernetes only the "
        "kubelet's podPidsLimit sets one."
    )


def _rules(patterns: Sequence[PathPattern]) -> str:
    return ", ".join(dict.fromkeys(pattern.rule for pattern in patterns))
