"""Keeps one tenant's heavy work from slowing down another's calls.

A thread alone does not do that: it competes with the event loop for the interpreter's lock, and
with OPA for a core. So a tenant does one heavy job at a time, and while another tenant is sending
calls, it rests between jobs. The state is the process's, as that lock is.
"""

import asyncio
import contextvars
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from functools import partial
from typing import ParamSpec, TypeVar
from weakref import WeakValueDictionary

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# Beside an active tenant, another's heavy work gets this part of the time.
SHARE = 0.25
# A tenant may be this far ahead of its share, so an occasional job never waits.
_AHEAD_S = 1.0
# A tenant is active for this long after a call.
_ACTIVE_S = 2.0
_NAP_S = 0.1

# Not asyncio's own threads, which short jobs use.
_threads = ThreadPoolExecutor(4, "heavy")
_turns = WeakValueDictionary[tuple[object, str], asyncio.Lock]()


class Shares:
    """How long each tenant must rest. It may be used from any thread."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._called_at: dict[str, float] = {}
        # When the work done so far will have been paid for by resting.
        self._paid_at: dict[str, float] = {}

    def note_call(self, tenant: str) -> None:
        self._called_at[tenant] = self._clock()

    def charge(self, tenant: str, seconds: float) -> None:
        if self._has_neighbour(tenant):
            began = max(self._paid_at.get(tenant, 0), self._clock() - seconds)
            self._paid_at[tenant] = began + seconds / SHARE

    def must_rest(self, tenant: str) -> bool:
        ahead = self._paid_at.get(tenant, 0) - self._clock()
        return ahead > _AHEAD_S and self._has_neighbour(tenant)

    def _has_neighbour(self, tenant: str) -> bool:
        since = self._clock() - _ACTIVE_S
        return any(at > since and who != tenant for who, at in self._called_at.copy().items())


shares = Shares()


@asynccontextmanager
async def heavy(tenant: str) -> AsyncIterator[None]:
    """The tenant's turn for work that keeps a core busy. It must not wait for another turn."""
    async with _turns.setdefault((asyncio.get_running_loop(), tenant), asyncio.Lock()):
        while shares.must_rest(tenant):  # noqa: ASYNC110 (it ends with time, or with the neighbour)
            await asyncio.sleep(_NAP_S)
        began = time.monotonic()
        try:
            yield
        finally:
            shares.charge(tenant, time.monotonic() - began)


async def compute(
    tenant: str,
    work: Callable[Arguments, Result],
    /,
    *args: Arguments.args,
    **kwargs: Arguments.kwargs,
) -> Result:
    """Runs `work` in a thread, in the tenant's turn. It should compute, and not wait."""
    async with heavy(tenant):
        job = partial(contextvars.copy_context().run, work, *args, **kwargs)
        running = asyncio.get_running_loop().run_in_executor(_threads, job)
        try:
            return await asyncio.shield(running)
        except asyncio.CancelledError:
            # A thread cannot be stopped. Otherwise hanging up would be a way to start many.
            await asyncio.gather(running, return_exceptions=True)
            raise


class Pace:
    """For a long job that both computes and waits, in a thread of its own."""

    def __init__(self, tenant: str) -> None:
        self._tenant = tenant
        self._counted = time.thread_time()

    def rest(self) -> float:
        """Call it often. Returns the seconds that it slept: one nap at most."""
        used = time.thread_time()
        shares.charge(self._tenant, used - self._counted)
        self._counted = used
        if not shares.must_rest(self._tenant):
            return 0
        time.sleep(_NAP_S)
        return _NAP_S
