"""Chooses a sandbox to restart when the disk is full and no measurement says why.

A process can keep a deleted file where nothing finds it, such as in a socket's queue. Only
killing the process shows that, by freeing the space.
"""

import asyncio
import time
from collections.abc import Iterable
from contextlib import suppress

from gateway.core.errors import Unavailable
from gateway.sandboxes.disk.levels import Level
from gateway.sandboxes.disk.measures import Amount
from gateway.sandboxes.session_sandbox import SessionSandbox

_EVERY_S = 0.5
# A runner could lie about what its processes hold. But the cause is more often another program.
_ALL_AFTER_S = 120
_ANSWER_S = 3
_ASKED_TIMES, _BETWEEN_ASKS_S = 3, 0.03


class Suspects:
    def __init__(self) -> None:
        # By session id: all that the disk had ever lost when its sandbox started.
        self._started: dict[str, Amount] = {}
        self._full_since: float | None = None
        self._not_before = 0.0

    def started(self, session_id: str, lost: Amount) -> None:
        self._started[session_id] = lost

    def forget(self, session_id: str) -> None:
        self._started.pop(session_id, None)

    async def choose(
        self, sandboxes: Iterable[SessionSandbox], level: Level, lost: Amount
    ) -> SessionSandbox | None:
        """Only one that was running while much was lost, so none is chosen twice for one loss."""
        now = time.monotonic()
        if not level.full:
            self._full_since = None
            return None
        self._full_since = self._full_since or now
        if now < self._not_before:
            return None
        present = [
            each
            for each in sandboxes
            if each.running
            for since in [lost - self._started.get(each.session.id, Amount())]
            if any(since[resource] > level.unit(resource) // 2 for resource in level.full)
        ]
        answers = await asyncio.gather(*map(_may_hide_files, present))
        suspects = [each for each, may_hide in zip(present, answers, strict=True) if may_hide]
        if not suspects and now > self._full_since + _ALL_AFTER_S:
            suspects = present
        if not suspects:
            self._not_before = now + _EVERY_S
        # The disk filled just now, so the latest to have been given work is the likeliest.
        return max(suspects, key=lambda each: each.turns.last_taken, default=None)


async def _may_hide_files(sandbox: SessionSandbox) -> bool:
    running = sandbox.running
    if running is None:
        return False
    # One odd answer may come from a process that was just starting or exiting.
    with suppress(Unavailable, TimeoutError):
        async with asyncio.timeout(_ANSWER_S):
            for _ in range(_ASKED_TIMES):
                if not (await running.runner.unlinked()).may_hide:
                    return False
                await asyncio.sleep(_BETWEEN_ASKS_S)
    return True
