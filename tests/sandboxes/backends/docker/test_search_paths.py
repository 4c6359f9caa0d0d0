"""An image whose PATH leads into a sandbox's own files, as one with a virtualenv's does."""

from contextlib import closing

import docker
import pytest

from gateway.core.values import new_id
from gateway.sandboxes.backends.base import ContainerSpec, Mount, User
from gateway.sandboxes.backends.docker.backend import open_docker
from gateway.sandboxes.backends.docker.requests import (
    emptying_request,
    giving_request,
    sandbox_request,
)
from gateway.sandboxes.config import SandboxConfig
from tests.support.gateway import running_gateway
from tests.support.images import ensure_image
from tests.support.sandboxes import open_session, output

_PATH = "/workspace/bin:/home/agent/bin:/usr/bin:/bin"


@pytest.fixture(scope="module")
def image():
    with closing(docker.from_env()) as client:
        container = client.containers.create(ensure_image(), "true")
        container.commit(name := new_id("callgate-test"), changes=[f"ENV PATH={_PATH}"])
        container.remove()
        yield name
        client.images.remove(name, force=True)


def plant(folder, *programs):
    (folder / "bin").mkdir()
    for name in programs:
        (folder / "bin" / name).write_text("#!/bin/sh\nexit 9\n")
        (folder / "bin" / name).chmod(0o755)


@pytest.mark.parametrize(
    ("given", "started_with"),
    [
        ("PATH=/usr/bin:/mnt/tools/bin", None),
        ("PATH=/mnt/data/bin:bin:/usr/bin://tmp/x:/usr/../workspace", "PATH=/usr/bin"),
        ("PATH=/workspace/bin", "PATH=/usr/bin"),
        ("LD_LIBRARY_PATH=/opt/lib:", "LD_LIBRARY_PATH=/opt/lib"),
    ],
)
def test_only_entries_that_commands_can_write_are_left_out(given, started_with):
    mounts = (Mount("/a", "/mnt/data", False), Mount("/b", "/mnt/tools", True))
    spec = ContainerSpec("name", {}, User(1000, 1000), mounts, SandboxConfig())
    env = sandbox_request(spec, "image", 2, [given])["Env"][1:]
    assert env == ([started_with, f"CALLGATE_IMAGES_{given}"] if started_with else [])


@pytest.mark.docker
@pytest.mark.extended
def test_a_session_s_own_python_is_not_the_next_runner(tmp_path, image):
    with running_gateway(tmp_path, config=f'sandbox.image = "{image}"') as gateway:
        plant(gateway.workspace, "python3")
        for _ in ("a new copy", "an inherited one, which has the file from the start"):
            session = open_session(gateway)
            assert output(session, "python3; echo $?; env | grep IMAGES_ || true") == "9"
            session.end()


@pytest.mark.docker
@pytest.mark.extended
async def test_a_job_that_is_root_runs_none_of_a_sandbox_s_programs(tmp_path, image):
    plant(tmp_path, "sh", "chown", "find")
    owner = User(tmp_path.stat().st_uid, tmp_path.stat().st_gid)
    async with open_docker(SandboxConfig(image=image), new_id("gateway")) as backend:
        for request in (giving_request(tmp_path, image, owner), emptying_request(tmp_path, image)):
            async with backend.job(request, "cleanup") as job:
                assert await backend.run(job) == 0
    assert list(tmp_path.iterdir()) == []
