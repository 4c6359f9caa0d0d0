"""Keepers in processes of their own, as on Kubernetes, but on this machine's disk."""

import asyncio
import os
import signal
import sys
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import gateway
from gateway.sandboxes.keepers.remote import RemoteKeepers


class _Pipes:
    def __init__(self, process, sent):
        self._process, self._sent = process, sent

    async def receive(self):
        return await self._process.stdout.read(1 << 20)

    async def send(self, data):
        self._process.stdin.write(data)
        await self._process.stdin.drain()
        await self._sent(data)

    def close(self):
        self._process.stdin.close()


class KeeperProcesses:
    def __init__(self):
        self.started = []
        self._doomed = None

    def kill_after(self, words, delay_s=0):
        """Once the next request that holds these bytes has been sent."""
        self._doomed = words, delay_s

    async def _sent(self, data):
        if self._doomed and self._doomed[0] in data:
            (_, delay_s), self._doomed = self._doomed, None
            await asyncio.sleep(delay_s)
            self.kill()

    @asynccontextmanager
    async def open(self):
        keepers = RemoteKeepers(self.connect)
        try:
            yield keepers
        finally:
            await keepers.aclose()
            self.kill()
            for process in self.started:
                await process.wait()

    async def connect(self, workspace):
        pipe = asyncio.subprocess.PIPE
        # From the checkout, so that it can also import work that a test defines.
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "gateway.sandboxes.keepers.process"),
            cwd=Path(gateway.__file__).parent.parent,
            stdin=pipe,
            stdout=pipe,
        )
        self.started.append(process)
        return _Pipes(process, self._sent)

    def kill(self):
        for process in self.started:
            with suppress(ProcessLookupError):
                if process.returncode is None:
                    os.kill(process.pid, signal.SIGKILL)
