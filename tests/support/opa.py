"""A real OPA for tests."""

import asyncio
import functools
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from gateway.policy.opa.programs import find_opa
from tests.support.gateway import eventually

REMOTE_TOKEN = "outside-token"


@functools.cache
def opa_binary():
    """Callable with or without a running event loop."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(asyncio.run, find_opa()).result()


def processes_in(state_dir):
    """The argv, by process id, of the OPA servers and their shells that use this directory."""
    found = {}
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if (process / "cwd").readlink().is_relative_to(state_dir):
                found[int(process.name)] = (process / "cmdline").read_text().split("\0")
    return found


@contextmanager
def remote_server(folder, port):
    """An empty OPA that the gateway did not start."""
    authorization = folder / "authz.rego"
    authorization.write_text(f'package system.authz\nallow if input.identity == "{REMOTE_TOKEN}"\n')
    command = [opa_binary(), "run", "--server", "--skip-version-check", "--log-level=error"]
    command += ["--authentication=token", "--authorization=basic", f"--addr=127.0.0.1:{port}"]

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([*command, authorization]) as process:
        try:
            eventually(listening)
            yield
        finally:
            process.kill()
