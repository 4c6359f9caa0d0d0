"""Workspaces and sessions' own files as PersistentVolumeClaims.

A workspace's claim is its base, and only pods of ours mount it. It has a label for each session
that has notes or stages there. A sandbox mounts a claim of its session's own.
"""

import asyncio
import functools
import time
from collections.abc import Collection, Sequence
from contextlib import suppress

import structlog

from gateway.core.boundary import BoundaryRules
from gateway.core.errors import CallgateError, NotFound, Unavailable
from gateway.core.sessions import SANDBOX_HOME, WORKSPACE_ROOT, Session, Workspace
from gateway.core.values import JsonObject
from gateway.sandboxes.backends.base import GATEWAY_LABEL, SESSION_LABEL, Mount, User
from gateway.sandboxes.backends.kubernetes import claim_files, manifests, status
from gateway.sandboxes.backends.kubernetes.api import CLAIMS, Api
from gateway.sandboxes.backends.kubernetes.claim_files import BASE, RELEASED_HOMES, STORAGE
from gateway.sandboxes.backends.kubernetes.isolation import Isolation
from gateway.sandboxes.backends.kubernetes.keeper_pods import KeeperPods
from gateway.sandboxes.backends.kubernetes.pods import job_name, run_job
from gateway.sandboxes.backends.kubernetes.tracker import ClaimMountTracker
from gateway.sandboxes.config import CACHE_DIR, SandboxConfig
from gateway.sandboxes.keepers.remote import RemoteKeepers
from gateway.sandboxes.mounts.base_mounts import BaseMounts, limits_of_rules, seen_by
from gateway.sandboxes.sync.base_tree import Base

log = structlog.get_logger()

# Each is followed by a session's id. Release 0.1 set the second, for the home that it kept there.
_NOTES_LABEL, _HOME_LABEL = _PREFIXES = "notes.callgate/", "home.callgate/"
# In a session's claim.
_FOLDERS = {WORKSPACE_ROOT: "workspace", SANDBOX_HOME: "home", CACHE_DIR: "cache"}
_CLEANUPS_AT_ONCE = 8
_SWEEP_EVERY_S = 30


class Claims:
    """Implements `Volumes`. `config` is for the pods of ours that mount claims."""

    def __init__(
        self, api: Api, isolation: Isolation, config: SandboxConfig, gateway_id: str
    ) -> None:
        self._api = api
        self._isolation = isolation
        self._config = config
        self._gateway_id = gateway_id
        self._ours = f"{GATEWAY_LABEL}={gateway_id}"
        self._keeper_pods = KeeperPods(api, config, gateway_id)
        self.keepers = RemoteKeepers(self._keeper_pods.connect)
        self.change_storage = STORAGE.changes
        self.copy_folders = STORAGE.copies
        # By session: the task that is deleting what it left in its workspace's claim.
        self._cleanups: dict[str, asyncio.Task[None]] = {}
        self._cleanup_limit = asyncio.Semaphore(_CLEANUPS_AT_ONCE)
        self._next_sweep = 0.0

    @property
    def identity(self) -> tuple[str, str]:
        advice = "Give every replica the same backend and namespace: the others have IDENTITY."
        return f"kubernetes/{self._config.kubernetes.namespace}", advice

    def find_bases(
        self, session: Session, rules: BoundaryRules, config: SandboxConfig
    ) -> tuple[Base, ...]:
        owner = _user(self._config)
        base = Base(
            BASE, WORKSPACE_ROOT, owner, config.scratch_names, frozenset(), config.max_files
        )
        return (seen_by(session, base, STORAGE),)

    async def tracker(
        self, session: Session, rules: BoundaryRules, config: SandboxConfig
    ) -> ClaimMountTracker:
        claim = manifests.session_claim_name(self._gateway_id, session.id)
        mounts = tuple(
            Mount(f"{claim}/{folder}", target, read_only=False)
            for target, folder in _FOLDERS.items()
        )
        bases = self.find_bases(session, rules, config)
        base = BaseMounts(_user(config), (), mounts, _unenforced(rules, config), bases)
        return ClaimMountTracker(base, rules, self._isolation)

    async def provide_workspace(self, session: Session, config: SandboxConfig) -> None:
        await self._isolation.require()
        if cleanup := self._cleanups.get(session.id):
            await asyncio.wait([cleanup])
        wanted = manifests.claim(self._gateway_id, session.workspace, config)
        wanted["metadata"]["labels"][_NOTES_LABEL + session.id] = ""
        claim = await self._provide(wanted, config)
        own = await self._provide(
            manifests.session_claim(self._gateway_id, session.id, config), config
        )
        if _HOME_LABEL + session.id in claim["metadata"]["labels"]:
            await self._move_home(session.id, claim, own)

    async def provide(
        self, session: Session, base: BaseMounts, mounts: Sequence[Mount], config: SandboxConfig
    ) -> Sequence[Mount]:
        """The pod makes its own folders."""
        return mounts

    async def sessions_with_homes(self) -> set[str]:
        found = set()
        for claim in await self._api.select(CLAIMS, self._ours):
            labels = {} if status.is_leaving(claim) else claim["metadata"]["labels"]
            found |= {name.partition("/")[2] for name in labels if name.startswith(_PREFIXES)}
            found |= {labels[SESSION_LABEL]} if SESSION_LABEL in labels else set()
        return found

    async def delete_home(self, session_id: str) -> None:
        """What needs a keeper goes in the background. A sweep repeats that if it fails."""
        own = manifests.session_claim_name(self._gateway_id, session_id)
        await self._api.delete(f"{CLAIMS}/{own}")
        if session_id not in self._cleanups:
            task = self._cleanups[session_id] = asyncio.create_task(self._clean(session_id))
            task.add_done_callback(functools.partial(self._cleaned, session_id))

    async def delete_workspace(self, workspace: Workspace) -> None:
        name = manifests.claim_name(self._gateway_id, workspace)
        await self._api.delete(f"{CLAIMS}/{name}")
        await self.keepers.close(workspace)
        # Kubernetes keeps a claim for as long as any pod names it, even one that has finished.
        for pod in await self._api.select("pods", f"{manifests.CLAIM_LABEL}={name}"):
            await self._api.delete(f"pods/{pod['metadata']['name']}")

    async def drop_empty_workspaces(self, in_use: Collection[Workspace]) -> None:
        """It would take a pod to tell whether a claim is empty, so they are all kept."""

    async def tidy(self) -> None:
        if time.monotonic() >= self._next_sweep:
            self._next_sweep = time.monotonic() + _SWEEP_EVERY_S
            await self._keeper_pods.sweep()

    async def aclose(self) -> None:
        cleanups = tuple(self._cleanups.values())
        for task in cleanups:
            task.cancel()
        await asyncio.gather(*cleanups, return_exceptions=True)
        await self.keepers.aclose()

    async def _provide(self, wanted: JsonObject, config: SandboxConfig) -> JsonObject:
        """Makes the claim, or gives its labels to the one that exists."""
        name, labels = wanted["metadata"]["name"], wanted["metadata"]["labels"]
        with suppress(TimeoutError):
            async with asyncio.timeout(config.kubernetes.start_timeout_s):
                while True:
                    claim = await self._api.set_labels(f"{CLAIMS}/{name}", labels)
                    claim = claim or await self._api.create(CLAIMS, wanted)
                    if claim and not status.is_leaving(claim):
                        return claim
                    await asyncio.sleep(0.25)
        raise Unavailable(f"An earlier claim named {name} is still being deleted.")

    async def _move_home(self, session_id: str, claim: JsonObject, own: JsonObject) -> None:
        """A pod of its own does this, so that no sandbox's pod has the workspace's claim."""
        name, home = claim["metadata"]["name"], f"{manifests.SESSION_ROOT}/{_FOLDERS[SANDBOX_HOME]}"
        command = manifests.program("move_home", RELEASED_HOMES / session_id, home)
        pod = manifests.session_job_pod(job_name("cleanup"), own, self._config, command, name)
        await run_job(self._api, pod, self._config.kubernetes.start_timeout_s)
        await self._api.set_labels(f"{CLAIMS}/{name}", {_HOME_LABEL + session_id: None})

    async def _clean(self, session_id: str) -> None:
        labels = [prefix + session_id for prefix in _PREFIXES]
        try:
            async with self._cleanup_limit:
                for label in labels:
                    for claim in await self._api.select(CLAIMS, f"{self._ours},{label}"):
                        keeper = self.keepers.of(manifests.workspace_of(claim))
                        await asyncio.to_thread(keeper.run, claim_files.delete_session, session_id)
                        path = f"{CLAIMS}/{claim['metadata']['name']}"
                        await self._api.set_labels(path, dict.fromkeys(labels))
        except NotFound:
            pass  # The whole workspace has been deleted.
        except (CallgateError, OSError) as error:
            log.warning("sandbox.home_not_deleted", session_id=session_id, reason=str(error))

    def _cleaned(self, session_id: str, task: asyncio.Task[None]) -> None:
        del self._cleanups[session_id]


def _user(config: SandboxConfig) -> User:
    return User(config.kubernetes.user, config.kubernetes.user)


def _unenforced(rules: BoundaryRules, config: SandboxConfig) -> tuple[str, ...]:
    return (
        *limits_of_rules(rules, [WORKSPACE_ROOT], ()),
        *(
            f"The additional directory {folder} is on the gateway's machine: not mounted."
            for folder in rules.additional_directories
        ),
        f"The limit of {config.processes} processes is not applied: on Kubernetes only the "
        "kubelet's podPidsLimit sets one.",
    )
