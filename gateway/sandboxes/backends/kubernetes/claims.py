"""Workspaces and sessions' own files as PersistentVolumeClaims.

A workspace's claim is its base, and only pods of ours mount it. A sandbox mounts a claim of its
session's own.
"""

import asyncio
import time
from collections.abc import Collection, Sequence
from contextlib import suppress

from gateway.core.boundary import BoundaryRules
from gateway.core.errors import Unavailable
from gateway.core.sessions import WORKSPACE_ROOT, Session, Workspace
from gateway.core.values import JsonObject
from gateway.sandboxes.backends.base import GATEWAY_LABEL, Mount, User
from gateway.sandboxes.backends.kubernetes import manifests, status
from gateway.sandboxes.backends.kubernetes.api import CLAIMS, Api
from gateway.sandboxes.backends.kubernetes.claim_files import BASE, STORAGE
from gateway.sandboxes.backends.kubernetes.cleanup import (
    HOME_LABEL,
    NOTES_LABEL,
    Cleanup,
    sessions_in,
)
from gateway.sandboxes.backends.kubernetes.disk import ClaimDisk
from gateway.sandboxes.backends.kubernetes.isolation import Isolation
from gateway.sandboxes.backends.kubernetes.keeper_pods import KeeperPods
from gateway.sandboxes.backends.kubernetes.pods import job_name, run_job
from gateway.sandboxes.backends.kubernetes.tracker import ClaimMountTracker
from gateway.sandboxes.config import SandboxConfig
from gateway.sandboxes.keepers.remote import RemoteKeepers
from gateway.sandboxes.mounts.base_mounts import BaseMounts, limits_of_rules, seen_by
from gateway.sandboxes.sync.base_tree import Base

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
        self._keeper_pods = KeeperPods(api, config, gateway_id)
        self.keepers = RemoteKeepers(self._keeper_pods.connect)
        self.change_storage = STORAGE.changes
        self.copy_folders = STORAGE.copies
        self._cleanup = Cleanup(api, self.keepers, gateway_id)
        self.disk = ClaimDisk(api, self._cleanup, gateway_id)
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
            for target, folder in manifests.SESSION_FOLDERS.items()
        )
        bases = self.find_bases(session, rules, config)
        base = BaseMounts(_user(config), (), mounts, _unenforced(rules), bases)
        return ClaimMountTracker(base, rules, self._isolation)

    async def provide_workspace(self, session: Session, config: SandboxConfig) -> None:
        await self._isolation.require()
        await self._cleanup.wait_for(session.id)
        wanted = manifests.claim(self._gateway_id, session.workspace, config)
        wanted["metadata"]["labels"][NOTES_LABEL + session.id] = ""
        claim = await self._provide(wanted, config)
        await self._provide(manifests.session_claim(self._gateway_id, session.id, config), config)
        if HOME_LABEL + session.id in claim["metadata"]["labels"]:
            await self._move_home(session, config.kubernetes.user)

    async def provide(
        self, session: Session, base: BaseMounts, mounts: Sequence[Mount], config: SandboxConfig
    ) -> Sequence[Mount]:
        """The pod makes its own folders."""
        return mounts

    async def sessions_with_homes(self) -> set[str]:
        claims = await self._api.select(CLAIMS, f"{GATEWAY_LABEL}={self._gateway_id}")
        return {each for claim in claims for each in sessions_in(claim)}

    async def delete_home(self, session_id: str) -> None:
        await self._cleanup.delete_session(session_id)

    async def delete_workspace(self, workspace: Workspace) -> None:
        await self._cleanup.delete_workspace(workspace)

    async def drop_empty_workspaces(self, in_use: Collection[Workspace]) -> None:
        """It takes a keeper to tell, so an empty one is dropped with its last session."""

    async def tidy(self) -> None:
        if time.monotonic() >= self._next_sweep:
            self._next_sweep = time.monotonic() + _SWEEP_EVERY_S
            await self._keeper_pods.sweep()

    async def aclose(self) -> None:
        await self._cleanup.aclose()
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

    async def _move_home(self, session: Session, user: int) -> None:
        name, config = job_name("cleanup"), self._config
        pod = manifests.home_moving_pod(name, self._gateway_id, session, user, config)
        await run_job(self._api, pod, config.kubernetes.start_timeout_s)
        claim = manifests.claim_name(self._gateway_id, session.workspace)
        await self._api.set_labels(f"{CLAIMS}/{claim}", {HOME_LABEL + session.id: None})


def _user(config: SandboxConfig) -> User:
    return User(config.kubernetes.user, config.kubernetes.user)


def _unenforced(rules: BoundaryRules) -> tuple[str, ...]:
    return (
        *limits_of_rules(rules, [WORKSPACE_ROOT], ()),
        *(
            f"The additional directory {folder} is on the gateway's machine: not mounted."
            for folder in rules.additional_directories
        ),
    )
