"""Keeps one tenant's heavy work from slowing down another's calls.

A thread alone does not do that: it competes with the event loop for the interpreter's lock, and
with OPA for a core. So a tenant does one long job at a time, and while another tenant is sending
calls, it rests between jobs and within them. Brief jobs have a turn of their own, so that one
session's long job does not hold up the others. The state is the process's, like the lock.
"""

import asyncio
import contextvars
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial
from math import inf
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
# A job counts its time this often.
_SLICE_S = 0.01
_INLINE_S = 0.005
# The processor time that a job may take beside its tenant's long one.
_BRIEF_S = 0.25
# A refused call is charged as much as one that runs, and its answer is held this long at most.
_REFUSAL_S = 0.015
_LONGEST_PAUSE_S = 2.0

# Not asyncio's own threads, which short jobs use. A tenant takes two at most.
_threads = ThreadPoolExecutor(64, "heavy")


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

    def pause_before_refusing(self, tenant: str) -> float:
        """A sender who retries at once would keep the loop busy, so refusals cost time too."""
        if not self._has_neighbour(tenant):
            return 0
        if self._owed_s(tenant) < _LONGEST_PAUSE_S:
            self.charge(tenant, _REFUSAL_S)
        return min(max(self._owed_s(tenant), 0), _LONGEST_PAUSE_S)

    def must_rest(self, tenant: str) -> bool:
        return self._owed_s(tenant) > 0 and self._has_neighbour(tenant)

    def _owed_s(self, tenant: str) -> float:
        return self._paid_at.get(tenant, 0) - self._clock() - _AHEAD_S

    def _has_neighbour(self, tenant: str) -> bool:
        since = self._clock() - _ACTIVE_S
        return any(at > since and who != tenant for who, at in self._called_at.copy().items())


class Slots:
    """A limit on how much of something each tenant has at once, so that none can take it all."""

    def __init__(self, each: int) -> None:
        self._each = each
        self._in_use = WeakValueDictionary[tuple[object, str], asyncio.Semaphore]()

    def of(self, tenant: str) -> asyncio.Semaphore:
        key = asyncio.get_running_loop(), tenant
        return self._in_use.setdefault(key, asyncio.Semaphore(self._each))


shares = Shares()
_long_jobs, _brief_jobs = Slots(1), Slots(1)
_large_queries, _small_queries = Slots(1), Slots(1)


@asynccontextmanager
async def heavy(tenant: str, *, is_small: bool = False) -> AsyncIterator[None]:
    """The tenant's turn for a query that keeps a core busy. It must not wait for another turn.

    One that `is_small`, and is heavy only through its session's rules, waits for no large one.
    """
    async with _turn(_small_queries if is_small else _large_queries, tenant):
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
    """Runs `work` in a thread, in the tenant's turn. Its long loops should call `checkpoint`.

    Beside a long job it is tried briefly, and starts again if that is not enough. It must be pure.
    """
    whole = partial(work, *args, **kwargs)
    if _long_jobs.of(tenant).locked():
        with suppress(Abandoned):
            return await _in_turn(_brief_jobs, Job(tenant, _BRIEF_S), whole)
    return await _in_turn(_long_jobs, Job(tenant), whole)


async def _in_turn(turns: Slots, job: "Job", work: Callable[[], Result]) -> Result:
    def run() -> Result:
        with job.running():
            return work()

    async with _turn(turns, job.tenant):
        context = contextvars.copy_context()
        running = asyncio.get_running_loop().run_in_executor(_threads, context.run, run)
        try:
            return await asyncio.shield(running)
        except asyncio.CancelledError:
            job.abandon()
            # It keeps its turn until it ends, or hanging up would be a way to start many.
            await asyncio.gather(running, return_exceptions=True)
            raise


async def compute_if(
    is_heavy: bool,
    tenant: str,
    work: Callable[Arguments, Result],
    /,
    *args: Arguments.args,
    **kwargs: Arguments.kwargs,
) -> Result:
    """Light work takes less time than a hop to a thread, and need not wait for a turn.

    If a checkpoint finds it heavy after all, it starts again in a thread. So it must be pure.
    """
    if not is_heavy:
        _this_thread.job = _Attempt()
        try:
            return work(*args, **kwargs)
        except Abandoned:
            pass
        finally:
            _this_thread.job = None
    return await compute(tenant, work, *args, **kwargs)


def checkpoint() -> None:
    """Where the thread's job, if it has one, may rest or be stopped. Hold no lock."""
    if (job := _this_thread.job) and time.monotonic() > job.due:
        job.pause()


class Abandoned(BaseException):
    """The work must stop here. Like a cancellation, this is not an Exception."""


class Job:
    """A tenant's work in one thread, which is charged for the processor time that it takes."""

    def __init__(self, tenant: str, most_s: float = inf) -> None:
        self.due = 0.0
        self.tenant = tenant
        self._left_s = most_s
        self._counted = 0.0
        self._abandoned = threading.Event()

    @contextmanager
    def running(self) -> Iterator[None]:
        outer = _this_thread.job
        self._counted, _this_thread.job = time.thread_time(), self
        try:
            yield
        finally:
            _this_thread.job = outer
            self._charge()

    def abandon(self) -> None:
        self._abandoned.set()

    def pause(self) -> None:
        self._charge()
        if self._left_s < 0:
            raise Abandoned
        while shares.must_rest(self.tenant) and not self._abandoned.wait(_NAP_S):
            pass
        if self._abandoned.is_set():
            raise Abandoned
        self.due = time.monotonic() + _SLICE_S

    def _charge(self) -> None:
        before, self._counted = self._counted, time.thread_time()
        self._left_s -= self._counted - before
        shares.charge(self.tenant, self._counted - before)


class _Attempt:
    """Work on the event loop."""

    def __init__(self) -> None:
        self.due = time.monotonic() + _INLINE_S
        self._began = time.thread_time()

    def pause(self) -> None:
        # On a busy machine, the time may have gone to another thread or process.
        if (left := _INLINE_S - (time.thread_time() - self._began)) <= 0:
            raise Abandoned
        self.due = time.monotonic() + left


class _ThisThread(threading.local):
    job: Job | _Attempt | None = None


_this_thread = _ThisThread()


@asynccontextmanager
async def _turn(turns: Slots, tenant: str) -> AsyncIterator[None]:
    async with turns.of(tenant):
        while shares.must_rest(tenant):  # noqa: ASYNC110 (it ends with time, or with the neighbour)
            await asyncio.sleep(_NAP_S)
        yield
