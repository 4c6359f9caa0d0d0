"""Reads the free space, which is cheap, and measures a session only when that calls for it."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass

import structlog

from gateway.core.errors import Unavailable
from gateway.sandboxes.channel import Runner
from gateway.sandboxes.disk.accounts import Account
from gateway.sandboxes.disk.levels import Level
from gateway.sandboxes.disk.measures import Amount, SessionDisk, Usage
from gateway.sandboxes.disk.records import stored_for
from gateway.store.database import Database

log = structlog.get_logger()

# Far from the floor, a session's walks are this many times as far apart as they are long.
_REST_FACTOR = 3
_RETRY_S = 2
# Where sessions share no disk, nothing tells when one has grown.
_UNSHARED_EVERY_S = 15
# For a session in use. Its growth does not show if as much is deleted elsewhere at that instant.
_AT_LEAST_EVERY_S = 600
_LONGEST_WALK_S = 300
# For what is only added to a measurement, which must not wait for a slow runner or database.
_PATIENCE_S = 0.25


@dataclass(slots=True)
class _Walk:
    task: asyncio.Task[None]
    began: float
    # The session had a sandbox then, so it may have written since.
    outdated: bool
    # The next may not begin before the first, nor before the second unless space is running out.
    not_before: float = 0
    rest_until: float = 0


class Meter:
    def __init__(
        self, disk: SessionDisk, database: Database | None, min_free_mb: int | None
    ) -> None:
        self.level: Level | None = None
        # The sum of every fall in free space that has been seen.
        self.lost = Amount()
        self._free: Amount | None = None
        self._disk = disk
        self._database = database
        self._min_free_mb = min_free_mb
        # The latest, by session id.
        self._walks: dict[str, _Walk] = {}

    async def read(self) -> Level | None:
        """None if sessions share no disk. Raises Unavailable."""
        if space := await self._disk.space():
            self.lost += (self._free or space.free) - space.free
            self._free = space.free
            levels = [Level.of(each, self._min_free_mb) for each in (space, space.outer) if each]
            self.level = min(levels, key=lambda level: (not level.short, level.headroom))
        return self.level

    def is_due(self, account: Account, runner: Runner | None, last_used: float) -> bool:
        account.mark = account.mark or self.lost
        level, walk = self.level, self._walks.get(account.session_id)
        if walk:
            walk.outdated |= runner is not None
            if not (walk.task.done() and walk.outdated):
                return False
            hurried = level is not None and not level.is_ample
            if time.monotonic() < max(walk.not_before, 0 if hurried else walk.rest_until):
                return False
        if level is None:
            return runner is not None
        if walk and last_used > walk.began + (0 if account.stopped else _AT_LEAST_EVERY_S):
            return True
        return account.is_due(self.lost, level)

    def begin(self, account: Account, runner: Runner | None) -> asyncio.Task[None]:
        """The task raises nothing. It replaces a walk that is under way, which may be outdated."""
        self.forget(account.session_id)
        task = asyncio.create_task(self._measure(account, runner))
        self._walks[account.session_id] = _Walk(task, time.monotonic(), runner is not None)
        return task

    async def measure(self, account: Account, runner: Runner | None) -> None:
        await asyncio.wait([self.begin(account, runner)])

    def is_walking(self, session_id: str) -> bool:
        walk = self._walks.get(session_id)
        return walk is not None and not walk.task.done()

    def walking_for_s(self) -> float:
        """How long the oldest walk that is under way has taken, or 0."""
        began = (walk.began for walk in self._walks.values() if not walk.task.done())
        return max((time.monotonic() - each for each in began), default=0)

    def forget(self, session_id: str) -> None:
        if walk := self._walks.pop(session_id, None):
            walk.task.cancel()

    async def aclose(self) -> None:
        tasks = [walk.task for walk in self._walks.values()]
        for session_id in tuple(self._walks):
            self.forget(session_id)
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _measure(self, account: Account, runner: Runner | None) -> None:
        walk, lost = self._walks[account.session_id], self.lost
        try:
            async with asyncio.timeout(_LONGEST_WALK_S):
                usage, unlinked, account.stored = await asyncio.gather(
                    self._disk.usage(account.session_id, account.opened_ns),
                    _unlinked(runner),
                    self._stored(account),
                )
                if account.used is None:
                    usage = await self._without_inherited(usage, account)
        except (Unavailable, TimeoutError) as error:
            log.warning("disk.not_measured", session_id=account.session_id, reason=str(error))
            walk.not_before, walk.outdated = time.monotonic() + _RETRY_S, True
            return
        level, now = self.level, time.monotonic()
        account.measured(usage + Usage(unlinked, unlinked), lost, level)
        rest_s = _REST_FACTOR * (now - walk.began)
        walk.rest_until = now + max(rest_s, 0 if level else _UNSHARED_EVERY_S)

    async def _without_inherited(self, usage: Usage, account: Account) -> Usage:
        """A file also counts as changed after a `chmod` or a new link, which take no space."""
        with suppress(Unavailable):
            if account.mark and await self.read():
                # Twice as much, since deletions elsewhere hide part of a loss.
                lost = self.lost - account.mark
                return Usage(usage.total, usage.changed.at_most(lost + lost))
        return usage

    async def _stored(self, account: Account) -> int:
        if self._database:
            with suppress(Unavailable, TimeoutError):
                async with asyncio.timeout(_PATIENCE_S):
                    return await stored_for(self._database, account.session_id)
        return account.stored


async def _unlinked(runner: Runner | None) -> Amount:
    """No walk finds a deleted file that is still open. A runner's word can only add to its cost."""
    if runner:
        with suppress(Unavailable, TimeoutError):
            async with asyncio.timeout(_PATIENCE_S):
                return Amount((await runner.unlinked()).bytes)
    return Amount()
