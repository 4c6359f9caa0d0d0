import asyncio

from gateway.sandboxes.turns import Turns


async def entering(turns, *, exclusively):
    task = asyncio.create_task(turns.enter(exclusively=exclusively))
    await asyncio.sleep(0)
    return task


async def test_an_exclusive_use_waits_for_others_and_they_for_it():
    turns = Turns()
    await turns.enter(exclusively=False)
    exclusive = await entering(turns, exclusively=True)
    assert not exclusive.done()

    turns.leave()
    await exclusive
    shared, another = [await entering(turns, exclusively=each) for each in (False, True)]
    assert not (shared.done() or another.done())

    turns.leave()
    await shared
    assert not another.done()
    turns.leave()
    await another


async def test_a_shared_use_can_nest_while_an_exclusive_one_waits():
    turns = Turns()
    await turns.enter(exclusively=False)
    exclusive = await entering(turns, exclusively=True)

    assert (await entering(turns, exclusively=False)).done()
    exclusive.cancel()
