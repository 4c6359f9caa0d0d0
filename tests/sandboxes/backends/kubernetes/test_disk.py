"""The meter's real program, run on this machine in place of an exec."""

import asyncio
import subprocess
import sys
from contextlib import suppress
from unittest.mock import AsyncMock

import pytest

from gateway.core.bounded import MB
from gateway.core.errors import Unavailable
from gateway.sandboxes.backends.kubernetes import disk
from gateway.sandboxes.backends.kubernetes.manifests import DISK_MB


@pytest.fixture
def execs(tmp_path, monkeypatch):
    async def run_in(api, pod, container, argv, stdin):
        pods.append(pod)
        command, options = [sys.executable, *argv[1:]], {"input": stdin, "capture_output": True}
        done = await asyncio.to_thread(subprocess.run, command, **options)
        return done.returncode, done.stdout.decode()

    pods = []
    (tmp_path / "file").write_bytes(b"x" * 2 * MB)
    monkeypatch.setattr(disk, "_FOLDERS", [str(tmp_path)])
    monkeypatch.setattr(disk, "run_in", run_in)
    return pods


def claim_disk(limit_mb, running=("sandbox", "meter")):
    pod = {
        "metadata": {"name": "pod", "annotations": {DISK_MB: str(limit_mb)}},
        "status": {"containerStatuses": [{"name": x, "state": {"running": {}}} for x in running]},
    }
    return disk.ClaimDisk(AsyncMock(**{"select.return_value": [pod]}), AsyncMock(), "gw")


async def test_a_claim_on_a_larger_file_system_is_measured_each_time(execs, tmp_path):
    claims = claim_disk(limit_mb=1)
    assert (await claims.usage("ses", 0)).total.files == 1
    (tmp_path / "more").touch()
    assert (await claims.usage("ses", 0)).total.files == 2


async def test_a_claim_that_its_storage_bounds_is_looked_at_once(execs):
    claims = claim_disk(limit_mb=1 << 40)
    assert [(await claims.usage("ses", 0)).total.size for _ in range(2)] == [0, 0]
    assert execs == ["pod"]


async def test_a_session_whose_meter_has_died_counts_as_over_its_limit(execs):
    usage = await claim_disk(limit_mb=16, running=["sandbox"]).usage("ses", 0)
    assert usage.total.size > 16 * MB


@pytest.mark.parametrize(("code", "stopped"), [(137, True), (1, True), (None, False)])
async def test_a_meter_that_keeps_failing_lifts_no_limit_and_an_outage_stops_nobody(
    monkeypatch, code, stopped
):
    monkeypatch.setattr(disk, "run_in", AsyncMock(return_value=(code, "")))
    claims, sizes = claim_disk(limit_mb=16), []
    for _ in range(3):
        with suppress(Unavailable):
            sizes.append((await claims.usage("ses", 0)).total.size)
    assert [size > 16 * MB for size in sizes] == ([True] if stopped else [])
