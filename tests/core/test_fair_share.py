import asyncio
import threading

import pytest

from gateway.core import fair_share
from gateway.core.fair_share import SHARE, Shares, checkpoint, compute
from tests.support.gateway import eventually


class Clock:
    now = 1000.0

    def __call__(self):
        return self.now


def busy_part(neighbour):
    """The part of 100 s that a tenant gets for jobs of 0.5 s each."""
    clock, worked = Clock(), 0
    shares = Shares(clock)
    while clock.now < 1100:
        shares.note_call(neighbour)
        resting = shares.must_rest("greedy")
        clock.now += 0.5
        if not resting:
            shares.charge("greedy", 0.5)
            worked += 0.5
    return worked / 100


def test_beside_an_active_tenant_heavy_work_gets_its_share():
    assert busy_part("other") == pytest.approx(SHARE, abs=0.02)


def test_a_tenant_that_is_alone_never_rests():
    assert busy_part("greedy") == 1


def test_a_rest_ends_when_the_neighbour_stops():
    clock = Clock()
    shares = Shares(clock)
    shares.note_call("other")
    shares.charge("greedy", 60)
    assert shares.must_rest("greedy") and not shares.must_rest("other")
    clock.now += 3
    assert not shares.must_rest("greedy")


def test_a_flood_of_refusals_is_slowed_beside_a_neighbour_but_leaves_no_long_debt():
    clock = Clock()
    shares = Shares(clock)
    assert max(shares.pause_before_refusing("greedy") for _ in range(1000)) == 0
    shares.note_call("other")
    pauses = [shares.pause_before_refusing("greedy") for _ in range(1000)]
    assert pauses == sorted(pauses) and (pauses[9], pauses[-1]) == (0, 2)
    clock.now += 2.1
    shares.note_call("other")
    assert not shares.must_rest("greedy")


async def test_a_tenant_takes_two_threads_even_if_it_hangs_up(monkeypatch):
    monkeypatch.setattr(fair_share, "shares", Shares())
    started, finish = [], threading.Event()

    def work(number):
        started.append(number)
        finish.wait()

    jobs = [asyncio.create_task(compute("greedy", work, number)) for number in range(20)]
    try:
        await compute("other", eventually, lambda: len(started) >= 2)
        jobs[0].cancel()
        assert await compute("other", int, "7") == 7
        assert sorted(started) == [0, 1]
    finally:
        finish.set()
    await asyncio.wait(jobs)
    assert sorted(started) == list(range(20))


async def test_a_long_job_holds_up_only_its_tenants_other_long_ones(monkeypatch):
    monkeypatch.setattr(fair_share, "shares", Shares())
    monkeypatch.setattr(fair_share, "_BRIEF_S", 0.02)
    finish, starts = threading.Event(), []

    def long():
        starts.append(finish.is_set())
        while not finish.is_set():
            checkpoint()

    first = asyncio.create_task(compute("acme", finish.wait))
    second = asyncio.create_task(compute("acme", long))
    try:
        await asyncio.sleep(0)
        assert await asyncio.wait_for(compute("acme", int, "7"), 30) == 7
        assert starts == [False] and not second.done()
    finally:
        finish.set()
    await asyncio.gather(first, second)
    assert starts == [False, True]


async def test_an_endless_job_rests_beside_a_neighbour_and_stops_when_it_is_cancelled(monkeypatch):
    resting = threading.Event()

    class Watched(Shares):
        def must_rest(self, tenant):
            self.note_call("other")
            if rests := super().must_rest(tenant):
                resting.set()
            return rests

    def endless():
        while True:
            checkpoint()

    monkeypatch.setattr(fair_share, "shares", Watched())
    monkeypatch.setattr(fair_share, "_AHEAD_S", 0.05)
    job = asyncio.create_task(compute("greedy", endless))
    await asyncio.to_thread(resting.wait)
    job.cancel()
    with pytest.raises(asyncio.CancelledError):
        await job
