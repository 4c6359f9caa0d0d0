"""The runner's stream, carried by an exec into the pod's channel container.

An exec breaks whenever an API server restarts or a load balancer times it out. So both ends count
their bytes and keep the latest ones, and a new exec resumes from where the old one stopped.
The other end is sandbox/pod/relay.py.
"""

import asyncio
import secrets
import time
from collections.abc import Callable
from contextlib import suppress

from gateway.core.errors import Unavailable
from gateway.sandboxes.backends.kubernetes import status
from gateway.sandboxes.backends.kubernetes.api import Api
from gateway.sandboxes.backends.kubernetes.exec_stream import ExecStream
from gateway.sandboxes.backends.kubernetes.manifests import CHANNEL, program

_SUPERSEDED, _BROKEN = 10, 12
_COUNT_SIZE = 20
_KEPT = 1 << 20
_GREETING_TIMEOUT_S = 20
# This is shorter than the time that the channel waits for a reply.
_RESUME_WITHIN_S = 45


class _Ended(Exception):
    """The channel has ended for good, so a new exec would not help."""


class PodChannel:
    """Implements `Attachment`."""

    # The pod's status explains a failed start.
    stderr = ""

    def __init__(self, api: Api, pod: str, epoch: int, on_takeover: Callable[[], None]) -> None:
        self._api = api
        self._pod = pod
        self._identity = (epoch, secrets.token_hex(16))
        self._on_takeover = on_takeover
        self._stream: ExecStream | None = None
        self._early = b""
        self._heard = 0
        # The latest bytes passed to `send`, kept for resending. `_given` counts all the bytes
        # passed to it, and `_sent` is the position that the current exec has reached.
        self._kept = bytearray()
        self._given = self._sent = 0
        self._sending = asyncio.Lock()
        self._usable = asyncio.Event()
        self._closed = False
        self._catching_up: asyncio.Task[None] | None = None

    async def open(self) -> None:
        try:
            await self._connect("new")
        except _Ended as ending:
            raise Unavailable(str(ending)) from None

    async def receive(self) -> bytes:
        try:
            while self._stream:
                data, self._early = self._early or await self._read(self._stream), b""
                if data:
                    self._heard += len(data)
                    return data
                await self._resume()
        except _Ended:
            self.close()
        return b""

    async def send(self, data: bytes) -> None:
        await self._usable.wait()
        if self._closed:
            raise ConnectionResetError("the pod's channel is closed")
        self._kept += data
        self._given += len(data)
        await self._flush()

    def close(self) -> None:
        self._closed = True
        self._hang_up()
        self._usable.set()

    def _hang_up(self) -> None:
        self._usable.clear()
        if self._stream:
            self._stream.close()
            self._stream = None

    async def _flush(self) -> None:
        async with self._sending:
            if self._stream and (unsent := self._given - self._sent):
                message = bytes(self._kept[-unsent:])
                self._sent = self._given
                del self._kept[:-_KEPT]
                with suppress(OSError):  # `receive` resumes, and it is sent again.
                    await self._stream.send(message)

    async def _read(self, stream: ExecStream) -> bytes:
        """Returns no bytes if the exec broke."""
        if not (data := await stream.receive()):
            self._note_exit(stream.exit_code)
        return data

    def _note_exit(self, code: int | None) -> None:
        if code == _SUPERSEDED:
            self._on_takeover()
            raise _Ended("Another gateway has taken over the sandbox.")
        if code not in (None, _BROKEN):
            raise _Ended("The sandbox's channel has ended.")

    async def _connect(self, heard: object) -> None:
        door = program("door", *self._identity, heard)
        stream = await ExecStream.open(self._api, self._pod, CHANNEL, door)
        try:
            greeting = await self._greeting(stream)
            received = int(greeting[:_COUNT_SIZE])
            if self._closed or not 0 <= self._given - received <= len(self._kept):
                raise _Ended("Too much was lost when the sandbox's channel broke.")
        except BaseException:
            stream.close()
            raise
        self._stream, self._early, self._sent = stream, greeting[_COUNT_SIZE:], received
        self._usable.set()

    async def _greeting(self, stream: ExecStream) -> bytes:
        greeting = b""
        with suppress(TimeoutError):
            async with asyncio.timeout(_GREETING_TIMEOUT_S):
                while len(greeting) < _COUNT_SIZE and (data := await self._read(stream)):
                    greeting += data
        if len(greeting) < _COUNT_SIZE or not greeting[:_COUNT_SIZE].isdigit():
            raise Unavailable("The sandbox's channel container does not answer.")
        return greeting

    async def _resume(self) -> None:
        if self._closed:
            return
        self._hang_up()
        deadline, pause = time.monotonic() + _RESUME_WITHIN_S, 0.05
        while time.monotonic() < deadline and not self._closed:
            with suppress(Unavailable):
                pod = await self._api.get(f"pods/{self._pod}")
                if pod is None or not status.is_running(pod):
                    break
                await self._connect(self._heard)
                # Resend in a task: the relay may accept nothing until its output has been read.
                self._catching_up = asyncio.create_task(self._flush())
                return
            await asyncio.sleep(pause)
            pause = min(pause * 2, 2)
        raise _Ended("The sandbox's channel has ended.")
