"""What the gateway itself writes for a session, on a disk whose free space the test states."""

from pathlib import Path

import pytest

from gateway.core.bounded import MB
from gateway.core.errors import OverCapacity
from gateway.sandboxes.config import SandboxConfig
from gateway.sandboxes.disk import guard, legacies
from gateway.sandboxes.disk import room as room_module
from gateway.sandboxes.disk.measures import Amount, Space
from gateway.sandboxes.disk.room import Room
from gateway.sandboxes.egress.config import EgressConfig
from gateway.sandboxes.egress.errors import Overloaded
from gateway.sandboxes.egress.spool import Spools
from tests.support.changes import SETTINGS
from tests.support.gateway import MIN_FREE_MB
from tests.support.managers import new_session


class Disk:
    """It has 100 GB, and so the usual floor of 2 GB."""

    def __init__(self):
        self.free_mb, self.caches_mb = 50_000, []

    def space(self, path):
        return Space(Amount(int(self.free_mb * MB)), Amount(100_000 * MB))

    async def free_a_cache(self):
        if had_one := bool(self.caches_mb):
            self.free_mb += self.caches_mb.pop()
        return had_one


@pytest.fixture
def disk(monkeypatch):
    monkeypatch.setattr(Space, "at", (disk := Disk()).space)
    monkeypatch.setattr(room_module, "_READING_LASTS_S", -1)
    monkeypatch.setattr(guard, "_START_WAITS_S", 0.1)
    return disk


def new_room(disk, **config):
    return Room([Path()], disk, SandboxConfig(**config), {})


async def test_calls_count_towards_the_limit_but_a_small_one_is_never_refused_for_it(disk):
    room, session = new_room(disk, disk_mb=25), new_session()
    for _ in range(2):
        await room.for_call(session, 10 * MB)
    with pytest.raises(OverCapacity, match=r"25 MB \(sandbox.disk_mb\)"):
        await room.for_call(session, 10 * MB)
    room.account(session).used = Amount(100 * MB)
    await room.for_call(session, 1000)
    await room.for_call(new_session(), 10 * MB)


async def test_a_held_body_counts_until_it_is_let_go(disk, tmp_path):
    spools, session = Spools(EgressConfig(), tmp_path), new_session()
    spools.room = new_room(disk, disk_mb=3)
    account = spools.room.account(session)
    with spools.open(session.id) as spool:
        await spool.add(bytes(2 * MB))
        with pytest.raises(Overloaded, match=r"sandbox\.disk_mb"):
            await spool.add(bytes(2 * MB))
        assert account.size == 2 * MB
    assert account.size == 0


async def test_caches_go_before_changes_are_refused_and_only_as_many_as_needed(disk):
    disk.free_mb, disk.caches_mb = 1000, [5000, 5000]
    await new_room(disk).for_changes(new_session(), 1000 * MB)
    assert disk.caches_mb == [5000]


@pytest.mark.slow
def test_near_the_floor_large_inputs_and_changes_wait_and_small_ones_pass(disk, serve, tmp_path):
    with serve(tmp_path, settings=SETTINGS) as gateway:
        session = gateway.session(mode="acceptEdits")
        disk.free_mb = 1
        refused = session.post("Write", file_path="large", content="x" * 2 * MB)
        assert (refused.status_code, "sandbox.min_free_mb" in refused.text) == (429, True)
        assert session.bash("echo 1 > small")["effects"]["state"] == "applied"
        assert gateway.admin.get("/readyz").status_code == 503

        disk.free_mb = 50_000
        session.call("Write", file_path="large", content="x" * 2 * MB)
        disk.free_mb = 1
        assert "will be tried again" in session.bash("cat large > again")["result"]["content"]
        assert not (gateway.workspace / "again").exists()
        assert "sandbox.min_free_mb" in gateway.session(staged=True).post("Bash", command="ls").text
        assert not list(gateway.state_dir.glob("sandboxes/*/stages/*/*"))

        disk.free_mb = 50_000
        assert gateway.admin.get("/readyz").status_code == 200
        session.end()
        assert (gateway.workspace / "again").stat().st_size == 2 * MB


@pytest.mark.slow
def test_a_tenant_that_keeps_more_than_is_left_lands_no_more_until_it_deletes_some(
    disk, serve, tmp_path, monkeypatch
):
    monkeypatch.setattr(legacies, "_LASTS_S", -1)
    monkeypatch.setattr(legacies, "_REST_FACTOR", -1)
    monkeypatch.setattr(legacies, "_LITTLE", Amount())
    with serve(tmp_path, settings=SETTINGS, env={MIN_FREE_MB: "2"}, bind=False) as gateway:

        def lands(session, name):
            told = session.bash(f"echo 1 > {name}")["result"]["content"]
            return "kept workspaces" not in told

        hoard = gateway.session(workspace="hoard", mode="acceptEdits")
        hoard.call("Write", file_path="large", content="x" * 2 * MB)
        hoard.end()
        disk.free_mb = 2.9
        assert lands(gateway.session(), "with-no-other-tenant")
        assert lands(gateway.session(gateway.client_for("other", "agent", "other")), "anothers")
        assert not lands(next_one := gateway.session(), "more")
        gateway.admin.delete("/v1/workspaces/hoard").raise_for_status()
        assert lands(next_one, "after-deleting")
