"""Admission control for large requests and replies: the bytes in flight, and their pace.

Parsing, checking, storing and answering hold several copies of a body. So a request takes its share
before it reads or loads anything large, and gives it back when its reply has been sent.
"""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from gateway.core.errors import OverCapacity
from gateway.core.identity import Principal, Role

# Anything this small needs no share.
SMALL_BYTES = 64 * 1024
PRINCIPAL_BYTES = 32 * 2**20
# Half of the total, so that one tenant never keeps another waiting.
TENANT_BYTES = 40 * 2**20
TOTAL_BYTES = 2 * TENANT_BYTES
# For each principal. The HTTP server buffers up to a third of a megabyte for each that waits.
MAX_WAITING = 64
MAX_ARRIVING = 1024
MAX_WAIT_S = 30
# All tenants share one interpreter. While another agent is at work, a principal rests after each
# large request, for longer than that request kept the gateway busy.
_REST_FACTOR = 2
_BYTES_PER_BUSY_S = 40 * 2**20
_LONGEST_REST_S = 10
_AT_WORK_S = 2

Account = tuple[str, ...]


class Budget:
    def __init__(self) -> None:
        self._held = Counter[Account]()
        self._arriving = Counter[Account]()
        # The requests that wait, oldest first.
        self._waiting: dict[Account, list[asyncio.Event]] = {}
        self._rests_until: dict[Account, float] = {}
        # The last two agents that sent anything, and when. The latest is last.
        self._agents: list[tuple[Account, float]] = []

    def notice(self, principal: Principal) -> None:
        if principal.role in (Role.AGENT, Role.ADMIN):
            own = _account(principal)
            others = [each for each in self._agents if each[0] != own]
            self._agents = [*others[-1:], (own, time.monotonic())]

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
            _add(self._arriving, own, -1)

    def is_overdrawn(self, principal: Principal) -> bool:
        return self._held[_account(principal)] > PRINCIPAL_BYTES

    async def take(self, principal: Principal, size: int) -> None:
        """Waits its turn among the principal's requests. Raises OverCapacity."""
        own, turn = _account(principal), asyncio.Event()
        queue = self._waiting.setdefault(own, [])
        if len(queue) >= MAX_WAITING:
            raise self._refusal(own)
        queue.append(turn)
        deadline = time.monotonic() + MAX_WAIT_S
        try:
            while True:
                rest_s = self._rest_s(own) if queue[0] is turn else 0
                if queue[0] is turn and not rest_s and self._fits(own, size):
                    break
                if (remaining_s := deadline - time.monotonic()) <= 0:
                    raise self._refusal(own)
                turn.clear()
                with suppress(TimeoutError):
                    async with asyncio.timeout(min(rest_s or remaining_s, remaining_s)):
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
        for account in _with_parents(_account(principal)):
            _add(self._held, account, size)

    def give_back(self, principal: Principal, size: int) -> None:
        self.add(principal, -size)
        for queue in self._waiting.values():
            queue[0].set()

    def charge(self, principal: Principal, moved_bytes: int, busy_s: float) -> None:
        """Bytes count as well as time, since a call's work may go on after its reply."""
        own, moment = _account(principal), time.monotonic()
        if self._has_company(own):
            self._rests_until = {k: end for k, end in self._rests_until.items() if end > moment}
            rest_s = _REST_FACTOR * max(busy_s, moved_bytes / _BYTES_PER_BUSY_S)
            until = self._rests_until.get(own, moment) + rest_s
            self._rests_until[own] = min(until, moment + _LONGEST_REST_S)

    def _rest_s(self, own: Account) -> float:
        rest_s = self._rests_until.get(own, 0) - time.monotonic()
        return min(rest_s, _AT_WORK_S) if rest_s > 0 and self._has_company(own) else 0

    def _has_company(self, own: Account) -> bool:
        since = time.monotonic() - _AT_WORK_S
        return any(agent != own and at > since for agent, at in self._agents)

    def _fits(self, own: Account, size: int) -> bool:
        # Something that is larger than a whole share goes through alone.
        size, limits = min(size, PRINCIPAL_BYTES), (PRINCIPAL_BYTES, TENANT_BYTES, TOTAL_BYTES)
        accounts = zip(_with_parents(own), limits, strict=True)
        return all(self._held[account] + size <= limit for account, limit in accounts)

    def _refusal(self, own: Account) -> OverCapacity:
        return OverCapacity(
            "Too many large requests or replies are under way. Send fewer at once.",
            retry_after_s=max(1, math.ceil(self._rest_s(own))),
        )


def _account(principal: Principal) -> Account:
    return principal.tenant, principal.name


def _with_parents(own: Account) -> tuple[Account, ...]:
    return own, own[:1], ()


def _add(counts: Counter[Account], account: Account, amount: int) -> None:
    counts[account] += amount
    if not counts[account]:
        del counts[account]
