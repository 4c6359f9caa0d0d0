"""The package's entry point: gives each call its session's sandbox, and stops idle sandboxes."""

import asyncio
import hashlib
import socket
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager, closing
from functools import partial
from pathlib import Path
from typing import Protocol

import structlog

from gateway.core.boundary import Boundary, BoundaryRules, BoundarySource
from gateway.core.changes import FileChange
from gateway.core.copies import Copy, EntrySource
from gateway.core.effects import CopyProgress
from gateway.core.errors import CallgateError, OutcomeUnknown, Unavailable
from gateway.core.health import Finding
from gateway.core.keepers import Keepers
from gateway.core.network import ConnectionHandler
from gateway.core.operator_files import OperatorFiles
from gateway.core.sandbox import Sandbox
from gateway.core.sessions import Session, Workspace
from gateway.host.system import landlock_version
from gateway.sandboxes.backends.registry import OpenBackend, open_configured_backend
from gateway.sandboxes.config import SandboxConfig
from gateway.sandboxes.disk.guard import DiskGuard
from gateway.sandboxes.disk.room import Room
from gateway.sandboxes.endings import SessionEndings
from gateway.sandboxes.launcher import Launcher, RunningSandbox
from gateway.sandboxes.pool import SessionTemplate, WarmPool
from gateway.sandboxes.ports import SessionPorts
from gateway.sandboxes.readiness import Readiness
from gateway.sandboxes.session_sandbox import SessionSandbox
from gateway.sandboxes.session_sandboxes import SessionSandboxes
from gateway.sandboxes.stages.origins import Origins
from gateway.sandboxes.state import SandboxStates
from gateway.sandboxes.sweeper import EndedAmong, Sweeper
from gateway.sandboxes.sync.session_copy import SessionCopy
from gateway.sandboxes.toolchain.service import Toolchains
from gateway.sandboxes.trials import LANDLOCK_FOR_TRIALS, why_no_trials
from gateway.store.contents import ChangeStorage
from gateway.store.database import Database

log = structlog.get_logger()
_TIDY_EVERY_S = 5
_REGO_ONLY = (
    "in sandbox.mounts, the operator's Rego binds tool calls, not the files that a program opens; "
    "add a Read or Edit deny rule to mask a path"
)
_LABELS_STAY = (
    "A label stays with its session: another session can read what this one writes to a path "
    "with no label, and its agent can repeat there what it has read."
)
_LABELS_LATE = (
    "In sandbox.mounts, a labelled file labels the session as soon as it is found. One that "
    "appears while a program is running can be read before that."
)
_NO_LANDLOCK = "Without Landlock, a call allowed for being read-only is not kept from writing."


class SandboxRules(BoundarySource, EntrySource, Protocol):
    """What the policy tells the sandboxes."""


@asynccontextmanager
async def open_sandboxes(
    config: SandboxConfig,
    files: OperatorFiles,
    gateway_id: str,
    rules: SandboxRules,
    connections: ConnectionHandler,
    profiles: Mapping[str, SandboxConfig] | None = None,
    lapsed: Callable[[str], bool] = lambda session_id: False,
    open_backend: OpenBackend = open_configured_backend,
    undo_bytes: int = 1 << 30,
    database: Database | None = None,
) -> AsyncIterator["SandboxManager"]:
    """Does not wait for images or tools. On exit it removes this replica's containers, not homes.

    `lapsed` says whether this replica's lease on a session has expired, even if nobody told it so.
    A change set that replaces more than `undo_bytes` cannot be undone. `database` gets the events
    of sessions that are stopped for their disk use, and says which change sets were stored.
    """
    # This id is the same after a restart, so a replica recognises the spares that its crash left.
    replica = hashlib.sha256(f"{socket.gethostname()}:{files.state_dir!a}".encode()).hexdigest()
    states = SandboxStates(replica[:16], config.max_live, lapsed)
    profiles = profiles or {}
    configs = (config, *profiles.values())
    async with open_backend(configs, files, gateway_id, states) as (backend, volumes):
        toolchains = Toolchains(backend, volumes, config, files, rules)
        launcher = Launcher(
            backend,
            volumes,
            gateway_id,
            states,
            connections,
            config,
            profiles,
            rules,
            undo_bytes,
            toolchains,
        )
        toolchains.start(config, rules)
        shortest = min(each.idle_timeout_s for each in configs)
        written = (files.state_dir, config.data_dir, database and database.folder)
        room = Room([each for each in written if each], volumes.disk, config, profiles, database)
        tidy_every_s = min(_TIDY_EVERY_S, shortest / 4)
        data_dir = config.data_dir or files.state_dir
        manager = SandboxManager(states, launcher, rules, tidy_every_s, room, database, data_dir)
        async with aclosing(manager):
            yield manager


class SandboxManager:
    """Implements `gateway.core.sandbox.Sandboxes`."""

    def __init__(
        self,
        states: SandboxStates,
        launcher: Launcher,
        rules: BoundarySource,
        tidy_every_s: float,
        room: Room,
        database: Database | None,
        data_dir: Path,
    ) -> None:
        self.room = room
        self._states = states
        self._launcher = launcher
        self._rules = rules
        self._copies = launcher.copies
        self._copies.database = database
        self._toolchains = launcher.toolchains
        self._sandboxes = SessionSandboxes(states, launcher)
        self.ports = SessionPorts(self._sandboxes, states)
        self._pool = WarmPool(self._sandboxes, states, launcher, rules)
        self._readiness = Readiness(self._sandboxes, states, launcher, data_dir)
        self._sweeper = Sweeper(self._sandboxes, states, launcher, rules)
        self._disk = DiskGuard(self._sandboxes, launcher, room, database)
        self.endings = SessionEndings(self._sandboxes, launcher, self._disk)
        # A guess, until a runner reports what its kernel and container runtime support.
        version = landlock_version()
        self._landlock = version > 0
        # By container runtime.
        self._confines_trials = defaultdict[str | None, bool](
            lambda: version >= LANDLOCK_FOR_TRIALS
        )
        self._tidying = asyncio.create_task(self._tidy_forever(tidy_every_s))

    @asynccontextmanager
    async def use(self, session: Session, *, exclusively: bool = False) -> AsyncIterator[Sandbox]:
        sandbox, running = self._sandboxes.open(session), None
        self._disk.wake()
        await sandbox.turns.enter(exclusively=exclusively)
        began = time.monotonic()
        try:
            if attached := sandbox.running:
                await attached.runner.wait_until_steady()
            # The mode may have changed during the wait for a turn.
            rules = await self._rules.boundary_rules(sandbox.session)
            self._states.require_held(sandbox.record)
            equipped = self._toolchains.is_current(session, rules)
            running = (equipped and sandbox.ready(rules)) or await self._ensure(sandbox, rules)
            sandbox.enter(running)
            await sandbox.update_copy()
            yield running.runner
        finally:
            sandbox.turns.leave()
            if running:
                sandbox.leave(running)
        await self._disk.after_use(session.id, time.monotonic() - began)
        await sandbox.until_resumed()

    async def why_no_trials(self, session: Session) -> str | None:
        config = self._launcher.config_for(session)
        rules = await self._rules.boundary_rules(session) if config.mounts else None
        kernel = self._confines_trials[config.runtime]
        return why_no_trials(config, rules, kernel, staged=session.staged)

    @asynccontextmanager
    async def rejoin(self, session: Session, runner_id: str) -> AsyncIterator[Sandbox]:
        sandbox = self._sandboxes.get(session.id)
        running = sandbox.running if sandbox else None
        if sandbox is None or running is None or running.runner.runner_id != runner_id:
            raise OutcomeUnknown("The sandbox that ran this call is gone.")
        sandbox.enter(running)
        try:
            await sandbox.turns.enter(exclusively=False)
            try:
                yield running.runner
            finally:
                sandbox.turns.leave()
        finally:
            sandbox.leave(running)

    @property
    def storage_identity(self) -> tuple[str, str]:
        return self._launcher.volumes.identity

    @property
    def change_storage(self) -> ChangeStorage:
        return self._launcher.volumes.change_storage

    @property
    def keepers(self) -> Keepers:
        return self._launcher.volumes.keepers

    def copy_of(self, session_id: str) -> SessionCopy | None:
        return self._copies.of(session_id)

    def progress(self, session_id: str) -> CopyProgress | None:
        copy = self.copy_of(session_id)
        return copy.progress if copy else None

    def preparing(self, session_id: str) -> str | None:
        return self._toolchains.progress(session_id)

    def on_changes(self, listener: Callable[[Session], Awaitable[None]]) -> None:
        self._copies.on_changes = listener

    @asynccontextmanager
    async def last_changes(self, session: Session) -> AsyncIterator[Copy | None]:
        if not await self._copies.may_have_changes(session):
            yield None
            return
        self._toolchains.detect_no_more(session.id)
        try:
            async with self.use(session):
                if (copy := self._copies.of(session.id)) is None:
                    raise Unavailable("The sandbox stopped before its last changes were taken.")
                await copy.last_look()
                yield copy
        except Exception:
            if sandbox := self._sandboxes.get(session.id):
                sandbox.stop("its session ended")
            raise

    def is_running(self, session_id: str) -> bool:
        sandbox = self._sandboxes.get(session_id)
        return sandbox is not None and sandbox.running is not None

    def take_notices(self, session_id: str) -> Sequence[str]:
        sandbox = self._sandboxes.get(session_id)
        notice = sandbox.take_notice() if sandbox else None
        notices = [notice] if notice else []
        notices += self._toolchains.take_notices(session_id)
        if copy := self._copies.of(session_id):
            notices += copy.take_notices()
        return notices

    async def refresh(self, session: Session) -> None:
        if sandbox := self._sandboxes.get(session.id):
            sandbox.session = session
            await self._refresh(sandbox)

    async def refresh_all(self) -> None:
        await asyncio.gather(*map(self._refresh, self._sandboxes))

    async def boundary(self, session: Session, *, wake: bool = True) -> Boundary:
        rules = await self._rules.boundary_rules(session)
        with closing(await self._launcher.tracker(session, rules)) as tracker:
            mount_set = await tracker.mount_set()
        bases, config = tracker.base.bases, self._launcher.config_for(session)
        reach = await self._copies.reach(session, bases, config, wake=wake)
        frozen = tuple(base.top for base in bases if rules.workspace_read_only)
        landlock = () if self._landlock else (_NO_LANDLOCK,)
        rego = [_REGO_ONLY] if config.mounts and {*rules.rego_judges} - {"labels"} else []
        if "labels" in rules.rego_judges:
            rego += [_LABELS_STAY, *([_LABELS_LATE] if config.mounts else ())]
        return Boundary(
            masked=(*reach.masked, *mount_set.masked),
            read_only=(*(frozen or reach.read_only), *mount_set.read_only),
            hosts=tuple(dict.fromkeys((*rules.allowed_hosts, *session.opened_hosts))),
            unenforced=(
                *rules.unenforced,
                *rego,
                *mount_set.unenforced,
                *reach.unenforced,
                *landlock,
            ),
        )

    async def origins(self, session: Session, files: Sequence[FileChange]) -> Origins:
        """For a staged session, which may have ended. Raises Unavailable."""
        find, config = self._launcher.volumes.find_bases, self._launcher.config_for(session)
        find_bases = partial(find, session, await self._rules.boundary_rules(session), config)
        return await self._copies.origins(session, find_bases, config, files)

    async def release(self, session: Session) -> None:
        releasing = self._sandboxes.release(session.id, keep_copy=self._disk.forget(session.id))
        await asyncio.shield(self._launcher.spawn(releasing))

    async def delete_workspace(self, workspace: Workspace) -> None:
        """Deletes a kept workspace's files. A bound one is the operator's, and is left alone."""
        await self._sandboxes.delete_workspace(workspace)

    async def adopt(self, session: Session, epoch: int = 0) -> None:
        """Takes the session over, with its running container if it has one.

        `epoch` is a fencing token: the runner disconnects the gateway that was attached, and
        refuses any that comes later with a lower epoch.
        """
        await self._sweeper.adopt(session, epoch)
        self._disk.wake()

    async def abandon(self, session_id: str) -> None:
        """Detaches, and leaves the container and the home to the session's next owner."""
        self._disk.forget(session_id)
        await self._sandboxes.abandon(session_id)

    async def sweep(self, owned: Mapping[str, Session], ended: EndedAmong | None = None) -> None:
        """Adopts the containers of the `owned` sessions, and removes what ended sessions left.

        It may run at any time. Without `ended`, every session that is not owned counts as ended.
        """
        await self._sweeper.sweep(owned, ended)
        self._disk.wake()

    async def findings(self, *, afresh: bool = False) -> list[Finding]:
        """With `afresh` it starts a sandbox, whatever it knows from earlier ones."""
        landlock = Finding(
            part="landlock",
            level="ok" if self._landlock else "warning",
            message="Landlock confines read-only calls."
            if self._landlock
            else f"{_NO_LANDLOCK} Use Linux 5.13 or later, with Landlock on.",
        )
        found = [*await self._launcher.backend.findings(), *self._toolchains.findings()]
        found += await self._readiness.findings(found, afresh=afresh)
        return [*found, *await self._disk.findings(), landlock]

    def take_session(self, template: Session, *, fresh_workspace: bool = False) -> Session:
        """Returns the session to create: `template`, with a warm sandbox's id if one suits it.

        With `fresh_workspace`, the workspace's name changes too. The warm pool then refills with
        sandboxes for sessions like this one.
        """
        return self._pool.take(SessionTemplate(template, fresh_workspace))

    async def aclose(self) -> None:
        self._states.shut_down()
        self._tidying.cancel()
        await self._disk.aclose()
        await self._readiness.aclose()
        await self._toolchains.aclose()
        self._pool.discard_all()
        await asyncio.gather(
            *(sandbox.leave_or_close("the gateway is stopping") for sandbox in self._sandboxes)
        )
        await self._launcher.finish_tasks()
        await self._launcher.remove_leftovers()
        await self._copies.aclose()

    async def _ensure(self, sandbox: SessionSandbox, rules: BoundaryRules) -> RunningSandbox:
        config = self._launcher.config_for(sandbox.session)
        if sandbox.running is None or not self._toolchains.is_current(sandbox.session, rules):
            await self._launcher.equip(sandbox.session, rules, running=sandbox.running is not None)
            # A build can take minutes, and the rules may have changed meanwhile.
            rules = await self._rules.boundary_rules(sandbox.session)
        if sandbox.running is None:
            await self._disk.before_start(sandbox.session)
        running = await asyncio.shield(self._launcher.spawn(sandbox.ensure(rules)))
        self._landlock = running.runner.landlock
        self._confines_trials[config.runtime] = running.runner.confines_trials
        return running

    async def _refresh(self, sandbox: SessionSandbox) -> None:
        try:
            rules = await self._rules.boundary_rules(sandbox.session)
        except CallgateError:
            sandbox.stop("its rules could not be read")
        else:
            await asyncio.shield(self._launcher.spawn(sandbox.refresh(rules)))
        running = sandbox.running
        try:
            await sandbox.update_copy()
        except CallgateError:
            if sandbox.running is running:
                sandbox.stop("the files that its rules now hide could not be removed")

    async def _tidy_forever(self, every_s: float) -> None:
        while True:
            await asyncio.sleep(every_s)
            self._toolchains.keep_only(self._sandboxes.ids())
            spares = {spare.id for spare in self._pool.spares}
            for sandbox in self._sandboxes:
                if not self._states.holds(sandbox.record):
                    continue
                if sandbox.session.id in spares:
                    self._pool.restart_if_stopped(sandbox)
                else:
                    self._stop_if_idle(sandbox)
            chores = [
                self._launcher.remove_leftovers(),
                self._sandboxes.delete_what_is_left(),
                self._launcher.volumes.tidy(),
                self._copies.tidy(),
            ]
            await asyncio.wait([self._launcher.spawn(chore) for chore in chores])

    def _stop_if_idle(self, sandbox: SessionSandbox) -> None:
        running, limit = sandbox.running, self._launcher.config_for(sandbox.session).idle_timeout_s
        if running is None or running.users:
            return
        if time.monotonic() - max(running.last_used, running.runner.ports.last_used) > limit:
            sandbox.stop(f"it was idle for {limit:g} s")
