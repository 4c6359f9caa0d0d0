from gateway.calls.output import OutputFeed


async def test_a_follower_that_fell_behind_is_told_how_much_it_missed():
    feed = OutputFeed()
    for _ in range(30):
        feed.write("stdout", "x" * 100_000)
    feed.close()
    chunks = [chunk async for chunk in feed.follow()]
    assert chunks[0].skipped == 2_000_000
    assert sum(chunk.skipped + len(chunk.text) for chunk in chunks) == 3_000_000
