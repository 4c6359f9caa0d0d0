import asyncio
import socket
import struct

import httpx
import pytest
import uvloop

from gateway.sandboxes.egress.streams import ByteCounts, TcpStream
from gateway.server.event_loop import EventLoop


async def post(port):
    async with httpx.AsyncClient(trust_env=False, verify=False) as client:
        await client.post(f"http://127.0.0.1:{port}/", content=b"call")


async def tunnel(port):
    stream = await TcpStream.open("127.0.0.1", port, ByteCounts())
    try:
        await stream.receive()
    finally:
        stream.close()


async def reset_after(listener, turns):
    """As the kernel does for a server that is killed."""
    connection, _ = await asyncio.get_running_loop().sock_accept(listener)
    for _ in range(turns):
        await asyncio.sleep(0)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    connection.close()


@pytest.mark.parametrize("turns", range(6))
@pytest.mark.parametrize(("use", "error"), [(post, httpx.NetworkError), (tunnel, OSError)])
def test_a_reset_at_any_moment_of_connecting_is_a_network_error(use, error, turns):
    async def connect():
        with socket.create_server(("127.0.0.1", 0)) as listener:
            listener.setblocking(False)
            resetting = asyncio.create_task(reset_after(listener, turns))
            with pytest.raises(error):
                await use(listener.getsockname()[1])
            await resetting

    uvloop.run(connect(), loop_factory=EventLoop)
