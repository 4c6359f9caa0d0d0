"""The default isolation, `network-policy`. test_deployment.py has a cluster that ignores it."""

import asyncio

import pytest

from gateway.core.errors import ConfigError, OverCapacity, Unavailable
from gateway.sandboxes.backends.kubernetes import isolation
from tests.support.cluster import policies_enforced
from tests.support.managers import Replicas, bash, new_session

pytestmark = pytest.mark.extended


@pytest.fixture
def release(cluster):
    release = cluster.install()
    with policies_enforced(release):
        yield release


async def isolation_of(manager):
    [finding] = [each for each in await manager.findings() if each.part == "isolation"]
    return finding


async def test_a_deleted_policy_stops_new_and_running_sandboxes(release, replicas, monkeypatch):
    manager, running = await replicas.start("a"), new_session()
    assert (await bash(manager, running, "echo ran")).stdout == "ran\n"
    assert (await isolation_of(manager)).level == "ok"
    sleeping = asyncio.create_task(bash(manager, running, "sleep 400"))

    monkeypatch.setattr(isolation, "_PATIENCE_S", 1)  # No policy is coming.
    await asyncio.to_thread(release.kubectl, "delete", "networkpolicy", f"{release.name}-deny-all")
    with pytest.raises(Unavailable, match="reached the gateway's probe listener"):
        await bash(manager, new_session(), "true")
    assert (await isolation_of(manager)).level == "failure"
    assert "no longer keeps sandboxes off the network" in (await sleeping).content
    with pytest.raises(Unavailable, match="probe listener"):
        await bash(manager, running, "true")


async def test_an_unreachable_listener_proves_nothing(cluster, replicas, release, monkeypatch):
    monkeypatch.setattr(isolation, "_PATIENCE_S", 1)
    # A pod that connects before its policy applies would reach it, so it is hidden from the start.
    config = release.config(kubernetes={"probe_host": "10.213.0.2"})
    cluster.run("ip", "address", "add", "10.213.0.2/32", "dev", "node")
    cluster.run("ip", "route", "add", "blackhole", "10.214.0.0/16", "table", "9")
    cluster.run("ip", "rule", "add", "from", "10.213.0.2", "table", "9")
    manager = await replicas.start("a", kubernetes=config.kubernetes)
    with pytest.raises(Unavailable, match="control pod could not reach"):
        await bash(manager, new_session(), "true")
    assert (await isolation_of(manager)).level == "failure"


async def test_the_probe_aims_at_no_address_but_the_gateways_own(release, tmp_path):
    elsewhere = release.config(kubernetes={"probe_host": "10.213.0.77"})
    async with Replicas(tmp_path, elsewhere) as replicas:
        with pytest.raises(ConfigError, match="probe_host"):
            await replicas.start("a")
    assert not release.get("pods")


async def test_a_full_quota_is_a_reason_to_retry(release, replicas):
    manager = await replicas.start("a")
    await asyncio.to_thread(release.upgrade, sandbox={"quota": {"persistentvolumeclaims": 1}})
    await asyncio.to_thread(
        release.kubectl, "wait", "quota", release.name, "--for=jsonpath={.status.used}"
    )
    with pytest.raises(OverCapacity, match="exceeded quota"):
        await bash(manager, new_session(), "true")
