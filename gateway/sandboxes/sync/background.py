"""Keeps a copy in step between the ends of calls: while one runs, and while jobs outlive theirs."""

import asyncio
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
# Listing everything waits for this much idleness, and takes at most a fiftieth of the time.
_IDLE_S = 3
_IDLE_TO_SCAN_RATIO = 50


class Background:
    def __init__(self, copy: SessionCopy, take_changes: Callable[[], Awaitable[None]]) -> None:
        self._copy = copy
        self._activity = copy.activity
        self._take_changes = take_changes
        self._first_change: float | None = None
        self._last_change = self._next_scan = 0.0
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
        if not await self._scan_when_idle() or jobs or copy.has_changes:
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

    async def _scan_when_idle(self) -> bool:
        """Finds the changes that raise no event. Returns False if it is not yet time."""
        began = time.monotonic()
        if began < max(self._next_scan, self._activity.last_write + _IDLE_S):
            return False
        if self._activity.calls:
            return False
        await self._copy.poll(everything=True)
        took = time.monotonic() - began
        self._next_scan = time.monotonic() + max(_IDLE_S, took * _IDLE_TO_SCAN_RATIO)
        return True
