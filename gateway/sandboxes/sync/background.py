"""Keeps a copy in step between the ends of calls: while one runs, and while jobs outlive theirs."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable

import structlog

from gateway.core.errors import CallgateError
from gateway.sandboxes.sync.session_copy import SessionCopy

log = structlog.get_logger()

_TICK_S = 0.4
_QUIET_S = 1.0
# The changes of a job that is never quiet, such as one that keeps a log, land this often.
_LONGEST_WAIT_S = 10
# How long recovery has to claim the changes of a call that an earlier gateway left running.
_RECOVERY_S = 5
_RETRY_S = 15
# After this much idleness all files are listed again, so few at a time that no call waits long.
_IDLE_S = 3
_FILES_A_TICK = 2000
_BETWEEN_ROUNDS_S = 30


class Background:
    def __init__(self, copy: SessionCopy, take_changes: Callable[[], Awaitable[None]]) -> None:
        self._copy = copy
        self._activity = copy.activity
        self._take_changes = take_changes
        self._first_change: float | None = None
        self._last_change = self._next_round = self._round_for = 0.0
        self._unchecked = 0
        self._not_before = time.monotonic() + (_RECOVERY_S if copy.activity.earlier_ns else 0)

    async def run(self) -> None:
        """It sleeps while no call or job is running, and the copy has nothing to take."""
        activity, busy = self._activity, self._activity.marks.unsettled
        while not self._copy.runner.ended:
            if not busy:
                await activity.started.wait()
            activity.started.clear()
            await asyncio.sleep(_TICK_S)
            try:
                busy = await self._tick()
            except CallgateError as error:
                if not self._copy.runner.ended:
                    log.warning("copy.not_updated", reason=error.detail)
                    busy = True
                    await asyncio.sleep(_RETRY_S)

    async def _tick(self) -> bool:
        """Returns whether there is more to do."""
        copy, activity = self._copy, self._activity
        await copy.update()
        if activity.writers or time.monotonic() < self._not_before:
            return True
        if not (activity.marks.unsettled or copy.changed):
            return bool(activity.calls)
        last_write = activity.last_write
        jobs = await copy.runner.background_processes()
        if await copy.poll():
            self._last_change = time.monotonic()
        if activity.writers or activity.last_write != last_write:
            return True
        if copy.has_changes:
            await self._take_when_quiet()
            return True
        self._first_change = None
        if not await self._recheck() or jobs or copy.has_changes:
            return True
        if not activity.writers and activity.last_write == last_write:
            activity.marks.set(0, unsettled=False)
        return bool(activity.calls) or activity.marks.unsettled

    async def _take_when_quiet(self) -> None:
        now, syncer = time.monotonic(), self._copy.syncer
        self._first_change = self._first_change or now
        quiet = now - self._last_change >= _QUIET_S and not (syncer and syncer.is_busy)
        if quiet or now - self._first_change >= _LONGEST_WAIT_S:
            self._first_change = None
            await self._take_changes()
            await self._copy.update()
            if self._copy.has_changes:  # They could not land. Freezing them again costs as much.
                self._not_before = time.monotonic() + _RETRY_S

    async def _recheck(self) -> bool:
        """Looks for changes that raise no event. Returns whether all files have had their turn."""
        activity, syncer, now = self._activity, self._copy.syncer, time.monotonic()
        if activity.calls or not syncer or now < activity.last_write + _IDLE_S:
            return False
        if self._round_for != activity.last_write or now > self._next_round:
            # Each folder counts once more than its files.
            self._unchecked = 2 * sum(tree.watch.count for tree in syncer.view.trees) + 1
            self._round_for, self._next_round = activity.last_write, math.inf
        if self._unchecked > 0:
            await self._copy.recheck(_FILES_A_TICK)
            self._unchecked -= _FILES_A_TICK
            if self._unchecked <= 0:
                self._next_round = time.monotonic() + _BETWEEN_ROUNDS_S
        return self._unchecked <= 0
