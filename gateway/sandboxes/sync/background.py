"""Keeps a copy in step between the ends of calls: while one runs, and while jobs outlive theirs."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable

import structlog

from gateway.core.errors import CallgateError
from gateway.sandboxes.sync.session_copy import SessionCopy
from gateway.sandboxes.sync.worker import CopyWorker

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
        activity, busy = self._activity, self._activity.unsettled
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
        if not (activity.unsettled or copy.changed):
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
            activity.settled()
        return bool(activity.calls) or activity.unsettled

    async def _take_when_quiet(self) -> None:
        now = time.monotonic()
        self._first_change = self._first_change or now
        overdue = now - self._first_change >= _LONGEST_WAIT_S
        quiet = now - self._last_change >= _QUIET_S
        if overdue or (quiet and not await self._copy.locked(CopyWorker.is_busy)):
            if self._activity.writers:  # One began during the wait for the lock.
                return
            self._first_change = None
            last_write = self._activity.last_write
            await self._take_changes()
            await self._copy.update()
            no_call = not self._activity.writers and self._activity.last_write == last_write
            # They could not land, and freezing them again costs as much.
            if self._copy.has_changes and no_call:
                self._not_before = time.monotonic() + _RETRY_S

    async def _recheck(self) -> bool:
        """Looks for changes that raise no event. Returns whether all files have had their turn."""
        activity, now = self._activity, time.monotonic()
        if activity.calls or now < activity.last_write + _IDLE_S:
            return False
        if self._round_for != activity.last_write or now > self._next_round:
            # Each folder counts once more than its files.
            last_write = activity.last_write
            self._unchecked = 2 * await self._copy.locked(CopyWorker.count_files) + 1
            self._round_for, self._next_round = last_write, math.inf
        if self._unchecked > 0:
            await self._copy.locked(CopyWorker.recheck, _FILES_A_TICK)
            self._unchecked -= _FILES_A_TICK
            if self._unchecked <= 0:
                self._next_round = time.monotonic() + _BETWEEN_ROUNDS_S
        return self._unchecked <= 0
