"""Engines that are not at hand, by what they say of themselves. Podman has tests of its own."""

from types import SimpleNamespace

import pytest

from gateway.sandboxes.backends.base import ContainerSpec, Mount, User, VolumeMount
from gateway.sandboxes.backends.docker.image import failure_in
from gateway.sandboxes.backends.docker.requests import sandbox_request
from gateway.sandboxes.backends.docker.traits import Traits
from gateway.sandboxes.config import SandboxConfig

USER = User(1000, 1000)
USUAL = {
    **dict.fromkeys(("CpuCfsQuota", "MemoryLimit", "PidsLimit"), True),
    "DockerRootDir": "/var/lib/docker",
    "SecurityOptions": ["name=seccomp,profile=builtin"],
}


def changes(*mounts, **info):
    """The fields of a sandbox's HostConfig that this engine needs changed. None if dropped."""
    request = sandbox_request(ContainerSpec("name", {}, USER, mounts, SandboxConfig()), "image", 2)
    traits = Traits.of(SimpleNamespace(info=lambda: USUAL | info))
    before, after = request["HostConfig"], traits.adapt(request, USER)["HostConfig"]
    return {key: after.get(key) for key in {*before, *after} if before.get(key) != after.get(key)}


def test_rootful_docker_gets_the_request_as_it_is():
    assert changes(Mount("/data", "/mnt/data", True)) == {}


def test_a_limit_is_left_out_only_if_the_engine_has_no_controller_for_it():
    assert changes(CpuCfsQuota=False) == {"NanoCpus": None}
    assert changes(MemoryLimit=False) == {"Memory": None, "MemorySwap": None}


def test_the_snap_is_not_asked_for_no_new_privileges():
    assert changes(DockerRootDir="/var/snap/docker/common/var-lib-docker") == {"SecurityOpt": []}


def test_an_engine_that_filters_no_system_calls_by_default_is_asked_to():
    asked = changes(SecurityOptions=["name=seccomp,profile=unconfined", "name=cgroupns"])
    assert asked == {"SecurityOpt": ["no-new-privileges", "seccomp=builtin"]}


def test_selinux_stays_on_unless_a_folder_of_the_host_is_mounted():
    own = (
        VolumeMount("home", "/home/agent", False),
        Mount("/var/lib/docker/v/p", "/etc/passwd", True),
    )
    assert changes(*own, SecurityOptions=["name=selinux"]) == {}
    direct = changes(*own, Mount("/data", "/mnt/data", True), SecurityOptions=["name=selinux"])
    assert direct == {"SecurityOpt": ["no-new-privileges", "label=disable"]}


@pytest.mark.parametrize(
    ("step", "failure"),
    [
        ({"stream": "error"}, None),
        ({"error": "old\n"}, "old"),
        ({"errorDetail": {"message": "new"}}, "new"),
        ({"errorDetail": {"code": 1}}, "a step failed"),
    ],
)
def test_a_build_fails_by_either_field(step, failure):
    assert failure_in(step) == failure
