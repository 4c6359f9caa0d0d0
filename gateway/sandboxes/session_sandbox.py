"""A session's sandbox: started when a call needs it, and replaced when its mounts go stale."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import structlog

from gateway.core.boundary import BoundaryRules
from gateway.core.errors import Unavailable
from gateway.core.sessions import Session
from gateway.core.text import shorten, visible
from gateway.sandboxes.backends.base import Container
from gateway.sandboxes.channel import Disconnect
from gateway.sandboxes.direct_labels import DirectLabels
from gateway.sandboxes.launcher import Launcher, RunningSandbox
from gateway.sandboxes.mounts.tracker import MountSet
from gateway.sandboxes.state import (
    ATTACHED,
    SandboxStates,
    SessionRecord,
    State,
    StateEvent,
)
from gateway.sandboxes.turns import Turns

log = structlog.get_logger()

# How long a new call waits for the calls that are still running in a stale sandbox.
_DRAIN_S = 5
# How long recovery has to collect results from an adopted sandbox that is stale.
_COLLECT_S = 2
# How long a runner has to report its calls when it must stop writing at once.
_HALT_S = 0.5
# How long an engine that is slow to remove a container may delay the deleting of its files.
REMOVAL_S = 15
# Every call compares with this, and looking a member up on an enum is slow.
_READY = State.READY
_NEW_RULES = "its rules or mode changed"


class SessionSandbox:
    """Turns what happens to one session's containers into events for `SandboxStates`."""

    def __init__(
        self, session: Session, record: SessionRecord, states: SandboxStates, launcher: Launcher
    ) -> None:
        self.session = session
        self.record = record
        self.turns = Turns()
        self._states = states
        self._launcher = launcher
        self._latest: RunningSandbox | None = None
        # The tasks that are stopping and removing earlier containers.
        self._retiring: dict[asyncio.Task[None], RunningSandbox] = {}
        self._notice: str | None = None
        self._lock = asyncio.Lock()
        self._resumed = asyncio.Event()
        self._resumed.set()
        self._check_queued = False
        self._direct = DirectLabels(launcher.entry)

    @property
    def running(self) -> RunningSandbox | None:
        """The container that this replica is attached to, whether or not it takes new calls."""
        latest = self._latest
        return latest if latest and latest.container.state in ATTACHED else None

    @property
    def is_held(self) -> bool:
        return self._states.holds(self.record)

    def tell(self, notice: str) -> None:
        """In place of the notice of the last restart."""
        self._notice = notice

    def take_notice(self) -> str | None:
        """What to tell the model about the last restart. It is returned only once."""
        notice, self._notice = self._notice, None
        return notice

    def ready(self, rules: BoundaryRules) -> RunningSandbox | None:
        """The fast path: the container, if it can take a call with no further check."""
        latest = self._latest
        if (
            latest
            and latest.tracker.rules is rules
            and latest.tracker.unchanged
            # This comes last, because `unchanged` delivers pending file events, which can stop it.
            and latest.container.state is _READY
        ):
            return latest
        return None

    def enter(self, running: RunningSandbox) -> None:
        running.users += 1
        running.unused.clear()

    def leave(self, running: RunningSandbox) -> None:
        running.users -= 1
        running.last_used = time.monotonic()
        if not running.users:
            running.unused.set()
            if running.container.state is State.STALE:
                self._stop(running, running.container.stale_reason)

    async def ensure(self, rules: BoundaryRules) -> RunningSandbox:
        """The slow path: checks the container against the rules, and starts one if needed."""
        async with self._lock:
            await self._review(rules)
            await self._wait_until_stopped(drain=True)
            self._states.require_open(self.record)
            return self.running or self._install(
                await self._launcher.start(self.session, self.record, rules)
            )

    async def update_copy(self) -> None:
        if copy := self._launcher.copies.of(self.session.id):
            await copy.update()
        if running := self.running:
            config, masked = self._launcher.config_for(self.session), running.mount_set.masked
            await self._direct.follow(self.session, running.runner, config, masked)

    async def refresh(self, rules: BoundaryRules) -> None:
        async with self._lock:
            await self._review(rules)
            await self._wait_until_stopped(drain=False)

    async def adopt(self, rules: BoundaryRules, found: Container) -> bool:
        """Returns False if the session got a container while this waited for the lock."""
        async with self._lock:
            if self._states.has_container(self.session.id) or self._states.tracks(found.name):
                return False
            running = await self._launcher.adopt(self.session, self.record, rules, found)
            if running.container.state is State.STALE:
                self._stop_after(_COLLECT_S, running)
            self._install(running)
            await self._review(rules)
            return True

    def stop(self, reason: str) -> None:
        if running := self.running:
            self._stop(running, reason)

    @asynccontextmanager
    async def halted(self, reason: str) -> AsyncIterator[None]:
        """Removes the container without delay, and starts no other until this is left."""
        if running := self.running:
            self._stop(running, reason, _HALT_S)
        async with self._lock:
            self._resumed.clear()
            try:
                if running := self.running:
                    self._stop(running, reason, _HALT_S)
                if self._retiring:
                    await asyncio.wait(self._retiring, timeout=REMOVAL_S)
                yield
            finally:
                self._resumed.set()

    async def until_resumed(self) -> None:
        """So that a call which a halt interrupted can say what became of the session's files."""
        await self._resumed.wait()

    async def close(self, reason: str) -> None:
        """Returns once the container is gone.

        The session must already be ended or lost, so that no other container starts.
        """
        self.stop(reason)
        async with self._lock:
            self.stop(reason)
        if self._retiring:
            await asyncio.wait(self._retiring)

    async def leave_or_close(self, reason: str) -> None:
        """Like `close`, but leaves the container running if the lease is no longer held."""
        if (running := self.running) and not self.is_held:
            await running.runner.aclose()  # Once detached, `close` cannot stop its processes.
        await self.close(reason)

    def _install(self, running: RunningSandbox) -> RunningSandbox:
        self._latest = running
        runner, copies, copy = running.runner, self._launcher.copies, None
        if runner.syncs:
            config, bases = self._launcher.config_for(self.session), running.tracker.base.bases
            runner.copy = copy = copies.connect(lambda: self.session, runner, bases, config)

        def find_fixtures() -> frozenset[str]:
            return running.mount_set.fixtures.union(copy.fixtures if copy else ())

        runner.find_fixtures = find_fixtures
        runner.find_withheld = lambda: copy.withheld if copy else frozenset()
        running.runner.report_end_to(self._disconnected)
        running.tracker.on_change = self._changed
        if running.runner.ended or not running.tracker.unchanged:
            self._changed()
        return running

    def _disconnected(self, disconnect: Disconnect) -> None:
        if disconnect.cause == "superseded":
            self._lose()
        self._changed()

    def _lose(self) -> None:
        """Another replica has attached to the container, so the session is that replica's now."""
        if not self.record.lost:
            self._states.lose(self.session.id)

    def _changed(self) -> None:
        """The runner ended, a mounted path was replaced, or the files now need other mounts."""
        running = self.running
        if running is None:
            return
        if running.tracker.lost:
            self._stop(running, f"{_quoted(running.tracker.lost)} was replaced or moved outside it")
        elif disconnect := running.runner.ended:
            self._stop(running, disconnect.detail.rstrip("."))
        elif not self._check_queued:
            self._check_queued = True
            self._launcher.spawn(self._check(running))

    async def _check(self, running: RunningSandbox) -> None:
        # This takes no lock: a call that is waiting for the sandbox to drain must not delay it.
        self._check_queued = False
        tracker = running.tracker
        try:
            mount_set = await tracker.mount_set()
        except Unavailable as error:
            self._stop(running, error.detail.rstrip("."))
            return
        if running.tracker is tracker:
            self._compare(running, mount_set)

    def _compare(self, running: RunningSandbox, mount_set: MountSet) -> None:
        """Marks the container stale unless `mount_set` has the mounts that it was started with."""
        container = running.container
        if container.state not in ATTACHED:
            return
        if mount_set.mounts == running.mount_set.mounts:
            running.tracker.hold(mount_set)
            running.mount_set = mount_set
            return
        exposed = set(mount_set.masked).difference(running.mount_set.masked)
        if exposed:
            reason = f"{_quoted(min(exposed))} appeared, which a rule denies reading"
            self._states.outdate(container, reason)
            if not exposed <= mount_set.secrets:
                # The running call may have made the file itself, and be about to end.
                self._stop_after(self._launcher.config_for(self.session).mask_grace_s, running)
        else:
            # Nothing denied is readable, so running calls may finish: at worst they can write to
            # a path that they could have created themselves.
            reason = container.stale_reason or "the denied or protected paths in it changed"
            self._states.outdate(container, reason)
        if not running.users:
            self._stop(running, reason)

    async def _review(self, rules: BoundaryRules) -> None:
        """Keeps the container only if it has exactly the mounts that the rules need now."""
        running = self.running
        if running is None:
            return
        try:
            if running.tracker.rules is not rules:
                await self._change_rules(running, rules)
            if running.container.state is not _READY:
                return
            mount_set = await running.tracker.mount_set()
            self._compare(running, mount_set)
            setup = self._launcher.setup_for(self.session, running.tracker, mount_set)
            if running.container.state is _READY and setup != running.setup:
                await running.runner.configure(setup)
                running.setup = setup
        except Unavailable as error:
            self._stop(running, error.detail.rstrip("."))

    async def _change_rules(self, running: RunningSandbox, rules: BoundaryRules) -> None:
        tracker = await self._launcher.tracker(self.session, rules)
        try:
            mount_set = await tracker.mount_set()
            tracker.hold(mount_set)
            # Only the old tracker can tell that a masked path was replaced before the new scan.
            await running.tracker.mount_set()
            if (
                running.container.state in ATTACHED
                and mount_set.mounts == running.mount_set.mounts
                and tracker.base.bases == running.tracker.base.bases
                and not tracker.lost
            ):
                tracker.on_change = self._changed
                running.tracker, tracker = tracker, running.tracker
            else:
                self._stop(running, _NEW_RULES)
        finally:
            tracker.close()

    async def _wait_until_stopped(self, *, drain: bool) -> None:
        """Waits until no container is STOPPING. With `drain`, it also stops a stale one."""
        while True:
            if drain and (old := self.running) and old.container.state is State.STALE:
                if old.users:
                    with suppress(TimeoutError):
                        await asyncio.wait_for(old.unused.wait(), _DRAIN_S)
                self._stop(old, old.container.stale_reason)
            retiring = self._retiring.values()
            stopping = [each for each in retiring if each.container.state is State.STOPPING]
            if not stopping:
                return
            await stopping[0].stopped.wait()

    def _stop_after(self, delay_s: float, running: RunningSandbox) -> None:
        reason = running.container.stale_reason
        asyncio.get_running_loop().call_later(delay_s, self._stop, running, reason)

    def _stop(self, running: RunningSandbox, reason: str, within_s: float | None = None) -> None:
        container, disconnect = running.container, running.runner.ended
        if container.state not in ATTACHED:
            return
        superseded = disconnect is not None and disconnect.cause == "superseded"
        if superseded:
            self._lose()
        self._states.report(container, StateEvent.STOP)
        self._latest = None
        running.tracker.close()
        self._launcher.copies.disconnect(self.session.id)
        running.unused.set()
        self._notice = (
            f"The sandbox was restarted ({reason}). Background jobs ended and /tmp was emptied; "
            "the workspace, $HOME, the directory and the variables are kept."
        )
        if not self._launcher.is_check(self.session):
            named = {"session_id": self.session.id, "container": container.name}
            log.info("sandbox.stopped", **named, reason=reason)
        if not superseded:
            task = self._launcher.spawn(self._retire(running, reason, within_s))
            self._retiring[task] = running
            task.add_done_callback(self._retiring.pop)

    async def _retire(self, running: RunningSandbox, reason: str, within_s: float | None) -> None:
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(within_s):
                    await running.runner.stop(f"The sandbox was stopped: {reason}.")
        finally:
            self._states.report(running.container, StateEvent.SUCCEED)
            running.stopped.set()
            await self._launcher.remove(running.container)


def _quoted(path: str) -> str:
    return shorten(visible(path), 200)
