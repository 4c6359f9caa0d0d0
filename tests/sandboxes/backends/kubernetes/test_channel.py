import asyncio
import random

import pytest

from gateway.sandboxes.backends.kubernetes.api import Api
from gateway.sandboxes.backends.kubernetes.manifests import CHANNEL
from tests.support.managers import bash, new_session

pytestmark = pytest.mark.extended


async def test_calls_run_once_and_whole_while_the_exec_keeps_breaking(replicas, monkeypatch):
    opened, real_exec, chance = asyncio.Queue(), Api.exec, random.Random(1)

    async def noted_exec(api, pod, container, argv):
        stream = await real_exec(api, pod, container, argv)
        if container == CHANNEL:
            opened.put_nowait(stream)
        return stream

    async def break_execs(times):
        for _ in range(times):
            stream = await opened.get()
            await asyncio.sleep(chance.uniform(0, 0.6))
            stream.transport.abort()

    monkeypatch.setattr(Api, "exec", noted_exec)
    manager, session = await replicas.start("a"), new_session()
    await bash(manager, session, "touch /tmp/tally")
    breaking, rounds = asyncio.create_task(break_execs(12)), 0
    while not breaking.done():
        content = chance.randbytes(10_000).hex()
        command = f"echo >> /tmp/tally; printf %s {content}"
        assert (await bash(manager, session, command)).stdout == content
        rounds += 1
    assert (await bash(manager, session, "wc -l < /tmp/tally")).stdout == f"{rounds}\n"
