"""What a keeper's callbacks raise comes back as it was, and the keeper lives on."""

import asyncio
import operator

import pytest

from gateway.core.errors import Unavailable
from gateway.core.keepers import Callback
from gateway.core.sessions import Workspace
from gateway.policy.opa.client import OpaTimedOut
from tests.support.keepers import KeeperProcesses


async def test_a_keeper_outlives_any_failure_of_a_callback():
    async def fail(kind):
        raise OpaTimedOut("Late.") if kind == "unknown there" else asyncio.CancelledError

    processes = KeeperProcesses()
    async with processes.open() as keepers:
        run = keepers.of(Workspace("kept", "tenant", None, False, None)).run
        for kind, raised in (("unknown there", OpaTimedOut), ("cancelled", Unavailable)):
            with pytest.raises(Unavailable) as failure:
                await asyncio.to_thread(run, operator.call, Callback(fail), kind)
            assert failure.type is raised
        assert len(processes.started) == 1
