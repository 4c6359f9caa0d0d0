"""Reaching an engine by each kind of address, and what an operator is told when that fails."""

import errno
import os
import shutil
import ssl
import sys

import pytest

from gateway.core.errors import ConfigError, Unavailable
from gateway.sandboxes.backends.docker.backend import open_docker
from gateway.sandboxes.backends.docker.dialing import Dialer
from gateway.sandboxes.config import SandboxConfig
from tests.sandboxes.egress.servers import issue_certificates
from tests.support.contexts import add_context, use_context
from tests.support.engine_proxy import engine_proxy
from tests.support.gateway import running_gateway
from tests.support.sandboxes import open_session, output

# Stands for ssh and the far machine's `docker system dial-stdio`.
_SSH = """#!{python} -IS
import os, socket, sys, threading
print(*sys.argv[1:], file=open({log!r}, "a"), flush=True)
engine = socket.socket(socket.AF_UNIX)
engine.connect_ex({socket!r}) and sys.exit("Permission denied (publickey).")

def send():
    while data := os.read(0, 65536):
        engine.sendall(data)
    os._exit(0)

threading.Thread(target=send, daemon=True).start()
while data := engine.recv(65536):
    os.write(1, data)
"""


async def _open(host):
    async with open_docker(SandboxConfig(docker_host=host), "gateway"):
        pass


def _certify(folder):
    """Writes a client's three files, and returns the context of a server that demands them."""
    folder.mkdir(exist_ok=True)
    ca, server = issue_certificates(folder, ["localhost"])
    for name in ("cert.pem", "key.pem"):
        shutil.copy(folder / "server.pem", folder / name)
    server.verify_mode = ssl.CERT_REQUIRED
    server.load_verify_locations(ca)
    return server


def _install_ssh(folder):
    text = _SSH.format(python=sys.executable, log=f"{folder}/ssh.log", socket=f"{folder}/far")
    (folder / "ssh").write_text(text)
    (folder / "ssh").chmod(0o755)
    return f"{folder}:{os.environ['PATH']}"


def _build_and_run(folder, image, env):
    (folder / "image").mkdir()
    (folder / "image/Dockerfile").write_text(f"FROM {image}\nENV BUILT={folder.name}\n")
    config = 'sandbox.dockerfile = "image/Dockerfile"'
    with running_gateway(folder, config=config, env=env) as gateway:
        assert output(open_session(gateway), "echo $BUILT") == folder.name


@pytest.mark.extended
def test_a_context_with_certificates_carries_builds_and_calls(tmp_path, sandbox_image):
    certificates = add_context(tmp_path, "far", "tcp://localhost")
    with engine_proxy(("127.0.0.1", 0), tls=_certify(certificates)) as proxy:
        add_context(tmp_path, "far", proxy.url)
        use_context(tmp_path, "far")
        _build_and_run(tmp_path, sandbox_image, {"DOCKER_HOST": "", "DOCKER_CONFIG": str(tmp_path)})
        assert proxy.connections >= 3  # The API's, the build's and the sandbox's.


@pytest.mark.extended
def test_ssh_carries_builds_and_calls(tmp_path, sandbox_image):
    env = {"DOCKER_HOST": "ssh://me@Far.test:2222/run/d.sock", "PATH": _install_ssh(tmp_path)}
    with engine_proxy(tmp_path / "far"):
        _build_and_run(tmp_path, sandbox_image, env)
    (arguments,) = set((tmp_path / "ssh.log").read_text().splitlines())
    far = "docker --host=unix:///run/d.sock system dial-stdio"
    assert arguments.endswith(f"-l me -p 2222 -- Far.test {far}")


@pytest.mark.docker
async def test_what_ssh_says_is_passed_on(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", _install_ssh(tmp_path))
    with pytest.raises(Unavailable, match=r"Permission denied \(publickey\)"):
        await _open("ssh://far.test")


@pytest.mark.docker
async def test_an_engine_that_another_authority_signed_for_is_refused(tmp_path, monkeypatch):
    _certify(tmp_path)
    with engine_proxy(("127.0.0.1", 0), tls=_certify(tmp_path / "other")) as proxy:
        monkeypatch.setenv("DOCKER_TLS_VERIFY", "1")
        monkeypatch.setenv("DOCKER_CERT_PATH", str(tmp_path))
        with pytest.raises(Unavailable, match=r"TLS to Docker .* failed: .*(signature|issuer)"):
            await _open(proxy.url)
        assert proxy.connections == 0


@pytest.mark.parametrize("name", ["ca.pem", "key.pem"])
async def test_a_missing_certificate_is_named_and_tls_is_not_skipped(tmp_path, monkeypatch, name):
    _certify(tmp_path)
    (tmp_path / name).unlink()
    monkeypatch.setenv("DOCKER_TLS_VERIFY", "1")
    monkeypatch.setenv("DOCKER_CERT_PATH", str(tmp_path))
    with pytest.raises(ConfigError, match=f"cannot use .*{name}"):
        await _open("tcp://engine.test")


async def test_a_socket_that_this_user_may_not_open_is_explained(tmp_path, monkeypatch):
    def connect(self):  # File modes would not stop root.
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))

    monkeypatch.setattr(Dialer, "open_socket", connect)
    with pytest.raises(Unavailable, match="may not use Docker"):
        await _open(f"unix://{tmp_path}/s")


async def test_a_missing_socket_is_explained_with_what_chose_it(tmp_path):
    with pytest.raises(Unavailable, match=r"No Docker engine answers .* sandbox\.docker_host"):
        await _open(f"unix://{tmp_path}/s")
