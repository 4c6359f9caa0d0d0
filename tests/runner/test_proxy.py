import asyncio

import pytest

from gateway.sandboxes.channel import wire

pytestmark = pytest.mark.asyncio(loop_scope="module")

CONNECT = "exec 3<>/dev/tcp/127.0.0.1/3128"


async def echo(stream):
    while data := await stream.receive():
        await stream.send(data)
    await stream.send(b"bye")


async def test_bytes_cross_unchanged_both_ways_and_half_close_works(box):
    box.runner.on_stream = echo
    box.put(
        "client.py",
        b"import os, socket, threading\n"
        b"s, data = socket.create_connection(('127.0.0.1', 3128)), os.urandom(5_000_000)\n"
        b"threading.Thread(target=lambda: (s.sendall(data), s.shutdown(socket.SHUT_WR))).start()\n"
        b"print(s.makefile('rb').read() == data + b'bye')\n",
    )
    assert (await box.bash("python3 client.py")).content == "True"


async def test_a_client_that_does_not_read_holds_up_only_its_own_connection(box):
    sent, ended = 0, asyncio.Event()

    async def flood(stream):
        nonlocal sent
        try:
            while True:
                await stream.send(bytes(65536))
                sent += 65536
        finally:
            ended.set()

    box.runner.on_stream = flood
    job = await box.call("Bash", command=f"{CONNECT}; sleep 500", run_in_background=True)
    assert (await box.bash("sleep 0.5; echo served")).content == "served"
    assert 0 < sent < 32_000_000
    await box.call("KillShell", shell_id=job.background_id)
    await ended.wait()


async def test_an_answer_reaches_a_client_that_is_still_sending(box):
    async def refuse(stream):
        await stream.send(b"refused")

    box.runner.on_stream = refuse
    assert (await box.bash(f"{CONNECT}; head -c 3M /dev/zero >&3; cat <&3")).content == "refused"


async def test_connections_past_the_limit_wait_their_turn(box):
    active = most = 0
    full = asyncio.Event()

    async def greet(stream):
        nonlocal active, most
        active += 1
        most = max(most, active)
        if active == wire.MAX_STREAMS:
            full.set()
        await full.wait()
        await stream.send(b".")
        active -= 1

    box.runner.on_stream = greet
    box.put(
        "many.py",
        b"import socket\n"
        b"clients = [socket.create_connection(('127.0.0.1', 3128)) for _ in range(300)]\n"
        b"print(sum((len(s.recv(1)), s.close())[0] for s in clients))\n",
    )
    assert (await box.bash("python3 many.py")).content == "300"
    assert most == wire.MAX_STREAMS
