"""Starts OPA as a child process on loopback. Each process serves a single policy revision."""

import asyncio
import json
import os
import secrets
import socket
from contextlib import suppress
from pathlib import Path

from gateway.core.errors import Unavailable
from gateway.policy.opa.bundle import Bundle, digest, staged
from gateway.policy.opa.client import OpaClient
from gateway.policy.opa.programs import opa_environment

_START_TIMEOUT_S = 60
_START_TRIES = 3
_LOG_TAIL_BYTES = 4000
# Near this much memory, OPA collects garbage more often instead of growing. It is not a hard limit.
_MEMORY_BYTES = 200 << 20
# What each byte of the policies and their data adds to that.
_MEMORY_PER_BYTE = 30

# This script runs OPA and kills it when stdin closes, which the kernel does however the gateway
# dies. Unlike a parent-death signal, it is not limited to Linux or tied to the starting thread.
_KILL_WITH_PARENT = """
exec 3<&0
"$@" 3<&- & opa=$!
{ read -r _ <&3; kill -9 "$opa"; } 2>/dev/null & watcher=$!
wait "$opa"
kill "$watcher" 2>/dev/null
wait
"""
_FLAGS = (
    "--server",
    "--authentication=token",
    "--authorization=basic",
    "--skip-version-check",
    "--optimize-store-for-read-speed",
    "--log-level=error",
    "--log-format=text",
)


class _ExitedAtStart(Unavailable):
    """OPA ended before it answered its first health check."""


class ChildServer:
    def __init__(self, process: asyncio.subprocess.Process, client: OpaClient) -> None:
        self.client = client
        self._process = process
        self._log = asyncio.create_task(self._read_log())

    @property
    def exited(self) -> bool:
        return self._process.returncode is not None

    async def stop(self) -> None:
        try:
            await self.client.close()
        finally:
            assert self._process.stdin
            self._process.stdin.close()
        await self._process.wait()
        await self._log

    async def wait_until_ready(self) -> None:
        await self.client.open()
        try:
            async with asyncio.timeout(_START_TIMEOUT_S):
                while not await self.client.healthy():
                    if self.exited:
                        raise _ExitedAtStart(f"OPA did not start: {await self._log}")
                    await asyncio.sleep(0.01)
        except TimeoutError:
            raise Unavailable(f"OPA did not start within {_START_TIMEOUT_S} s") from None

    async def _read_log(self) -> str:
        assert self._process.stdout
        tail = b""
        while chunk := await self._process.stdout.read(_LOG_TAIL_BYTES):
            tail = (tail + chunk)[-_LOG_TAIL_BYTES:]
        return tail.decode(errors="replace").strip()


async def start_child(opa: Path, scratch: Path, timeout_s: float, bundle: Bundle) -> ChildServer:
    """Raises Unavailable. The token is sent only in requests; OPA's files hold just its hash."""
    token = secrets.token_urlsafe(32)
    files = bundle.files() | {"system/data.json": json.dumps({"token_sha256": digest(token)})}
    memory = _MEMORY_BYTES + _MEMORY_PER_BYTE * sum(map(len, files.values()))
    async with staged(files, scratch) as folder:
        # OPA cannot report a port that it chose itself, so we choose one, and another process may
        # take it first. OPA's exit status does not tell that from other failures, so any early
        # exit is retried on a new port, and the last failure is the one that is reported.
        for _ in range(_START_TRIES - 1):
            with suppress(_ExitedAtStart):
                return await _start(opa, folder, token, timeout_s, memory)
        return await _start(opa, folder, token, timeout_s, memory)


async def _start(opa: Path, folder: Path, token: str, timeout_s: float, memory: int) -> ChildServer:
    try:
        address = f"127.0.0.1:{_free_port()}"
        process = await asyncio.create_subprocess_exec(
            *("/bin/sh", "-c", _KILL_WITH_PARENT, "callgate-opa"),
            *(opa, "run", *_FLAGS, f"--addr={address}", "."),
            cwd=folder,
            # Collecting garbage less often saves a sixth of OPA's CPU time and costs about 15 MB.
            env=opa_environment() | {"GOGC": "400", "GOMEMLIMIT": str(memory)},
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
            # Ctrl-C must not kill OPA while the gateway is still finishing its calls.
            start_new_session=not _in_background(),
        )
    except OSError as error:
        raise Unavailable(f"cannot start OPA: {error}") from error
    server = ChildServer(process, OpaClient(f"http://{address}", token, timeout_s))
    try:
        await server.wait_until_ready()
    except BaseException:
        await server.stop()
        raise
    return server


def _in_background() -> bool:
    """A shadow's OPA stays in its process's session. Linux may give a new one full priority."""
    return os.nice(0) > 0 and os.getsid(0) == os.getpid()


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])
