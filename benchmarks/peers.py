"""Other ways to run a command. Each runs the same `bash -c` and has its output checked."""

import os
import secrets
import socket
import subprocess
import sys
from contextlib import closing

from llm_sandbox.docker import SandboxDockerSession

from benchmarks.client import Http, echo_command, expect
from tests.support.images import ensure_image

# SWE-ReX's own command takes only a port number, which another program might bind first.
_SERVE_SWE_REX = """
import os, socket, sys, uvicorn
from swerex import server
server.AUTH_TOKEN = os.environ["TOKEN"]
config = uvicorn.Config(server.app, log_level="warning", timeout_keep_alive=600)
uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])
"""


def _checked(run):
    """`run` takes a command, and returns its exit code and output."""

    def act():
        command, printed = echo_command()
        expect(run(command), (0, printed))

    return act


def _container(bench):
    container = bench.docker.containers.create(
        ensure_image(), ["sleep", "3600"], network_mode="none"
    )
    bench.callback(container.remove, force=True)
    container.start()
    return container


def exec_run(bench):
    container = _container(bench)

    def run(command):
        code, output = container.exec_run(["bash", "-c", command])
        return code, output.decode()

    return _checked(run)


def docker_run():
    """With no network, like a sandbox. Docker's default network would slow it."""
    start = ["docker", "run", "--rm", "--pull=never", "--network=none", ensure_image()]

    def run(command):
        done = subprocess.run([*start, "bash", "-c", command], stdout=subprocess.PIPE, text=True)
        return done.returncode, done.stdout

    return _checked(run)


def llm_sandbox(bench):
    session = SandboxDockerSession(client=bench.docker, container_id=_container(bench).id)
    bench.enter_context(session)

    def run(command):
        done = session.execute_command(f"bash -c '{command}'")
        return done.exit_code, done.stdout

    return _checked(run)


def swe_rex(bench):
    """SWE-ReX runs commands on this machine, so it listens on loopback and requires a token."""
    token = secrets.token_hex()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server = subprocess.Popen(
            [sys.executable, "-c", _SERVE_SWE_REX, str(listener.fileno())],
            pass_fds=[listener.fileno()],
            cwd=bench.folder,
            env={"PATH": os.defpath, "TOKEN": token, "OTEL_SDK_DISABLED": "true"},
            stdin=subprocess.DEVNULL,
        )
        bench.enter_context(server)
        bench.callback(server.terminate)
        http = bench.enter_context(closing(Http(listener.getsockname()[1], {"X-API-Key": token})))

    def run(command):
        done = http.post("/execute", {"command": ["bash", "-c", command]})
        return done["exit_code"], done["stdout"]

    return _checked(run)
