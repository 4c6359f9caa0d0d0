"""What an operator is told when the Docker socket cannot be used."""

import errno
import os

import pytest
from docker.transport import unixconn

from gateway.core.errors import Unavailable
from gateway.sandboxes.backends.docker.backend import open_docker
from gateway.sandboxes.config import SandboxConfig


async def _open(socket_path):
    async with open_docker(SandboxConfig(docker_host=f"unix://{socket_path}"), "gateway"):
        pass


async def test_a_socket_that_this_user_may_not_open_is_explained(tmp_path, monkeypatch):
    def connect(self):  # File modes would not stop root.
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))

    monkeypatch.setattr(unixconn.UnixHTTPConnection, "connect", connect)
    with pytest.raises(Unavailable, match="may not use Docker"):
        await _open(tmp_path / "s")


async def test_a_missing_socket_is_explained(tmp_path):
    with pytest.raises(Unavailable, match="No Docker engine answers"):
        await _open(tmp_path / "s")
