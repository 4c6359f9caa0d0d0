import asyncio

import h11

from gateway.sandboxes.egress.peer import Peer
from tests.sandboxes.egress.pipes import Scripted


async def test_a_body_of_tiny_chunks_leaves_turns_for_other_work():
    head = b"POST / HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\n"
    peer = Peer(Scripted(head + b"1\r\na\r\n" * 1000 + b"0\r\n\r\n"), h11.SERVER)
    await peer.next_event()
    other_work = asyncio.Event()
    asyncio.get_running_loop().call_soon(other_work.set)
    done_by_then = [other_work.is_set() async for _ in peer.body()]
    assert len(done_by_then) == 1000 and done_by_then[100]
