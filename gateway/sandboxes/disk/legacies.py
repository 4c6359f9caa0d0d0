"""Bounds what a tenant's sessions leave behind them: kept workspaces, and what undo needs.

Stopping a session gives none of that back, and no allowance remembers it for long.
"""

import asyncio
import math
import time
from collections import defaultdict
from dataclasses import dataclass, field

from gateway.core.bounded import MB
from gateway.sandboxes.disk.levels import Level
from gateway.sandboxes.disk.measures import RESOURCES, Amount, SessionDisk
from gateway.sandboxes.disk.records import left_behind_by
from gateway.store.database import Database

# A measurement is used for this long, or for this many times as long as it took.
_LASTS_S, _REST_FACTOR = 2, 3
# Any tenant may keep this much, however little is left.
_LITTLE = Amount(16 * MB, 1000)


@dataclass(slots=True)
class _Legacy:
    # None if there is no other tenant to leave room for.
    amount: Amount | None = None
    good_until: float = -math.inf
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class Legacies:
    def __init__(self, disk: SessionDisk, database: Database) -> None:
        self._disk = disk
        self._database = database
        self._by_tenant = defaultdict[str, _Legacy](_Legacy)

    async def admit(self, tenant: str, size: int, level: Level) -> bool:
        """Near the floor, a tenant may keep no more than is left. Raises Unavailable."""
        added = Amount(2 * size)  # In the workspace, and for undo.
        left = level.free - added
        near = [each for each in RESOURCES if left[each] < level.near(each)]
        if not near:
            self._by_tenant.pop(tenant, None)
            return True
        legacy = self._by_tenant[tenant]
        async with legacy.lock:
            if (began := time.monotonic()) > legacy.good_until:
                legacy.amount = await self._measure(tenant)
                now = time.monotonic()
                legacy.good_until = now + max(_LASTS_S, _REST_FACTOR * (now - began))
        if legacy.amount is None:
            return True
        amount = legacy.amount + added
        if any(amount[each] > max(left[each], _LITTLE[each]) for each in near):
            return False
        legacy.amount = amount
        return True

    async def _measure(self, tenant: str) -> Amount | None:
        if (found := await left_behind_by(self._database, tenant)) is None:
            return None
        workspaces, change_set_bytes = found
        return await self._disk.kept(workspaces) + Amount(change_set_bytes)
