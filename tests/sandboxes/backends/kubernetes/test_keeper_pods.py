"""The life of the pod that mounts a workspace's claim."""

import asyncio
import hashlib
import os
import random
from contextlib import aclosing

import pytest

from gateway.core.errors import NotFound
from gateway.core.keepers import KeeperLost
from gateway.core.sessions import Workspace
from gateway.core.values import new_id
from gateway.sandboxes.backends.kubernetes import manifests
from gateway.sandboxes.backends.kubernetes.api import CLAIMS, open_api
from gateway.sandboxes.backends.kubernetes.claim_files import BASE
from gateway.sandboxes.backends.kubernetes.keeper_pods import KeeperPods
from gateway.sandboxes.keepers.remote import RemoteKeepers
from tests.support.gateway import eventually

pytestmark = pytest.mark.extended


async def test_replicas_share_a_pod_that_ends_when_they_have_left(cluster, release, monkeypatch):
    config = release.config(kubernetes={"keeper_linger_s": 5})
    gateway_id, workspace, file = new_id("gw"), Workspace("kept", "default"), BASE / "large"

    def pods():
        return release.get("pods", f"callgate.gateway={gateway_id}")

    def run(replica, *work):
        return asyncio.to_thread(replica.of(workspace).run, *work)

    async with open_api(config.kubernetes) as api:
        keeper_pods = KeeperPods(api, config, gateway_id)
        async with (
            aclosing(RemoteKeepers(keeper_pods.connect)) as one,
            aclosing(RemoteKeepers(keeper_pods.connect)) as other,
        ):
            with pytest.raises(NotFound):
                await run(one, os.getpid)
            await api.create(CLAIMS, manifests.claim(gateway_id, workspace, config))
            assert len({*await asyncio.gather(run(one, os.getpid), run(other, os.getpid))}) == 2
            await keeper_pods.sweep()
            assert len(pods()) == 1

            # More than one message of an exec can hold.
            content = random.Random(1).randbytes(40_000_000)
            await run(one, file.write_bytes, content)
            fetched = await run(other, file.read_bytes)
            assert hashlib.sha256(fetched).digest() == hashlib.sha256(content).digest()

            await one.close(workspace)
            *command, _, lock = manifests.keeper_command()
            monkeypatch.setattr(manifests, "keeper_command", lambda: [*command, "other", lock])
            with pytest.raises(KeeperLost, match="not the gateway's"):
                await run(one, os.getpid)

        await asyncio.to_thread(eventually, lambda: pods()[0]["status"]["phase"] == "Succeeded")
        await keeper_pods.sweep()
        await asyncio.to_thread(eventually, lambda: not pods())
