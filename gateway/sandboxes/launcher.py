"""Starts, adopts and removes containers, and reports each outcome to `SandboxStates`."""

import asyncio
import functools
import re
import secrets
import time
from collections.abc import Callable, Coroutine, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

import structlog

from gateway.core.boundary import BoundaryRules
from gateway.core.copies import EntrySource
from gateway.core.errors import CallgateError, Unavailable
from gateway.core.network import SANDBOX_FILES_DIR, ConnectionHandler
from gateway.core.sessions import SANDBOX_HOME, Session
from gateway.core.text import shorten, visible
from gateway.sandboxes.backends.base import (
    BOUNDARY_LABEL,
    GATEWAY_LABEL,
    SESSION_LABEL,
    SPARE_LABEL,
    Backend,
    Container,
    ContainerSpec,
)
from gateway.sandboxes.backends.volumes import MountTracker, Volumes
from gateway.sandboxes.channel import Runner, RunnerSetup, TakenOver, rejoin_runner, start_runner
from gateway.sandboxes.channel.replies import Checkup
from gateway.sandboxes.channel.streams import Stream
from gateway.sandboxes.checkups import require_confined
from gateway.sandboxes.config import CACHE_DIR, SandboxConfig
from gateway.sandboxes.git.config import edited
from gateway.sandboxes.mounts.tracker import MountSet
from gateway.sandboxes.state import (
    ContainerRecord,
    SandboxStates,
    SessionRecord,
    SessionState,
    State,
    StateEvent,
)
from gateway.sandboxes.sync.service import Copies
from gateway.sandboxes.toolchain.environment import CACHES
from gateway.sandboxes.toolchain.service import Toolchains
from gateway.sandboxes.trials import asked_outside

log = structlog.get_logger()
Result = TypeVar("Result")

_START_TRIES = 3
# Increase this when the runner learns to enforce more. A sandbox with an older runner is replaced
# once the results of its calls have been collected.
_RUNNER_GENERATION = 7
# This is git's system-level config, so the repository's and the user's own settings override it.
_GIT_CONFIG = f"""\
[include]
\tpath = /etc/gitconfig
[core]
\texcludesFile = {SANDBOX_FILES_DIR}/git-excludes
[safe]
\tdirectory = *
""".encode()


@dataclass(eq=False, slots=True)
class RunningSandbox:
    """The connection to a running container, and the mounts that the container was given."""

    container: ContainerRecord
    runner: Runner
    tracker: MountTracker
    mount_set: MountSet
    # None for an adopted runner, until this gateway has configured it.
    setup: RunnerSetup | None
    # How many calls are using it.
    users: int = 0
    last_used: float = field(default_factory=time.monotonic)
    unused: asyncio.Event = field(default_factory=asyncio.Event)
    stopped: asyncio.Event = field(default_factory=asyncio.Event)


@dataclass(frozen=True, slots=True)
class Start:
    """How one try at starting a session's sandbox ended."""

    config: SandboxConfig
    # None if it failed.
    checkup: Checkup | None = None
    uid: int = 0
    # Its image was its project's.
    own_image: bool = False


class Launcher:
    def __init__(
        self,
        backend: Backend,
        volumes: Volumes,
        gateway_id: str,
        states: SandboxStates,
        connections: ConnectionHandler,
        config: SandboxConfig,
        profiles: Mapping[str, SandboxConfig],
        entry: EntrySource,
        undo_bytes: int,
        toolchains: Toolchains,
    ) -> None:
        self.backend = backend
        self.volumes = volumes
        self.config = config
        self.toolchains = toolchains
        self.entry = entry
        self.on_start: Callable[[Start], None] = lambda start: None
        # By the id of a session that only checks whether sandboxes work.
        self._checks: dict[str, SandboxConfig] = {}
        self._states = states
        self._profiles = profiles
        self._gateway_id = gateway_id
        self._connections = connections
        self._tasks: set[asyncio.Task[Any]] = set()
        folders, contents = volumes.copy_folders, volumes.change_storage.contents
        self.copies = Copies(volumes.keepers, folders, contents, entry, undo_bytes, self.spawn)

    def config_for(self, session: Session) -> SandboxConfig:
        return self._checks.get(session.id) or self._profiles.get(
            session.profile or "", self.config
        )

    @contextmanager
    def checking(self, session: Session, config: SandboxConfig) -> Iterator[None]:
        """Meanwhile the session has this config, and its start is neither logged nor reported."""
        self._checks[session.id] = config
        try:
            yield
        finally:
            del self._checks[session.id]

    def is_check(self, session: Session) -> bool:
        return session.id in self._checks

    async def equip(self, session: Session, rules: BoundaryRules, *, running: bool = False) -> None:
        await self.toolchains.equip(session, rules, self.config_for(session), running=running)

    def setup_for(
        self, session: Session, tracker: MountTracker, mount_set: MountSet
    ) -> RunnerSetup:
        config = self.config_for(session)
        user, tops = tracker.base.user, [base.top for base in tracker.base.bases]
        excludes = "".join(f"{line}\n" for line in mount_set.git_excludes)
        frozen = {*mount_set.read_only, *mount_set.masked}
        return RunnerSetup(
            env={
                "USER": user.name,
                "LOGNAME": user.name,
                "GIT_CONFIG_SYSTEM": f"{SANDBOX_FILES_DIR}/gitconfig",
                # The system's packages are read-only here, so pip can only install into the home.
                "PIP_BREAK_SYSTEM_PACKAGES": "1",
                **CACHES,
                **self.toolchains.of(session, config).env,
                **self._connections.sandbox_env(),
                **tracker.rules.env,
            },
            files={
                **self._connections.sandbox_files(),
                "gitconfig": _git_config(session.principal),
                "git-excludes": excludes.encode(errors="replace"),
            },
            read_denied=tracker.rules.read_denied,
            secrets=tracker.rules.secrets,
            unsearched=tracker.rules.unsearched,
            trial_writable=(*tops, CACHE_DIR),
            trial_unreadable=asked_outside(tops, tracker.rules),
            watched_mounts=(*mount_set.masked, *mount_set.read_only),
            workspace_link=tracker.base.workspace_link,
            workspace_mount=tracker.base.workspace_mount,
            writable=[path for path in (*tops, SANDBOX_HOME, "/tmp") if path not in frozen],
            writable_mounts=[mount.target for mount in config.mounts if mount.target not in frozen],
            cpus=config.cpus,
            memory_mb=config.memory_mb,
            processes=config.processes,
            scratch_mb=config.tmp_mb,
        )

    def spawn(self, work: Coroutine[Any, Any, Result]) -> asyncio.Task[Result]:
        """Runs work that must finish even if the caller is cancelled, or a container would leak."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._finished)
        return task

    def _finished(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        error = None if task.cancelled() else task.exception()
        if error and not isinstance(error, CallgateError):
            log.error("sandbox.task_failed", exc_info=error)

    async def finish_tasks(self) -> None:
        while self._tasks:
            await asyncio.wait(self._tasks)

    async def tracker(self, session: Session, rules: BoundaryRules) -> MountTracker:
        config = self.toolchains.of(session, self.config_for(session)).config
        return await self.volumes.tracker(session, rules, config)

    async def start(
        self, session: Session, record: SessionRecord, rules: BoundaryRules
    ) -> RunningSandbox:
        if self.is_check(session):
            return await self._start(session, record, rules)
        config = self.config_for(session)
        try:
            running = await self._start(session, record, rules)
        except Unavailable:
            self.on_start(Start(config))
            raise
        log.info("sandbox.started", session_id=session.id, container=running.container.name)
        own_image = self.toolchains.of(session, config).config.image != config.image
        self.on_start(
            Start(config, running.runner.checkup, running.tracker.base.user.uid, own_image)
        )
        return running

    async def _start(
        self, session: Session, record: SessionRecord, rules: BoundaryRules
    ) -> RunningSandbox:
        for _ in range(_START_TRIES):
            if running := await self._try_start(session, record, rules):
                return running
        raise Unavailable("The workspace's files keep changing, so no sandbox could start.")

    async def _try_start(
        self, session: Session, record: SessionRecord, rules: BoundaryRules
    ) -> RunningSandbox | None:
        """Returns None if the files changed during the start.

        That is a race (TOCTOU): the engine may have mounted something other than what was scanned.
        """
        container = self._states.begin_start(record, f"callgate-{secrets.token_hex(8)}")
        tracker = runner = noting = None
        try:
            await self.volumes.provide_workspace(session, config := self.config_for(session))
            tracker = await self.tracker(session, rules)
            mount_set = await tracker.mount_set()
            tracker.hold(mount_set)
            setup = self.setup_for(session, tracker, mount_set)
            noting = self.spawn(self.copies.provide(session, tracker.base.bases, config))
            # An inherited copy's files come with its notes. Other sandboxes can start meanwhile.
            if self.volumes.copy_folders.inheritable:
                await noting
            runner = await self._create(container.name, session, record, tracker, mount_set, setup)
            await noting
            if (await tracker.mount_set()).mounts == mount_set.mounts and not (
                tracker.lost or tracker.missed
            ):
                self._states.report(container, StateEvent.SUCCEED)
                return RunningSandbox(container, runner, tracker, mount_set, setup)
        except Unavailable:
            if not (tracker and (tracker.lost or tracker.missed)):
                raise
        finally:
            if container.state is State.STARTING:
                if tracker:
                    tracker.close()
                if runner:
                    await runner.aclose()
                self._states.report(container, StateEvent.FAIL)
                await self.remove(container)
                if noting:
                    await asyncio.wait([noting])
        return None

    async def _create(
        self,
        name: str,
        session: Session,
        record: SessionRecord,
        tracker: MountTracker,
        mount_set: MountSet,
        setup: RunnerSetup,
    ) -> Runner:
        labels = {
            SESSION_LABEL: session.id,
            GATEWAY_LABEL: self._gateway_id,
            BOUNDARY_LABEL: await self._fingerprint(session, tracker, mount_set),
        }
        # These sessions are not in the database. Without the label, another replica's sweep would
        # remove their containers.
        if record.state is SessionState.SPARE or session.runs_server:
            labels[SPARE_LABEL] = self._states.replica
        config = self.config_for(session)
        own = self.toolchains.of(session, config)
        wanted = (*mount_set.mounts, *own.mounts)
        mounts = await self.volumes.provide(session, tracker.base, wanted, own.config)
        spec = ContainerSpec(name, labels, tracker.base.user, mounts, own.config, own.python)
        attachment = await self.backend.create(spec)
        serve = functools.partial(self._serve, session.id)
        try:
            runner = await start_runner(
                attachment,
                setup,
                epoch=self._states.epoch(session.id),
                on_stream=serve,
                reattach=self.backend.reattaching(name),
                vet=functools.partial(require_confined, config=config),
            )
        except Unavailable as error:
            last_line = shorten(visible(attachment.stderr.rpartition("\n")[2]), 300)
            raise Unavailable(f"{error.detail} {last_line}".strip()) from error
        runner.advise = functools.partial(self.toolchains.advice, session.id)
        return runner

    async def adopt(
        self, session: Session, record: SessionRecord, rules: BoundaryRules, found: Container
    ) -> RunningSandbox:
        """Attaches to a container that another replica, or an earlier run of this one, started."""
        container = self._states.begin_adoption(record, found.name)
        tracker = None
        try:
            tracker = await self.tracker(session, rules)
            mount_set = await tracker.mount_set()
            tracker.hold(mount_set)
            fingerprint = await self._fingerprint(session, tracker, mount_set)
            await self.copies.recall(session)
            attachment = await self.backend.attach(found.name)
            serve = functools.partial(self._serve, session.id)
            epoch, reattach = self._states.epoch(session.id), self.backend.reattaching(found.name)
            runner = await rejoin_runner(
                attachment, epoch=epoch, on_stream=serve, reattach=reattach
            )
            runner.advise = functools.partial(self.toolchains.advice, session.id)
            try:
                self._states.report(container, StateEvent.SUCCEED)
            except Unavailable:  # The lease was lost, or expired, during the attach.
                await runner.aclose()
                if not record.lost:
                    self._states.lose(session.id)
                raise
        except BaseException as error:
            self._states.report(container, StateEvent.FAIL)
            if isinstance(error, TakenOver):
                self._states.lose(session.id)
            if tracker:
                tracker.close()
            raise
        if fingerprint != found.labels.get(BOUNDARY_LABEL):
            reason = "its rules or denied files changed while the gateway was down"
            self._states.outdate(container, reason)
        return RunningSandbox(container, runner, tracker, mount_set, setup=None)

    async def _serve(self, session_id: str, stream: Stream) -> None:
        await self._connections.serve(session_id, stream, stream.source)

    async def _fingerprint(
        self, session: Session, tracker: MountTracker, mount_set: MountSet
    ) -> str:
        config = self.config_for(session)
        fixed = {"image", "runtime", "memory_mb", "processes", "cpus", "scratch_mb"}
        fixed |= {"dockerfile", "packages", "detect_toolchain", "toolchain_dir"}
        limits = config.model_dump_json(include=fixed), self.config.kubernetes.isolation
        user = tracker.base.user
        return await asyncio.to_thread(mount_set.fingerprint, user, limits, _RUNNER_GENERATION)

    async def remove(self, container: ContainerRecord) -> None:
        """Does nothing unless its state is REMOVING. Nothing else here removes a container."""
        if container.state is not State.REMOVING:
            return
        outcome = StateEvent.FAIL
        try:
            with suppress(Unavailable):
                await self.backend.remove(container.name)
                outcome = StateEvent.SUCCEED
        finally:
            self._states.report(container, outcome)

    async def remove_unused(self, name: str) -> None:
        if container := self._states.begin_removal(name):
            await self.remove(container)

    async def remove_leftovers(self) -> None:
        await asyncio.gather(*map(self.remove_unused, self._states.leftovers()))


def _git_config(principal: str) -> bytes:
    """The principal is the author only where a repository names none."""
    address = re.sub(r"[^\w.@+-]+", "-", principal)
    email = address if "@" in address else f"{address}@callgate.invalid"
    return edited(_GIT_CONFIG, {"user.name": [principal], "user.email": [email]})
