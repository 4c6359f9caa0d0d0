"""Watches the disk while sandboxes run, and acts when a session takes too much of it."""

import asyncio
import math
import time
from contextlib import suppress

import structlog

from gateway.core.errors import CallgateError, OverCapacity, Unavailable
from gateway.core.health import Finding
from gateway.core.sessions import Session
from gateway.sandboxes.channel import Runner
from gateway.sandboxes.disk import judgement, wording
from gateway.sandboxes.disk.accounts import Account
from gateway.sandboxes.disk.levels import Level
from gateway.sandboxes.disk.measures import Amount
from gateway.sandboxes.disk.meter import Meter
from gateway.sandboxes.disk.room import Room
from gateway.sandboxes.disk.stopping import Stopper
from gateway.sandboxes.disk.suspects import Suspects
from gateway.sandboxes.launcher import Launcher
from gateway.sandboxes.session_sandbox import SessionSandbox
from gateway.sandboxes.session_sandboxes import SessionSandboxes
from gateway.sandboxes.state import SessionState
from gateway.store.database import Database

log = structlog.get_logger()

# Between readings of the free space: when it is falling or low, during calls, and otherwise.
_ALERT_S, _BUSY_S, _QUIET_S = 0.05, 0.25, 1.0
_BUSY_FOR_S = 2
# Sessions are judged together if their walks end within this time, and the slower ones later.
_WALKS_S = 0.3
# A full disk waits no longer than this for a walk to find its cause.
_LONGEST_WAIT_S = 10
# A sandbox cannot start on a full disk, and the space of a greedy session comes back within this.
_START_WAITS_S = 3
_VERDICT_WAITS_S = 1.5


class DiskGuard:
    def __init__(
        self,
        sandboxes: SessionSandboxes,
        launcher: Launcher,
        room: Room,
        database: Database | None,
    ) -> None:
        self._sandboxes = sandboxes
        self._disk = launcher.volumes.disk
        self._spawn = launcher.spawn
        self._room = room
        self._meter = Meter(self._disk, database, launcher.config.min_free_mb)
        self._stopper = Stopper(launcher, self._meter, database)
        self._suspects = Suspects()
        self._wake = asyncio.Event()
        self._dozing = False
        self._busy_until = self._alert_until = 0.0
        self._freeing: asyncio.Task[None] | None = None
        self._next_freeing = 0.0
        self._looks = 0
        launcher.copies.require_room = self._require_room
        self._watching = asyncio.create_task(self._watch())

    def wake(self) -> None:
        """A sandbox is in use. This is all that a plain call pays."""
        self._busy_until = time.monotonic() + _BUSY_FOR_S
        if self._dozing:
            self._wake.set()

    async def before_start(self, session: Session) -> None:
        """Notes the free space before the session's sandbox can write.

        Raises OverCapacity for a tenant that keeps filling the disk.
        """
        account = self._room.account(session)
        if not account.ended and (
            wait_s := math.ceil(self._stopper.strikes.wait_s(session.tenant))
        ):
            raise OverCapacity(wording.must_wait(wait_s), retry_after_s=wait_s)
        with suppress(Unavailable):  # The start says better what is wrong with the engine.
            for _ in range(round(_START_WAITS_S / _ALERT_S)):
                if not ((level := await self._meter.read()) and level.full):
                    break
                await asyncio.sleep(_ALERT_S)
        account.mark = account.mark or self._meter.lost
        self._suspects.started(session.id, self._meter.lost)

    async def _require_room(self, session: Session, size: int) -> None:
        """For changes that are about to leave the session's copy. Raises Unavailable."""
        account, sandbox = self._room.account(session), self._sandboxes.get(session.id)
        if size and account.stopped and sandbox and session.id not in self._stopper.underway:
            await self._meter.measure(account, _runner_of(sandbox))
        try:
            await self._room.for_changes(session, size)
        except OverCapacity as error:
            raise Unavailable(error.detail) from None

    async def after_use(self, session_id: str, took_s: float) -> None:
        """A command that fills the disk may fail and end first. Its result must still say why."""
        if took_s < _ALERT_S:
            return
        with suppress(Unavailable):
            if not ((level := await self._meter.read()) and level.full):
                return
            # The look that is under way may have read the disk before it filled.
            enough = self._looks + 2
            for _ in range(round(_VERDICT_WAITS_S / _ALERT_S)):
                await asyncio.sleep(_ALERT_S)
                judged = self._looks >= enough and not self._meter.is_walking(session_id)
                if judged or session_id in self._stopper.underway:
                    return

    def needs_space_of(self, session_id: str) -> bool:
        """Whether the disk is full, and the session has not been shrunk yet."""
        account, level = self._room.accounts.get(session_id), self._meter.level
        return bool(level and level.full and account and not account.ended)

    async def shrink(self, sandbox: SessionSandbox) -> None:
        account = self._room.account(sandbox.session)
        account.ended = True
        await self._stopper.shrink(sandbox, account)

    def forget(self, session_id: str) -> bool:
        """Returns whether there is room to keep the session's copy for a later one."""
        account, level = self._room.accounts.pop(session_id, None), self._meter.level
        self._meter.forget(session_id)
        self._suspects.forget(session_id)
        return not (account and account.gives_way) and not (level and level.short)

    async def findings(self) -> list[Finding]:
        findings = await self._room.findings()
        # The engine's own finding says why it cannot be asked.
        with suppress(Unavailable):
            if (place := self._disk.elsewhere) and (level := await self._meter.read()):
                findings.append(wording.finding(place, level))
        return findings

    async def aclose(self) -> None:
        self._watching.cancel()
        await asyncio.wait([self._watching])
        await self._meter.aclose()

    async def _watch(self) -> None:
        while True:
            await self._pause()
            try:
                if self._sandboxes.ids():
                    await self._look()
                    self._looks += 1
            except CallgateError as error:
                log.warning("disk.not_watched", reason=error.detail)
                await asyncio.sleep(_QUIET_S)
            except Exception:
                log.exception("disk.watch_crashed")
                await asyncio.sleep(_QUIET_S)

    async def _pause(self) -> None:
        now, level = time.monotonic(), self._meter.level
        if now < self._alert_until:
            await asyncio.sleep(_ALERT_S)
            return
        sandboxes = tuple(self._sandboxes)
        busy = now < self._busy_until or any(each.turns.taken for each in sandboxes)
        pause_s = _BUSY_S if busy else _QUIET_S
        if level:  # Between calls too, since a background job may begin to write at any time.
            pause_s = max(_ALERT_S, min(pause_s, level.safe_for_s))
        if busy:
            await asyncio.sleep(pause_s)
        else:
            await self._doze(pause_s if any(each.running for each in sandboxes) else None)

    async def _doze(self, longest_s: float | None) -> None:
        self._dozing = True
        self._wake.clear()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._wake.wait(), longest_s)
        self._dozing = False

    async def _look(self) -> None:
        meter, lost = self._meter, self._meter.lost
        level, freeing = await self._read()
        if level and (meter.lost - lost).size >= level.trifle("bytes") // 4:
            self._alert_until = time.monotonic() + _QUIET_S
        walks = [
            meter.begin(account, _runner_of(sandbox))
            for account, sandbox in self._watched().items()
            if meter.is_due(account, _runner_of(sandbox), _last_used(sandbox))
        ]
        if walks:
            await asyncio.wait(walks, timeout=_WALKS_S)
            level, freeing = await self._read()
        self._judge_limits(level)
        # Space that is on its way back spares the writer, unless there is no time to wait.
        if level and (level.pressing or not freeing):
            self._judge_floor(level)
            if not (freeing or self._stopper.underway):
                await self._relieve(level)

    async def _read(self) -> tuple[Level | None, bool]:
        """Also whether space is being freed that the reading may not show."""
        was_freeing = self._is_freeing()
        if (level := await self._meter.read()) and level.short:
            self._begin_freeing_caches()
        return level, was_freeing or self._is_freeing()

    def _is_freeing(self) -> bool:
        return bool(self._stopper.clearing or (self._freeing and not self._freeing.done()))

    def _watched(self) -> dict[Account, SessionSandbox]:
        return {
            self._room.account(each.session): each
            for each in self._sandboxes
            if each.is_held and each.record.state is not SessionState.SPARE
            if each.session.id not in self._stopper.underway
        }

    def _judge_limits(self, level: Level | None) -> None:
        for account, sandbox in self._watched().items():
            if stop := judgement.over_limit(account):
                self._stopper.stop(sandbox, stop)
            elif account.stopped and judgement.has_recovered(account, level):
                account.recover()

    def _judge_floor(self, level: Level) -> None:
        watched = self._watched()
        for stop in judgement.below_floor(watched, level):
            self._stopper.stop(watched[stop.account], stop)
        for account in watched:
            account.judged()
            if not level.short:
                account.taken_below = Amount()

    async def _relieve(self, level: Level) -> None:
        """For a disk that is still nearly full when every growing session has been dealt with."""
        watched = self._watched()
        if stop := judgement.nearly_full(watched, level):
            self._stopper.stop(watched[stop.account], stop)
        elif not 0 < self._meter.walking_for_s() < _LONGEST_WAIT_S:
            suspect = await self._suspects.choose(watched.values(), level, self._meter.lost)
            # Asking took time, in which a walk may have found the cause.
            still_full = suspect and (level := await self._meter.read() or level).full
            unexplained = not any(each.grown.size >= level.trifle("bytes") for each in watched)
            if suspect and still_full and unexplained and suspect in self._watched().values():
                self._stopper.probe(suspect, self._room.account(suspect.session), level)

    def _begin_freeing_caches(self) -> None:
        if time.monotonic() > self._next_freeing and (not self._freeing or self._freeing.done()):
            self._freeing = self._spawn(self._free_caches())

    async def _free_caches(self) -> None:
        level = None
        try:
            while (level := await self._meter.read()) and level.short:
                if not await self._disk.free_a_cache():
                    break
        finally:
            # If it was enough, more may be left for the next time that the floor is passed.
            if not level or level.short:
                self._next_freeing = time.monotonic() + _BUSY_FOR_S


def _runner_of(sandbox: SessionSandbox) -> Runner | None:
    return sandbox.running.runner if sandbox.running else None


def _last_used(sandbox: SessionSandbox) -> float:
    return sandbox.running.last_used if sandbox.running else 0
