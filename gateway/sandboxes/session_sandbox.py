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
from gateway.sandboxes.launcher import Launcher, Live
from gateway.sandboxes.mounts.tracker import Layout

log = structlog.get_logger()

# How long a new call waits for those still running in a sandbox that must be replaced.
_DRAIN_S = 5
# How long recovery has to collect results from an adopted sandbox whose boundary is wrong.
_COLLECT_S = 2
_NEW_RULES = "its rules or mode changed"


class Slot:
    def __init__(self, session: Session, launcher: Launcher) -> None:
        self.session = session
        self.live: Live | None = None
        self.notice: str | None = None
        self._launcher = launcher
        self._lock = asyncio.Lock()
        self._closed = False
        self._check_queued = False
        self._stopping: set[asyncio.Task[None]] = set()
        self._removals: set[asyncio.Task[None]] = set()

    def ready(self, rules: BoundaryRules) -> Live | None:
        live = self.live
        if live and live.view.rules is rules and live.view.unchanged and not live.stale:
            return self.live
        return None

    def enter(self, live: Live) -> None:
        live.users += 1
        live.unused.clear()
        live.view.set_busy(True)

    def leave(self, live: Live) -> None:
        live.users -= 1
        live.last_used = time.monotonic()
        if not live.users:
            live.unused.set()
            live.view.set_busy(False)
            if live.stale:
                self._stop(live, live.stale)
            elif live.review_when_unused:
                live.review_when_unused = False
                self._changed()

    async def ensure(self, rules: BoundaryRules) -> Live:
        async with self._lock:
            await self._review(rules)
            if (old := self.live) and old.stale:
                if old.users:
                    with suppress(TimeoutError):
                        await asyncio.wait_for(old.unused.wait(), _DRAIN_S)
                self._stop(old, old.stale)
            if self._stopping:
                await asyncio.wait(self._stopping)
            if self._closed:
                raise Unavailable("The session has ended, or the gateway is stopping.")
            return self.live or self._install(
                await self._launcher.start(self.session, rules, lambda _: self._changed())
            )

    async def refresh(self, rules: BoundaryRules) -> None:
        async with self._lock:
            await self._review(rules)
            if self._stopping:
                await asyncio.wait(self._stopping)

    async def adopt(self, rules: BoundaryRules, container: Container) -> None:
        async with self._lock:
            live = self._install(
                await self._launcher.adopt(
                    self.session, rules, container, lambda _: self._changed()
                )
            )
            if live.stale:
                asyncio.get_running_loop().call_later(_COLLECT_S, self._stop, live, live.stale)
            await self._review(rules)

    def stop(self, reason: str) -> None:
        if self.live:
            self._stop(self.live, reason)

    async def close(self, reason: str) -> None:
        """Returns once the container is gone. The slot starts no other."""
        self._closed = True
        self.stop(reason)
        async with self._lock:
            self.stop(reason)
        if self._removals:
            await asyncio.wait(self._removals)

    def _install(self, live: Live) -> Live:
        self.live = live
        live.runner.fixtures = live.layout.fixtures
        live.view.on_change = self._changed
        if live.runner.ended or not live.view.unchanged:
            self._changed()
        return live

    def _changed(self) -> None:
        """The runner ended, a mount was disturbed, or the files now call for other mounts."""
        live = self.live
        if live is None:
            return
        if live.view.lost:
            self._stop(live, f"{_quoted(live.view.lost)} was replaced or moved outside it")
        elif ending := live.runner.ended:
            self._stop(live, ending.detail.rstrip("."))
        elif not self._check_queued:
            self._check_queued = True
            self._launcher.spawn(self._check(live))

    async def _check(self, live: Live) -> None:
        # Takes no lock: a call that waits for the sandbox to drain must not delay this.
        self._check_queued = False
        view = live.view
        try:
            layout = await view.layout()
        except Unavailable as error:
            self._stop(live, error.detail.rstrip("."))
        else:
            exposed = set(layout.masked).difference(live.layout.masked)
            if live.users and exposed and exposed <= layout.secrets:
                # A clone writes its fixtures before its index, and a test removes its key again.
                live.review_when_unused = True
            elif live.view is view:
                self._compare(live, layout)

    def _compare(self, live: Live, layout: Layout) -> None:
        if layout.mounts == live.layout.mounts:
            live.view.hold(layout)
            live.runner.fixtures = layout.fixtures
            return
        exposed = set(layout.masked).difference(live.layout.masked)
        if exposed:
            live.stale = f"{_quoted(min(exposed))} appeared, which a rule denies reading"
            if not exposed <= layout.secrets:
                # The running call may have made the file itself, and be about to end.
                grace = self._launcher.config_for(self.session).mask_grace_s
                asyncio.get_running_loop().call_later(grace, self._stop, live, live.stale)
        else:
            # A path that a call could have created is no worse for that call going on.
            live.stale = live.stale or "the denied or protected paths in it changed"
        if not live.users:
            self._stop(live, live.stale)

    async def _review(self, rules: BoundaryRules) -> None:
        """Keeps the sandbox only if it has the very mounts that the rules need now."""
        live = self.live
        if live is None:
            return
        try:
            if live.view.rules is not rules:
                await self._change_rules(live, rules)
            if self.live is not live or live.stale:
                return
            layout = await live.view.layout()
            self._compare(live, layout)
            setup = self._launcher.setup_for(self.session, live.view, layout)
            if self.live is live and not live.stale and setup != live.setup:
                await live.runner.configure(setup)
                live.setup = setup
        except Unavailable as error:
            self._stop(live, error.detail.rstrip("."))

    async def _change_rules(self, live: Live, rules: BoundaryRules) -> None:
        view = await self._launcher.view(self.session, rules)
        try:
            layout = await view.layout()
            view.hold(layout)
            # Only the old view can tell that a covered path was replaced before the new one's scan.
            await live.view.layout()
            if self.live is live and layout.mounts == live.layout.mounts and not view.lost:
                view.on_change = self._changed
                view.set_busy(bool(live.users))
                live.view, view = view, live.view
            else:
                self._stop(live, _NEW_RULES)
        finally:
            view.close()

    def _stop(self, live: Live, reason: str) -> None:
        if self.live is not live:
            return
        self.live = None
        live.view.close()
        live.unused.set()
        self._launcher.disown(live.name)
        self.notice = (
            f"The sandbox was restarted ({reason}). Background jobs ended and /tmp was emptied; "
            "the workspace, $HOME, the directory and the variables are kept."
        )
        log.info("sandbox.stopped", session_id=self.session.id, container=live.name, reason=reason)
        if live.runner.ended and live.runner.ended.cause == "superseded":
            return
        stopping = self._launcher.spawn(live.runner.stop(f"The sandbox was stopped: {reason}."))
        removal = self._launcher.spawn(self._remove_after(stopping, live.name))
        for tasks, task in ((self._stopping, stopping), (self._removals, removal)):
            tasks.add(task)
            task.add_done_callback(tasks.discard)

    async def _remove_after(self, stopping: asyncio.Task[None], name: str) -> None:
        await asyncio.wait([stopping])
        await self._launcher.remove(name)


def _quoted(path: str) -> str:
    return shorten(visible(path), 200)
