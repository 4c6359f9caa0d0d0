"""Stops a session's sandbox for the disk's sake, and deletes its files if that is not enough."""

import asyncio
import time
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

import structlog

from gateway.core.errors import Unavailable
from gateway.core.events import Event
from gateway.sandboxes.disk import judgement, wording
from gateway.sandboxes.disk.accounts import Account
from gateway.sandboxes.disk.judgement import Stop
from gateway.sandboxes.disk.levels import Level
from gateway.sandboxes.disk.meter import Meter
from gateway.sandboxes.disk.records import stop_event
from gateway.sandboxes.disk.strikes import Strikes
from gateway.sandboxes.launcher import Launcher
from gateway.sandboxes.session_sandbox import SessionSandbox
from gateway.store.database import Database

log = structlog.get_logger()
_CLEAR_AGAIN_S = 2
_RECORD_TRIES = 10
_RECORD_AGAIN_S = 0.5


class Stopper:
    def __init__(self, launcher: Launcher, meter: Meter, database: Database | None) -> None:
        # By session id.
        self.underway: dict[str, asyncio.Task[None]] = {}
        # Those of them that are to delete the session's files.
        self.clearing: set[asyncio.Task[None]] = set()
        self.strikes = Strikes(time.monotonic)
        self._launcher = launcher
        self._meter = meter
        self._database = database

    def stop(self, sandbox: SessionSandbox, stop: Stop) -> None:
        task = self._begin(stop.account, self._stop(sandbox, stop))
        if stop.clear:
            self.clearing.add(task)
            task.add_done_callback(self.clearing.discard)

    def probe(self, sandbox: SessionSandbox, account: Account, level: Level) -> None:
        """Restarts it to see whether space comes back, which shows that it was hiding some."""
        self._begin(account, self._probe(sandbox, account, level))

    async def shrink(self, sandbox: SessionSandbox, account: Account) -> None:
        """For a session that has ended. Its copy stays for its changes, unless it is too large."""
        copies = self._launcher.copies
        # Part of the answer goes with the runner.
        had_changes = await copies.may_have_changes(sandbox.session)
        async with sandbox.halted("its session ended"):
            await self._clear(account, copy=False)
            excessive = account.stopped and not judgement.has_recovered(account, self._meter.level)
            if had_changes or await copies.may_have_changes(sandbox.session):
                if not excessive:
                    return
                reason = "The session was over its share of the disk when it ended."
                log.error("changes.lost", session_id=account.session_id, reason=reason)
            await self._clear(account, copy=True)

    def _begin(self, account: Account, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = self.underway[account.session_id] = self._launcher.spawn(work)
        task.add_done_callback(lambda _: self.underway.pop(account.session_id, None))
        return task

    async def _stop(self, sandbox: SessionSandbox, stop: Stop) -> None:
        account, meter, was_growing = stop.account, self._meter, not stop.clear
        why, judged = wording.reason(account, stop.cause), account.holding
        account.stopped = stop.cause
        async with sandbox.halted(why):
            with suppress(Unavailable):
                await meter.read()
            # It may have written more before it died. If the disk needs that space, it cannot
            # wait for a walk, or for the sandbox that would start to land the call's changes.
            if not (stop.clear or self._must_give_way(account)):
                await meter.measure(account, None)
            clear = stop.clear or self._must_give_way(account)
            held, level = max(judged, account.holding, key=lambda each: each.size), meter.level
            if level and level.full and was_growing:
                self.strikes.add(account.tenant)
            cleared = clear and await self._try_to_clear(account)
            judgement.settle(account, meter.level, cleared=cleared)
            sandbox.tell(wording.notice(account, why, cleared=cleared))
        if was_growing or cleared:
            event = stop_event(account, stop.cause, held, level, cleared=cleared)
            self._launcher.spawn(self._record(event))
        if clear and not cleared:
            await asyncio.sleep(_CLEAR_AGAIN_S)

    async def _probe(self, sandbox: SessionSandbox, account: Account, before: Level) -> None:
        async with sandbox.halted(wording.SUSPECTED):
            freed = (await self._meter.read() or before).free - before.free
            if any(freed[each] > before.unit(each) // 4 for each in before.full):
                why, held = wording.reason(account, "hidden"), account.holding + freed
                self.strikes.add(account.tenant)
                sandbox.tell(wording.notice(account, why, cleared=False))
                event = stop_event(account, "hidden", held, before, cleared=False)
                self._launcher.spawn(self._record(event))
            # Nothing moves now, so no file can dodge the walk.
            await self._meter.measure(account, None)

    def _must_give_way(self, account: Account) -> bool:
        level = self._meter.level
        return level is not None and judgement.nearly_full([account], level) is not None

    async def _try_to_clear(self, account: Account) -> bool:
        try:
            await self._clear(account, copy=True)
        except Unavailable as error:
            log.warning("disk.not_cleared", session_id=account.session_id, reason=error.detail)
            return False
        return True

    async def _clear(self, account: Account, *, copy: bool) -> None:
        if copy:
            await self._launcher.copies.forget(account.session_id)
        await self._launcher.volumes.disk.clear(account.session_id, copy=copy)
        await self._meter.measure(account, None)
        with suppress(Unavailable):
            await self._meter.read()

    async def _record(self, event: Event) -> None:
        """The database may have to wait for the space that this stop frees."""
        for _ in range(_RECORD_TRIES if self._database else 0):
            with suppress(Unavailable):
                assert self._database
                await self._database.record(event)
                return
            await asyncio.sleep(_RECORD_AGAIN_S)
        log.warning("disk.stop_not_recorded", session_id=event.session_id, **event.details)
