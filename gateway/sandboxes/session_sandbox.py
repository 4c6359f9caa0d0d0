"""One session's sandbox over time: started on need, and stopped once its boundary is wrong."""

import asyncio
import time
from contextlib import suppress

import structlog

from gateway.core.boundary import BoundaryRules
from gateway.core.errors import Unavailable
from gateway.core.sessions import Session
from gateway.core.text import shorten, visible
from gateway.sandboxes.backends.base import Container
from gateway.sandboxes.launcher import Launcher, RunningSandbox
from gateway.sandboxes.mounts.tracker import MountSet

log = structlog.get_logger()

# How long a new call waits for those still running in a sandbox that must be replaced.
_DRAIN_S = 5
# How long recovery has to collect results from an adopted sandbox whose boundary is wrong.
_COLLECT_S = 2
_NEW_RULES = "its rules or mode changed"


class SessionSandbox:
    def __init__(self, session: Session, launcher: Launcher) -> None:
        self.session = session
        self.running: RunningSandbox | None = None
        self.notice: str | None = None
        self._launcher = launcher
        self._lock = asyncio.Lock()
        self._closed = False
        self._check_queued = False
        self._stopping: set[asyncio.Task[None]] = set()
        self._removals: set[asyncio.Task[None]] = set()

    def ready(self, rules: BoundaryRules) -> RunningSandbox | None:
        running = self.running
        if (
            running
            and running.tracker.rules is rules
            and running.tracker.unchanged
            and not running.stale
        ):
            return self.running
        return None

    def enter(self, running: RunningSandbox) -> None:
        running.users += 1
        running.unused.clear()
        running.tracker.set_busy(True)

    def leave(self, running: RunningSandbox) -> None:
        running.users -= 1
        running.last_used = time.monotonic()
        if not running.users:
            running.unused.set()
            running.tracker.set_busy(False)
            if running.stale:
                self._stop(running, running.stale)
            elif running.review_when_unused:
                running.review_when_unused = False
                self._changed()

    async def ensure(self, rules: BoundaryRules) -> RunningSandbox:
        async with self._lock:
            await self._review(rules)
            if (old := self.running) and old.stale:
                if old.users:
                    with suppress(TimeoutError):
                        await asyncio.wait_for(old.unused.wait(), _DRAIN_S)
                self._stop(old, old.stale)
            if self._stopping:
                await asyncio.wait(self._stopping)
            if self._closed:
                raise Unavailable("The session has ended, or the gateway is stopping.")
            return self.running or self._install(
                await self._launcher.start(self.session, rules, lambda _: self._changed())
            )

    async def refresh(self, rules: BoundaryRules) -> None:
        async with self._lock:
            await self._review(rules)
            if self._stopping:
                await asyncio.wait(self._stopping)

    async def adopt(self, rules: BoundaryRules, container: Container) -> None:
        async with self._lock:
            running = self._install(
                await self._launcher.adopt(
                    self.session, rules, container, lambda _: self._changed()
                )
            )
            if running.stale:
                asyncio.get_running_loop().call_later(
                    _COLLECT_S, self._stop, running, running.stale
                )
            await self._review(rules)

    def stop(self, reason: str) -> None:
        if self.running:
            self._stop(self.running, reason)

    async def close(self, reason: str) -> None:
        """Returns once the container is gone. The slot starts no other."""
        self._closed = True
        self.stop(reason)
        async with self._lock:
            self.stop(reason)
        if self._removals:
            await asyncio.wait(self._removals)

    def _install(self, running: RunningSandbox) -> RunningSandbox:
        self.running = running
        running.runner.fixtures = running.mount_set.fixtures
        running.tracker.on_change = self._changed
        if running.runner.ended or not running.tracker.unchanged:
            self._changed()
        return running

    def _changed(self) -> None:
        """The runner ended, a mount was disturbed, or the files now call for other mounts."""
        running = self.running
        if running is None:
            return
        if running.tracker.lost:
            self._stop(running, f"{_quoted(running.tracker.lost)} was replaced or moved outside it")
        elif ending := running.runner.ended:
            self._stop(running, ending.detail.rstrip("."))
        elif not self._check_queued:
            self._check_queued = True
            self._launcher.spawn(self._check(running))

    async def _check(self, running: RunningSandbox) -> None:
        # Takes no lock: a call that waits for the sandbox to drain must not delay this.
        self._check_queued = False
        tracker = running.tracker
        try:
            mount_set = await tracker.mount_set()
        except Unavailable as error:
            self._stop(running, error.detail.rstrip("."))
        else:
            exposed = set(mount_set.masked).difference(running.mount_set.masked)
            if running.users and exposed and exposed <= mount_set.secrets:
                # A clone writes its fixtures before its index, and a test removes its key again.
                running.review_when_unused = True
            elif running.tracker is tracker:
                self._compare(running, mount_set)

    def _compare(self, running: RunningSandbox, mount_set: MountSet) -> None:
        if mount_set.mounts == running.mount_set.mounts:
            running.tracker.hold(mount_set)
            running.runner.fixtures = mount_set.fixtures
            return
        exposed = set(mount_set.masked).difference(running.mount_set.masked)
        if exposed:
            running.stale = f"{_quoted(min(exposed))} appeared, which a rule denies reading"
            if not exposed <= mount_set.secrets:
                # The running call may have made the file itself, and be about to end.
                grace = self._launcher.config_for(self.session).mask_grace_s
                asyncio.get_running_loop().call_later(grace, self._stop, running, running.stale)
        else:
            # A path that a call could have created is no worse for that call going on.
            running.stale = running.stale or "the denied or protected paths in it changed"
        if not running.users:
            self._stop(running, running.stale)

    async def _review(self, rules: BoundaryRules) -> None:
        """Keeps the sandbox only if it has the very mounts that the rules need now."""
        running = self.running
        if running is None:
            return
        try:
            if running.tracker.rules is not rules:
                await self._change_rules(running, rules)
            if self.running is not running or running.stale:
                return
            mount_set = await running.tracker.mount_set()
            self._compare(running, mount_set)
            setup = self._launcher.setup_for(self.session, running.tracker, mount_set)
            if self.running is running and not running.stale and setup != running.setup:
                await running.runner.configure(setup)
                running.setup = setup
        except Unavailable as error:
            self._stop(running, error.detail.rstrip("."))

    async def _change_rules(self, running: RunningSandbox, rules: BoundaryRules) -> None:
        tracker = await self._launcher.tracker(self.session, rules)
        try:
            mount_set = await tracker.mount_set()
            tracker.hold(mount_set)
            # Only the old view can tell that a covered path was replaced before the new one's scan.
            await running.tracker.mount_set()
            if (
                self.running is running
                and mount_set.mounts == running.mount_set.mounts
                and not tracker.lost
            ):
                tracker.on_change = self._changed
                tracker.set_busy(bool(running.users))
                running.tracker, tracker = tracker, running.tracker
            else:
                self._stop(running, _NEW_RULES)
        finally:
            tracker.close()

    def _stop(self, running: RunningSandbox, reason: str) -> None:
        if self.running is not running:
            return
        self.running = None
        running.tracker.close()
        running.unused.set()
        self._launcher.disown(running.name)
        self.notice = (
            f"The sandbox was restarted ({reason}). Background jobs ended and /tmp was emptied; "
            "the workspace, $HOME, the directory and the variables are kept."
        )
        log.info(
            "sandbox.stopped", session_id=self.session.id, container=running.name, reason=reason
        )
        if running.runner.ended and running.runner.ended.cause == "superseded":
            return
        stopping = self._launcher.spawn(running.runner.stop(f"The sandbox was stopped: {reason}."))
        removal = self._launcher.spawn(self._remove_after(stopping, running.name))
        for tasks, task in ((self._stopping, stopping), (self._removals, removal)):
            tasks.add(task)
            task.add_done_callback(tasks.discard)

    async def _remove_after(self, stopping: asyncio.Task[None], name: str) -> None:
        await asyncio.wait([stopping])
        await self._launcher.remove(name)


def _quoted(path: str) -> str:
    return shorten(visible(path), 200)
