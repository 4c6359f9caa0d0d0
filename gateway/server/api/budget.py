"""Admission control for large requests and replies, by the bytes that are in flight.

Parsing, checking, storing and answering hold several copies of a body. So a request takes its share
before it reads or loads anything large, and gives it back when its reply has been sent.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from gateway.core.bounded import add_to
from gateway.core.errors import OverCapacity
from gateway.core.fair_share import shares
from gateway.core.identity import Principal

# Anything this small needs no share.
SMALL_BYTES = 64 * 1024
PRINCIPAL_BYTES = 32 * 2**20
# Half of the total, so that one tenant never keeps another waiting.
TENANT_BYTES = 40 * 2**20
TOTAL_BYTES = 2 * TENANT_BYTES
# A tenant gets this much even while several others hold the total.
ASSURED_BYTES = 4 * 2**20
# For each principal. The HTTP server buffers up to a third of a megabyte for each that waits.
MAX_WAITING = 64
MAX_ARRIVING = 1024
MAX_WAIT_S = 30
_NAP_S = 0.1

Account = tuple[str, ...]


class Budget:
    def __init__(self) -> None:
        self._held = Counter[Account]()
        self._arriving = Counter[Account]()
        # The requests that wait, oldest first.
        self._waiting: dict[Account, list[asyncio.Event]] = {}

    @contextmanager
    def arriving(self, principal: Principal) -> Iterator[None]:
        """Counts a body that is being read, since many small, slow ones add up too."""
        own = _account(principal)
        if self._arriving[own] >= MAX_ARRIVING:
            raise OverCapacity(f"{MAX_ARRIVING:,} of your requests are still arriving.")
        self._arriving[own] += 1
        try:
            yield
        finally:
            add_to(self._arriving, own, -1)

    def is_overdrawn(self, principal: Principal) -> bool:
        return self._held[_account(principal)] > PRINCIPAL_BYTES

    async def take(self, principal: Principal, size: int) -> None:
        """Waits its turn among the principal's requests, and for its tenant's fair share of time.

        Raises OverCapacity.
        """
        own, turn = _account(principal), asyncio.Event()
        queue = self._waiting.setdefault(own, [])
        if len(queue) >= MAX_WAITING:
            raise _refusal()
        queue.append(turn)
        deadline = time.monotonic() + MAX_WAIT_S
        try:
            while True:
                rests = queue[0] is turn and shares.must_rest(principal.tenant)
                if queue[0] is turn and not rests and self._fits(own, size):
                    break
                if (remaining_s := deadline - time.monotonic()) <= 0:
                    raise _refusal()
                turn.clear()
                with suppress(TimeoutError):
                    async with asyncio.timeout(_NAP_S if rests else remaining_s):
                        await turn.wait()
            self.add(principal, size)
        finally:
            queue.remove(turn)
            if queue:
                queue[0].set()
            else:
                del self._waiting[own]

    def add(self, principal: Principal, size: int) -> None:
        """Without waiting, for bytes that are in memory already."""
        own = _account(principal)
        for account in (own, own[:1]):
            add_to(self._held, account, size)

    def give_back(self, principal: Principal, size: int) -> None:
        self.add(principal, -size)
        for queue in self._waiting.values():
            queue[0].set()

    def _fits(self, own: Account, size: int) -> bool:
        # Something that is larger than a whole share goes through alone.
        size, held, tenant = min(size, PRINCIPAL_BYTES), self._held, own[:1]
        if held[own] + size > PRINCIPAL_BYTES or held[tenant] + size > TENANT_BYTES:
            return False
        # What `add` has put past a tenant's share holds up only that tenant.
        total = sum(min(each, TENANT_BYTES) for account, each in held.items() if len(account) == 1)
        return total + size <= TOTAL_BYTES or held[tenant] + size <= ASSURED_BYTES


def _refusal() -> OverCapacity:
    return OverCapacity("Too many large requests or replies are under way. Send fewer at once.")


def _account(principal: Principal) -> Account:
    return principal.tenant, principal.name
