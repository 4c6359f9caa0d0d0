"""Rootless Podman, through its Docker-compatible socket."""

import os

import pytest

from gateway.sandboxes.channel.wire import DOOR_ADDRESS
from tests.sandboxes.behaviour import OPTIONS, SandboxBehaviour
from tests.sandboxes.dropping import DroppedSocket
from tests.support.engine_proxy import engine_proxy
from tests.support.gateway import running_gateway
from tests.support.podman import PODMAN_USER, running_podman
from tests.support.sandboxes import open_session, output, python, ran

pytestmark = [pytest.mark.docker, pytest.mark.extended]

_CONFIG = """
workspaces.bound.path = "{bound}"

[profiles.small.sandbox]
memory_mb = 96
processes = 40
mounts = [{{ source = "{shared}", target = "/mnt/shared", read_only = false }}]
"""


@pytest.fixture(scope="module")
def podman():
    with running_podman() as engine:
        yield engine


@pytest.fixture(scope="module")
def proxy(tmp_path_factory, podman):
    with engine_proxy(tmp_path_factory.mktemp("proxy") / "socket", engine=podman.host) as proxy:
        yield proxy


@pytest.fixture(scope="module")
def bound(tmp_path_factory):
    return tmp_path_factory.mktemp("bound")


@pytest.fixture(scope="module")
def gateway(tmp_path_factory, podman, proxy, bound):
    config = OPTIONS["config"] + _CONFIG.format(bound=bound, shared=podman.folder / "shared")
    options = {**OPTIONS, "config": config, "env": {"DOCKER_HOST": proxy.url}}
    with running_gateway(tmp_path_factory.mktemp("podman"), **options) as gateway:
        yield gateway


@pytest.fixture(scope="module")
def small(gateway):
    return open_session(gateway, profile="small", workspace="bound")


class TestOnPodman(SandboxBehaviour):
    pass


class TestWhenItsSocketDrops(DroppedSocket):
    pass


def test_a_bound_workspace_and_a_direct_mount_are_written_as_their_owners(podman, bound, small):
    (bound / "private").write_text("one\n")
    (bound / "private").chmod(0o600)
    output(small, "echo two >> private; touch new /mnt/shared/new")
    assert (bound / "private").read_text() == "one\ntwo\n"
    assert (bound / "new").stat().st_uid == os.getuid()
    assert (podman.folder / "shared/new").stat().st_uid == PODMAN_USER


def test_removing_a_sandbox_does_not_wait_for_it_to_stop(podman, small):
    output(small, "true")
    (container,) = podman.client.containers.list(filters={"label": f"callgate.session={small.id}"})
    assert container.attrs["Config"]["StopSignal"] in ("9", "SIGKILL")


def test_podman_adds_no_writable_folder(small):
    found = output(small, "find /run /var/tmp -type d -writable -prune")
    assert found == "/run/callgate"


@pytest.mark.parametrize(
    ("command", "limit"),
    [
        (python("import time; held = b'x' * (200 << 20); time.sleep(60)"), "96 MB"),
        ("for _ in $(seq 60); do sleep 60 & done; wait", "40"),
        (
            "grow() { [ $1 = 0 ] || for _ in 1 2; do grow $(($1 - 1)) & done; sleep 60; }; grow 7",
            "40",
        ),
    ],
    ids=["memory", "processes", "doubling"],
)
def test_a_limit_holds_even_if_podman_ignores_it(small, command, limit):
    assert output(small, "ulimit -Hu") == "80"
    result = ran(small.bash(command))
    assert result["is_error"]
    assert limit in result["content"].rpartition("\n\n")[2]
    assert output(small, "echo alive") == "alive"


def test_the_findings_name_the_engine_and_the_limits_that_it_ignores(gateway):
    found = {each["part"]: each for each in gateway.admin.get("/v1/health").json()["items"]}
    assert found["docker"]["message"].startswith("Rootless Podman 5.")
    # The fixture delegates no controller to its user, on either version of cgroups.
    assert "sandbox.memory_mb, sandbox.processes" in found["limits"]["message"]


def test_a_command_cannot_pose_as_a_gateway_at_the_door(small):
    knock = f"import socket; s = socket.socket(socket.AF_UNIX); s.connect({DOOR_ADDRESS!r}); "
    assert output(small, python(f"{knock}print(s.recv(1))"), timeout=20_000) == "b''"
