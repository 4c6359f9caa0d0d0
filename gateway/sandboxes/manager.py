"""Every session's sandbox."""

import asyncio
import ctypes
import hashlib
import socket
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager, closing, suppress
from dataclasses import replace

import structlog

from gateway.core.boundary import Boundary, BoundaryRules, BoundarySource
from gateway.core.errors import CallgateError, OutcomeUnknown, Unavailable
from gateway.core.health import Finding
from gateway.core.network import ConnectionHandler
from gateway.core.operator_files import OperatorFiles
from gateway.core.sandbox import Sandbox
from gateway.core.sessions import Session, Workspace
from gateway.sandboxes.backends.base import SESSION_LABEL, SPARE_LABEL, Container
from gateway.sandboxes.backends.registry import OpenBackend, open_configured_backend
from gateway.sandboxes.config import SandboxConfig
from gateway.sandboxes.launcher import Launcher, RunningSandbox
from gateway.sandboxes.ownership import Ownership
from gateway.sandboxes.pool import Pool, SessionTemplate
from gateway.sandboxes.session_sandbox import SessionSandbox

log = structlog.get_logger()
# Of these session ids, the ones that have ended or that no replica knows.
EndedAmong = Callable[[Collection[str]], Awaitable[Collection[str]]]

_TIDY_EVERY_S = 5
_LANDLOCK_CREATE_RULESET = 444
_NO_LANDLOCK = "Without Landlock, a call allowed for being read-only is not kept from writing."


@asynccontextmanager
async def open_sandboxes(
    config: SandboxConfig,
    files: OperatorFiles,
    gateway_id: str,
    rules: BoundarySource,
    connections: ConnectionHandler,
    profiles: Mapping[str, SandboxConfig] | None = None,
    lapsed: Callable[[str], bool] = lambda session_id: False,
    open_backend: OpenBackend = open_configured_backend,
) -> AsyncIterator["SandboxManager"]:
    """Does not wait for the image. Leaving removes this replica's containers, but not the homes.

    `lapsed` says that this replica's lease on a session has run out, even if nobody told it so.
    """
    # The same after a restart, so that the spares which a crash left are known for its own.
    replica = hashlib.sha256(f"{socket.gethostname()}:{files.state_dir!a}".encode()).hexdigest()
    ownership = Ownership(replica[:16], lapsed)
    profiles = profiles or {}
    configs = (config, *profiles.values())
    async with open_backend(configs, files, gateway_id, ownership) as (backend, volumes):
        launcher = Launcher(backend, volumes, gateway_id, ownership, connections, config, profiles)
        shortest = min(each.idle_timeout_s for each in configs)
        manager = SandboxManager(launcher, rules, min(_TIDY_EVERY_S, shortest / 4))
        async with aclosing(manager):
            yield manager


class SandboxManager:
    """Implements `gateway.core.sandbox.Sandboxes`."""

    def __init__(self, launcher: Launcher, rules: BoundarySource, tidy_every_s: float) -> None:
        self._launcher = launcher
        self._rules = rules
        self._sandboxes: dict[str, SessionSandbox] = {}
        # A call that was on its way when its session ended must not start a new sandbox.
        self._released: deque[str] = deque(maxlen=1024)
        self._pool = Pool(launcher.config.pool_size)
        self._landlock = _kernel_has_landlock()
        self._closed = False
        self._tidying = asyncio.create_task(self._tidy_forever(tidy_every_s))

    @asynccontextmanager
    async def use(self, session: Session) -> AsyncIterator[Sandbox]:
        rules = await self._rules.boundary_rules(session)
        sandbox = self._sandbox(session)
        running = sandbox.ready(rules) or await self._ensure(sandbox, rules)
        sandbox.enter(running)
        try:
            yield running.runner
        finally:
            sandbox.leave(running)

    @asynccontextmanager
    async def rejoin(self, session: Session, runner_id: str) -> AsyncIterator[Sandbox]:
        sandbox = self._sandboxes.get(session.id)
        running = sandbox.running if sandbox else None
        if sandbox is None or running is None or running.runner.runner_id != runner_id:
            raise OutcomeUnknown("The sandbox that ran this call is gone.")
        sandbox.enter(running)
        try:
            yield running.runner
        finally:
            sandbox.leave(running)

    @property
    def storage_identity(self) -> tuple[str, str]:
        return self._launcher.volumes.identity

    def is_running(self, session_id: str) -> bool:
        sandbox = self._sandboxes.get(session_id)
        return sandbox is not None and sandbox.running is not None

    def take_notices(self, session_id: str) -> Sequence[str]:
        sandbox = self._sandboxes.get(session_id)
        if sandbox is None or sandbox.notice is None:
            return ()
        notice, sandbox.notice = sandbox.notice, None
        return (notice,)

    async def refresh(self, session: Session) -> None:
        if sandbox := self._sandboxes.get(session.id):
            sandbox.session = session
            await self._refresh(sandbox)

    async def refresh_all(self) -> None:
        await asyncio.gather(*map(self._refresh, tuple(self._sandboxes.values())))

    async def boundary(self, session: Session) -> Boundary:
        rules = await self._rules.boundary_rules(session)
        with closing(await self._launcher.tracker(session, rules)) as tracker:
            mount_set = await tracker.mount_set()
        landlock = () if self._landlock else (_NO_LANDLOCK,)
        return Boundary(
            masked=mount_set.masked,
            read_only=mount_set.read_only,
            hosts=tuple(dict.fromkeys((*rules.allowed_hosts, *session.opened_hosts))),
            unenforced=(*rules.unenforced, *mount_set.unenforced, *landlock),
        )

    async def release(self, session: Session) -> None:
        await asyncio.shield(self._launcher.spawn(self._release(session.id)))

    async def delete_workspace(self, workspace: Workspace) -> None:
        """Deletes a kept workspace's files. A bound one is the operator's, and is left alone."""
        if workspace.host_path is not None:
            return
        for sandbox in self._sandboxes.values():
            if sandbox.session.workspace == workspace:
                sandbox.stop("its workspace was deleted")
        await self._launcher.volumes.delete_workspace(workspace)

    async def adopt(self, session: Session, epoch: int = 0) -> None:
        """Takes the session over, with its running container if it has one.

        Whoever was attached is cut off, and so is anyone who comes later with a lower epoch.
        """
        if not self._launcher.ownership.holds(session.id):
            await self.abandon(session.id)  # What an earlier lease left here.
        self._launcher.ownership.begin(session.id, epoch)
        await self._take_over(session, await self._launcher.backend.list(session.id))

    async def abandon(self, session_id: str) -> None:
        """Detaches, and leaves the container and the home to the session's next owner."""
        self._launcher.ownership.lose(session_id)
        if sandbox := self._sandboxes.pop(session_id, None):
            await asyncio.shield(self._launcher.spawn(self._close(sandbox, "it was taken over")))

    async def sweep(self, owned: Mapping[str, Session], ended: EndedAmong | None = None) -> None:
        """Adopts what was left for this replica's sessions, and removes what ended ones left.

        It may run at any time. With no `ended`, every session but those owned has ended.
        """
        launcher, volumes = self._launcher, self._launcher.volumes
        homes = await volumes.sessions_with_homes()
        containers: dict[str, list[Container]] = {}
        for found in await launcher.backend.list():
            containers.setdefault(found.labels.get(SESSION_LABEL, ""), []).append(found)
        await asyncio.gather(
            *(self._take_over(owned[each], containers[each]) for each in containers.keys() & owned)
        )
        others = {*homes, *containers} - {*owned, *self._sandboxes}
        candidates = {each for each in others if not self._is_in_use(containers.get(each, ()))}
        dead = candidates.intersection(await ended(candidates - {""})) if ended else others
        dead |= candidates & {""}
        dead -= self._sandboxes.keys()
        await asyncio.gather(
            *(launcher.remove(found.name) for each in dead for found in containers.get(each, ()))
        )
        for session_id in dead & homes:
            await volumes.delete_home(session_id)
        if others == dead:  # Otherwise any of them could be another replica's.
            sessions = (*owned.values(), *(sandbox.session for sandbox in self._sandboxes.values()))
            await volumes.drop_empty_workspaces({session.workspace for session in sessions})

    async def findings(self) -> list[Finding]:
        landlock = Finding(
            part="landlock",
            level="ok" if self._landlock else "warning",
            message="Landlock confines read-only calls."
            if self._landlock
            else f"{_NO_LANDLOCK} Use Linux 5.13 or later, with Landlock on.",
        )
        return [*await self._launcher.backend.findings(), landlock]

    def take_session(self, template: Session, *, fresh_workspace: bool = False) -> Session:
        """The session to create: `template`, or the same with the id of a sandbox started ahead.

        With `fresh_workspace`, the workspace's name changes too. The pool then fills again with
        sandboxes for sessions like this one.
        """
        if not self._launcher.config.pool_size:
            return template
        wanted = SessionTemplate(template, fresh_workspace)
        spare = self._pool.take(wanted)
        if self._pool.should_become(wanted):
            self._discard_spares()
            self._pool.shape = wanted
        for session in self._pool.mint(self._launcher.room):
            self._launcher.ownership.spares.add(session.id)
            self._launcher.spawn(self._warm(self._sandbox(session)))
        if spare is None:
            return template
        self._launcher.ownership.spares.discard(spare.id)
        self.take_notices(spare.id)
        return replace(template, id=spare.id, workspace=spare.workspace)

    async def aclose(self) -> None:
        self._closed = True
        self._tidying.cancel()
        self._discard_spares()
        sandboxes = tuple(self._sandboxes.values())
        await asyncio.gather(
            *(self._close(sandbox, "the gateway is stopping") for sandbox in sandboxes)
        )
        await self._launcher.finish_tasks()
        await self._launcher.remove_leftovers()

    def _sandbox(self, session: Session) -> SessionSandbox:
        self._launcher.ownership.require(session.id)
        sandbox = self._sandboxes.get(session.id)
        if sandbox is None:
            if self._closed or session.id in self._released:
                raise Unavailable("The session has ended, or the gateway is stopping.")
            sandbox = self._sandboxes[session.id] = SessionSandbox(session, self._launcher)
        sandbox.session = session
        return sandbox

    async def _ensure(self, sandbox: SessionSandbox, rules: BoundaryRules) -> RunningSandbox:
        if sandbox.running is None:
            await self._launcher.backend.prepare(self._launcher.config_for(sandbox.session))
            # A build can take minutes, and the rules may not have stood still.
            rules = await self._rules.boundary_rules(sandbox.session)
        running = await asyncio.shield(self._launcher.spawn(sandbox.ensure(rules)))
        self._landlock = running.runner.landlock
        return running

    async def _refresh(self, sandbox: SessionSandbox) -> None:
        try:
            rules = await self._rules.boundary_rules(sandbox.session)
        except CallgateError:
            sandbox.stop("its rules could not be read")
        else:
            await asyncio.shield(self._launcher.spawn(sandbox.refresh(rules)))

    def _is_in_use(self, containers: Sequence[Container]) -> bool:
        """By another replica, with no session to show for it: a spare, or a clean-up job."""
        own = self._launcher.ownership.replica
        return any(
            (each.running or each.starting)
            and (SESSION_LABEL not in each.labels or each.labels.get(SPARE_LABEL, own) != own)
            for each in containers
        )

    async def _take_over(self, session: Session, containers: Sequence[Container]) -> None:
        """Keeps the newest that runs, which is listed first."""
        launcher = self._launcher
        for container in containers:
            if launcher.has(container.name) or not launcher.ownership.holds(session.id):
                continue
            if not (container.running and await self._attach(session, container)):
                await launcher.remove(container.name)

    async def _attach(self, session: Session, container: Container) -> bool:
        """False if the container is of no use to anyone."""
        try:
            rules = await self._rules.boundary_rules(session)
            sandbox = self._sandbox(session)
            if sandbox.running or self._launcher.is_starting(session.id):
                return False
            await asyncio.shield(self._launcher.spawn(sandbox.adopt(rules, container)))
        except CallgateError as error:
            log.warning("sandbox.not_adopted", session_id=session.id, reason=error.detail)
            return not self._launcher.ownership.holds(session.id)
        return True

    async def _close(self, sandbox: SessionSandbox, reason: str) -> None:
        if sandbox.running and not self._launcher.ownership.holds(sandbox.session.id):
            await sandbox.running.runner.aclose()  # First, so that closing the slot cannot stop it.
        await sandbox.close(reason)

    async def _release(self, session_id: str) -> None:
        self._released.append(session_id)
        self._launcher.ownership.spares.discard(session_id)
        if sandbox := self._sandboxes.pop(session_id, None):
            await sandbox.close("its session ended")
        self._launcher.ownership.forget(session_id)
        with suppress(Unavailable):  # The next start sweeps what is left.
            await self._launcher.volumes.delete_home(session_id)

    async def _warm(self, sandbox: SessionSandbox) -> None:
        # Not before the image is there, or stopping the gateway would wait for the build.
        if all(finding.level != "failure" for finding in await self._launcher.backend.findings()):
            await sandbox.ensure(await self._rules.boundary_rules(sandbox.session))

    def _discard_spares(self) -> None:
        fresh = self._pool.shape is not None and self._pool.shape.fresh_workspace
        while self._pool.spares:
            self._launcher.spawn(self._discard(self._pool.spares.pop(), fresh_workspace=fresh))

    async def _discard(self, spare: Session, *, fresh_workspace: bool) -> None:
        await self._release(spare.id)
        if fresh_workspace:
            await self.delete_workspace(spare.workspace)

    async def _tidy_forever(self, every_s: float) -> None:
        while True:
            await asyncio.sleep(every_s)
            spares = {spare.id for spare in self._pool.spares}
            for sandbox in self._sandboxes.values():
                running, limit = (
                    sandbox.running,
                    self._launcher.config_for(sandbox.session).idle_timeout_s,
                )
                if not self._launcher.ownership.holds(sandbox.session.id):
                    continue
                if sandbox.session.id in spares:
                    if running is None and self._launcher.room > len(spares):
                        self._launcher.spawn(self._warm(sandbox))
                elif running and not running.users and time.monotonic() - running.last_used > limit:
                    sandbox.stop(f"it was idle for {limit:g} s")
            await asyncio.wait(
                [
                    self._launcher.spawn(self._launcher.remove_leftovers()),
                    self._launcher.spawn(self._launcher.volumes.tidy()),
                ]
            )


def _kernel_has_landlock() -> bool:
    """A guess, until a runner reports what it found under its own runtime."""
    version: int = ctypes.CDLL(None).syscall(_LANDLOCK_CREATE_RULESET, None, 0, 1)
    return version > 0
