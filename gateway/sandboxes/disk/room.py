"""Bounds what the gateway itself writes for a session: calls, change sets and request bodies."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from gateway.core.bounded import MB
from gateway.core.calls import Call
from gateway.core.errors import OverCapacity, Unavailable
from gateway.core.health import Finding
from gateway.core.sessions import Session
from gateway.sandboxes.config import SandboxConfig
from gateway.sandboxes.disk import wording
from gateway.sandboxes.disk.accounts import Account
from gateway.sandboxes.disk.allowances import Allowances
from gateway.sandboxes.disk.legacies import Legacies
from gateway.sandboxes.disk.levels import Level
from gateway.sandboxes.disk.measures import SessionDisk, Space
from gateway.store.database import Database

# What the rows and events of a call or a session take, besides its own text.
_ROW_BYTES = 8192
# A session that is over its limit may still send this much, so that it can remove files.
_SMALL_BYTES = 64 * 1024
# Free space is read again after this much time or this many bytes, and not for every call.
_READING_LASTS_S = 5
_READING_LASTS_BYTES = MB
# A file's time comes from a clock that may lag this much.
_CLOCK_LAG_NS = 20_000_000


class Room:
    """`folders` are where the gateway writes. They may be on different disks."""

    def __init__(
        self,
        folders: Sequence[Path],
        disk: SessionDisk,
        config: SandboxConfig,
        profiles: Mapping[str, SandboxConfig],
        database: Database | None = None,
    ) -> None:
        self.accounts: dict[str, Account] = {}
        self._disk = disk
        self._folders = folders
        self._config = config
        self._profiles = profiles
        self._allowances = Allowances(time.monotonic)
        self._legacies = Legacies(disk, database) if database else None
        self._level: Level | None = None
        self._read_at = -float("inf")
        self._unread = 0

    def account(self, session: Session) -> Account:
        if (account := self.accounts.get(session.id)) is None:
            limit = self._profiles.get(session.profile or "", self._config).disk_mb * MB
            opened_ns = time.time_ns() - _CLOCK_LAG_NS
            account = self.accounts[session.id] = Account(
                session.id, session.tenant, limit, opened_ns
            )
        return account

    async def for_session(self, tenant: str, size: int) -> None:
        """Raises OverCapacity, as the other `for_` methods do."""
        await self._take(tenant, size + _ROW_BYTES)

    async def for_call(self, session: Session, size: int) -> None:
        account = self.account(session)
        if size > _SMALL_BYTES:
            _require_within_limit(account, account.size + size)
        await self._take(session.tenant, size + _ROW_BYTES)
        account.kept += size

    async def for_changes(self, session: Session, size: int) -> None:
        """They are written twice: to the content store, and to the base.

        A size of 0 stands for a sandbox's first small changes, which only a kept workspace
        could add up without end.
        """
        account = self.account(session)
        if size:
            _require_within_limit(account, max(account.size, account.stored + account.kept + size))
        if self._config.backend == "kubernetes":  # There they go to the workspace's claim.
            return
        if size or session.workspace.host_path is None:
            await self._keep(session.tenant, size)
        if size:
            await self._take(session.tenant, 2 * size)

    async def for_body(self, session_id: str, size: int) -> None:
        """The caller gives it back with `release_body`."""
        if account := self.accounts.get(session_id):
            _require_within_limit(account, account.size + size)
            await self._take(account.tenant, size)
            account.kept += size

    def release_body(self, session_id: str, size: int) -> None:
        if account := self.accounts.get(session_id):
            account.kept = max(0, account.kept - size)
            self._allowances.charge(account.tenant, -size)

    def note_result(self, call: Call) -> None:
        """A result is stored whatever it takes, and counts against what comes next."""
        if (result := call.result) is None:
            return
        image = result.image.data if result.image else ""
        size = sum(map(len, (result.content, result.stdout, result.stderr, image)))
        self._unread += size
        self._allowances.charge(call.tenant, size)
        if account := self.accounts.get(call.session_id):
            account.kept += size

    async def findings(self) -> list[Finding]:
        """One for each of the gateway's own disks."""
        levels = await asyncio.to_thread(self._levels)
        return [wording.finding(str(folder), level) for folder, level in levels.items()]

    async def _keep(self, tenant: str, size: int) -> None:
        level, legacies = await self._level_for(size), self._legacies
        while level and legacies and not await legacies.admit(tenant, size, level):
            if not await self._disk.free_a_cache():
                raise OverCapacity(wording.KEEPS_TOO_MUCH, retry_after_s=5)
            level = await self._read()

    async def _level_for(self, size: int) -> Level | None:
        stale = time.monotonic() - self._read_at > _READING_LASTS_S
        if stale or self._unread + size > _READING_LASTS_BYTES:
            await self._read()
        return self._level

    async def _take(self, tenant: str, size: int) -> None:
        await self._level_for(size)
        if not self._admit(tenant, size):
            with suppress(Unavailable):
                while (level := await self._read()) and level.headroom < size:
                    if not await self._disk.free_a_cache():
                        break
            if not self._admit(tenant, size):
                raise OverCapacity(wording.no_room(size), retry_after_s=5)
        self._unread += size

    def _admit(self, tenant: str, size: int) -> bool:
        if (level := self._level) is None:
            return True
        return self._allowances.admit(
            tenant, size, level.free.bytes - self._unread, level.floor.bytes
        )

    async def _read(self) -> Level | None:
        self._read_at, counted = time.monotonic(), self._unread
        levels = (await asyncio.to_thread(self._levels)).values()
        self._level = min(levels, key=lambda level: level.headroom, default=None)
        self._unread = max(0, self._unread - counted)
        return self._level

    def _levels(self) -> dict[Path, Level]:
        by_device: dict[int, tuple[Path, Level]] = {}
        for folder in self._folders:
            with suppress(OSError):  # Whatever writes there reports that better.
                level = Level.of(Space.at(folder), self._config.min_free_mb)
                by_device.setdefault(folder.stat().st_dev, (folder, level))
        return dict(by_device.values())


def _require_within_limit(account: Account, size: int) -> None:
    if size > account.limit:
        raise OverCapacity(wording.would_pass_limit(account), retry_after_s=5)
