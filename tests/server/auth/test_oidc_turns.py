import asyncio

from gateway.core.errors import Unavailable
from gateway.server.auth.oidc import turns as module
from gateway.server.auth.oidc.turns import Turns


async def served_order(sources):
    """All arrive before any is done."""
    turns, served, all_arrived = Turns(), [], asyncio.Event()

    async def exchange(place, source):
        async with turns.turn(source):
            served.append(place)
            await all_arrived.wait()

    tries = asyncio.gather(*map(exchange, range(len(sources)), sources), return_exceptions=True)
    await asyncio.sleep(0.01)
    all_arrived.set()
    return served, await tries


async def test_someone_at_a_floods_address_does_not_wait_behind_it():
    served, _ = await served_order(["shared"] * 100)
    assert served[:5] == [0, 1, 2, 3, 99] and len(served) == 100


async def test_a_full_queue_turns_away_the_source_that_filled_it(monkeypatch):
    monkeypatch.setattr(module, "_MAX_WAITING", 10)
    monkeypatch.setattr(module, "_IN_ALL", 4)
    sources = ["flood"] * 4 + ["person"] + ["flood"] * 20
    served, outcomes = await served_order(sources)
    assert served[4] == sources.index("person")
    assert sum(isinstance(each, Unavailable) for each in outcomes) == 11
