"""Starts, adopts and removes containers, and owns the tasks that do so."""

import asyncio
import functools
import secrets
import time
from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

import structlog

from gateway.core.boundary import BoundaryRules
from gateway.core.errors import CallgateError, OverCapacity, Unavailable
from gateway.core.network import ConnectionHandler
from gateway.core.sessions import Session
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
from gateway.sandboxes.channel import Disconnect, Runner, RunnerSetup, rejoin_runner, start_runner
from gateway.sandboxes.config import SandboxConfig
from gateway.sandboxes.mounts.tracker import MountSet
from gateway.sandboxes.ownership import Ownership
from gateway.sandboxes.setup import runner_setup

log = structlog.get_logger()
Result = TypeVar("Result")
OnEnd = Callable[[Disconnect], None]

_START_TRIES = 3
# Goes up when the runner learns to enforce more. An older one is collected from, then replaced.
_RUNNER_GENERATION = 2
# How the channel words a refusal for an epoch that is too low.
_TAKEN_OVER = "has taken over"


@dataclass(eq=False, slots=True)
class RunningSandbox:
    """A running container, and the boundary that it was given."""

    name: str
    runner: Runner
    tracker: MountTracker
    mount_set: MountSet
    # None for an adopted runner, until it has been told again.
    setup: RunnerSetup | None
    users: int = 0
    last_used: float = field(default_factory=time.monotonic)
    # Why it takes no more calls, once that is so.
    stale: str | None = None
    # A secret-named file appeared during a call, and is looked at again when that ends.
    review_when_unused: bool = False
    unused: asyncio.Event = field(default_factory=asyncio.Event)


class Launcher:
    def __init__(
        self,
        backend: Backend,
        volumes: Volumes,
        gateway_id: str,
        ownership: Ownership,
        connections: ConnectionHandler,
        config: SandboxConfig,
        profiles: Mapping[str, SandboxConfig],
    ) -> None:
        self.backend = backend
        self.volumes = volumes
        self.ownership = ownership
        self.config = config
        self._profiles = profiles
        self._gateway_id = gateway_id
        self._connections = connections
        self._tasks: set[asyncio.Task[Any]] = set()
        # Each container that runs or is on its way, and its session.
        self._running: dict[str, str] = {}
        # Containers that could not be removed while the engine was away.
        self._leftovers: set[str] = set()

    @property
    def room(self) -> int:
        return self.config.max_live - len(self._running)

    def has(self, name: str) -> bool:
        return name in self._running

    def is_starting(self, session_id: str) -> bool:
        return session_id in self._running.values()

    def config_for(self, session: Session) -> SandboxConfig:
        return self._profiles.get(session.profile or "", self.config)

    def setup_for(
        self, session: Session, tracker: MountTracker, mount_set: MountSet
    ) -> RunnerSetup:
        return runner_setup(
            session, self.config_for(session), tracker, mount_set, self._connections
        )

    def spawn(self, work: Coroutine[Any, Any, Result]) -> asyncio.Task[Result]:
        """Work that must finish even if the caller is cancelled, or a container would leak."""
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
        return await self.volumes.tracker(session, rules, self.config_for(session))

    async def start(self, session: Session, rules: BoundaryRules, on_end: OnEnd) -> RunningSandbox:
        for _ in range(_START_TRIES):
            self.ownership.require(session.id)
            if self.room <= 0:
                raise OverCapacity(
                    f"All {self.config.max_live} sandboxes are in use: end a session, "
                    "or raise sandbox.max_live.",
                    retry_after_s=5,
                )
            if running := await self._try_start(session, rules, on_end):
                log.info("sandbox.started", session_id=session.id, container=running.name)
                return running
        raise Unavailable("The workspace's files keep changing, so no sandbox could start.")

    async def _try_start(
        self, session: Session, rules: BoundaryRules, on_end: OnEnd
    ) -> RunningSandbox | None:
        """None if the files changed meanwhile: the engine may then have mounted anything."""
        name = f"callgate-{secrets.token_hex(8)}"
        self._running[name] = session.id
        tracker = runner = running = None
        try:
            tracker = await self.tracker(session, rules)
            mount_set = await tracker.mount_set()
            tracker.hold(mount_set)
            setup = self.setup_for(session, tracker, mount_set)
            runner = await self._run(name, session, tracker, mount_set, setup, on_end)
            if (await tracker.mount_set()).mounts == mount_set.mounts and not (
                tracker.lost or tracker.missed
            ):
                self.ownership.require(session.id)
                self.ownership.hold(name, session.id)
                running = RunningSandbox(name, runner, tracker, mount_set, setup)
        except Unavailable:
            if not (tracker and (tracker.lost or tracker.missed)):
                raise
        finally:
            if running is None:
                if tracker:
                    tracker.close()
                if runner:
                    await runner.aclose()
                await self.remove(name)
        return running

    async def _run(
        self,
        name: str,
        session: Session,
        tracker: MountTracker,
        mount_set: MountSet,
        setup: RunnerSetup,
        on_end: OnEnd,
    ) -> Runner:
        labels = {
            SESSION_LABEL: session.id,
            GATEWAY_LABEL: self._gateway_id,
            BOUNDARY_LABEL: await self._fingerprint(session, tracker, mount_set),
        }
        # No database knows these, so other replicas would take them for leftovers.
        if session.id in self.ownership.spares or session.runs_server:
            labels[SPARE_LABEL] = self.ownership.replica
        config = self.config_for(session)
        await self.volumes.provide(session, config)
        spec = ContainerSpec(name, labels, tracker.base.user, mount_set.mounts, config)
        attachment = await self.backend.create(spec)
        serve = functools.partial(self._connections.serve, session.id)
        try:
            return await start_runner(
                attachment,
                setup,
                epoch=self.ownership.epoch(session.id),
                on_stream=serve,
                on_end=self._noting_takeover(name, on_end),
            )
        except Unavailable as error:
            complaint = shorten(visible(attachment.stderr.rpartition("\n")[2]), 300)
            raise Unavailable(f"{error.detail} {complaint}".strip()) from error

    async def adopt(
        self, session: Session, rules: BoundaryRules, container: Container, on_end: OnEnd
    ) -> RunningSandbox:
        self._running[container.name] = session.id
        self.ownership.hold(container.name, session.id)
        tracker = None
        try:
            tracker = await self.tracker(session, rules)
            mount_set = await tracker.mount_set()
            tracker.hold(mount_set)
            fingerprint = await self._fingerprint(session, tracker, mount_set)
            attachment = await self.backend.attach(container.name)
            serve = functools.partial(self._connections.serve, session.id)
            runner = await rejoin_runner(
                attachment,
                epoch=self.ownership.epoch(session.id),
                on_stream=serve,
                on_end=self._noting_takeover(container.name, on_end),
            )
            if not self.ownership.holds(session.id):
                await runner.aclose()
                self.ownership.require(session.id)
        except BaseException as error:
            self.disown(container.name)
            if isinstance(error, CallgateError) and _TAKEN_OVER in error.detail:
                self.ownership.lose(session.id)
            if tracker:
                tracker.close()
            raise
        running = RunningSandbox(container.name, runner, tracker, mount_set, setup=None)
        if fingerprint != container.labels.get(BOUNDARY_LABEL):
            running.stale = "its rules or denied files changed while the gateway was down"
        return running

    def _noting_takeover(self, name: str, on_end: OnEnd) -> OnEnd:
        def ended(ending: Disconnect) -> None:
            if ending.cause == "superseded":
                self.ownership.lose_container(name)
            on_end(ending)

        return ended

    async def _fingerprint(
        self, session: Session, tracker: MountTracker, mount_set: MountSet
    ) -> str:
        config = self.config_for(session)
        fixed = {"image", "runtime", "memory_mb", "processes", "cpus", "scratch_mb"}
        limits = config.model_dump_json(include=fixed), self.config.kubernetes.isolation
        user = tracker.base.user
        return await asyncio.to_thread(mount_set.fingerprint, user, limits, _RUNNER_GENERATION)

    def disown(self, name: str) -> None:
        self._running.pop(name, None)

    async def remove(self, name: str) -> None:
        self.disown(name)
        if not self.ownership.let_go(name):
            return
        try:
            await self.backend.remove(name)
        except Unavailable:
            self._leftovers.add(name)
        else:
            self._leftovers.discard(name)

    async def remove_leftovers(self) -> None:
        await asyncio.gather(*map(self.remove, tuple(self._leftovers)))
