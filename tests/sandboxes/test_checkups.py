"""What a real runner finds in a container that an engine has confined badly."""

from contextlib import closing

import docker
import pytest

from gateway.core.errors import OutcomeUnknown, Unavailable
from gateway.core.values import new_id
from gateway.sandboxes.channel.replies import Checkup
from gateway.sandboxes.checkups import require_confined
from gateway.sandboxes.config import SandboxConfig
from tests.support.memory.runner import CONFINED
from tests.support.runner import UID, started_box

pytestmark = pytest.mark.docker

_FOLDERS = ["/workspace", "/home/agent", "/tmp"]


async def test_a_confined_sandbox_has_nothing_to_report(tmp_path):
    async with started_box(tmp_path, setup={"writable": _FOLDERS}) as box:
        assert box.runner.checkup == Checkup(**CONFINED)
        assert list(tmp_path.iterdir()) == []


async def test_each_thing_that_the_engine_left_out_is_found(tmp_path):
    careless = {
        "GroupAdd": ["0"],
        "CapAdd": ["CHOWN"],
        "ReadonlyRootfs": False,
        "SecurityOpt": ["seccomp=unconfined"],
        **dict.fromkeys(("Memory", "MemorySwap", "PidsLimit"), 0),
        "Binds": [f"{tmp_path}:/workspace:ro"],
        "Tmpfs": {"/tmp": "size=4k,nr_inodes=1", "/run/callgate": f"uid={UID}"},
    }
    setup = {"writable": _FOLDERS, "writable_mounts": ["/usr"], "cpus": 0.5}
    async with started_box(tmp_path, setup=setup, host=careless) as box:
        assert dict(box.runner.checkup) == {
            **dict.fromkeys(("root", "capabilities"), True),
            **dict.fromkeys(("seccomp", "read_only_root", "networked"), False),
            # The runner sets this itself, as Ubuntu's snap needs.
            "no_new_privileges": True,
            "unwritable": [*_FOLDERS, "/usr"],
            "ignored_limits": ["memory_mb", "processes", "cpus"],
        }
        assert (await box.bash("grep NoNewPrivs /proc/self/status")).stdout.split()[1] == "1"


async def test_the_runner_stands_in_for_limits_that_the_engine_ignores(tmp_path):
    unlimited = dict.fromkeys(("Memory", "MemorySwap", "PidsLimit"), 0)
    setup = {"memory_mb": 64, "processes": 20}
    async with started_box(tmp_path, setup=setup, host=unlimited) as box:
        holding = "python3 -c \"import time; held = b'x' * (%d << 20); time.sleep(%g)\""
        assert not (await box.bash(holding % (20, 0.2))).is_error
        # Its child waits for the FIFO after `vfork`, and meanwhile shows the same memory.
        spawning = (
            "big = b'x' * (36 << 20); import os; opens = [(os.POSIX_SPAWN_OPEN, 0, '/tmp/f', 0, 0)]"
            "; os.posix_spawn('/bin/true', ['true'], {}, file_actions=opens)"
        )
        slowly = f'mkfifo /tmp/f; (sleep 0.7; : > /tmp/f) & python3 -c "{spawning}"'
        assert (await box.bash(slowly)).content == "(no output)"
        assert "memory limit of 64 MB" in (await box.bash(holding % (100, 60))).content
        many = await box.bash("for _ in $(seq 30); do sleep 60 & done; wait")
        assert "process limit of 20" in many.content


async def test_a_sandbox_with_a_network_is_refused_and_cannot_be_rejoined(tmp_path, network):
    def vet(checkup):
        require_confined(checkup, SandboxConfig())

    async with started_box(tmp_path, host={"NetworkMode": network}, start=False) as box:
        with pytest.raises(Unavailable, match="did not confine it: it has a network interface"):
            await box.start(vet=vet)
        with pytest.raises(OutcomeUnknown):
            await box.rejoin()


@pytest.fixture
def network(sandbox_image):
    """One that leads nowhere."""
    with closing(docker.from_env()) as client:
        made = client.networks.create(new_id("callgate-test"), internal=True)
        yield made.name
        made.remove()
