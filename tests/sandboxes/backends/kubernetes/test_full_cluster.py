"""A cluster that sandboxes have filled is a reason to retry, and no fault of the gateway's."""

import asyncio
from contextlib import aclosing
from unittest.mock import AsyncMock

import pytest

from gateway.core.errors import OverCapacity, Unavailable
from gateway.core.keepers import KeeperLost
from gateway.core.sessions import Workspace
from gateway.sandboxes.backends.kubernetes import status
from gateway.sandboxes.backends.kubernetes.pods import start_pod
from gateway.sandboxes.keepers.remote import RemoteKeepers
from gateway.server.api.problems import status_of


@pytest.mark.parametrize(
    ("why", "sandboxes", "error"),
    [
        ("1 Insufficient cpu", [{}], OverCapacity),
        ("1 Too many pods", [{}], OverCapacity),
        ("1 Insufficient cpu", [], Unavailable),
        ("1 node(s) didn't match Pod's node affinity/selector", [{}], Unavailable),
    ],
)
async def test_a_pod_that_finds_no_node_is_over_capacity_only_among_others(why, sandboxes, error):
    condition = {"type": "PodScheduled", "message": f"0/1 nodes are available: {why}."}
    pod = {"metadata": {"name": "pod"}, "status": {"conditions": [condition]}}

    async def follow_pod(name):
        yield pod
        await asyncio.Event().wait()

    api = AsyncMock(follow_pod=follow_pod, **{"select.return_value": sandboxes})
    with pytest.raises(error, match="nodes are available"):
        await start_pod(api, pod, 0.01, status.is_running)


async def test_a_keeper_with_no_room_counts_as_lost_so_that_an_apply_waits_for_it():
    connect = AsyncMock(side_effect=OverCapacity("exceeded quota", retry_after_s=5))
    async with aclosing(RemoteKeepers(connect)) as keepers:
        with pytest.raises(KeeperLost) as raised:
            await keepers.of(Workspace("kept", "default")).wake()
    assert (status_of(raised.value), raised.value.context) == (429, {"retry_after_s": 5})
