"""The stdin and stdout of a process that an exec has started."""

import json
from collections.abc import Sequence
from contextlib import suppress

from websockets.asyncio.client import ClientConnection
from websockets.exceptions import ConnectionClosed

from gateway.sandboxes.backends.kubernetes.api import Api

# The first byte of each message.
_STDIN, _STDOUT, _STDERR, _STATUS = range(4)
# The node holds each message whole, and refuses a very large one.
_MESSAGE_BYTES = 256 * 1024
_STDERR_CHARACTERS = 2000


class ExecStream:
    """Implements `Transport`."""

    def __init__(self, socket: ClientConnection) -> None:
        # The end of the error output.
        self.stderr = ""
        # None until the process has ended, and if the exec broke or never started it.
        self.exit_code: int | None = None
        self._socket = socket
        self._unread = b""

    @classmethod
    async def open(cls, api: Api, pod: str, container: str, argv: Sequence[str]) -> "ExecStream":
        return cls(await api.exec(pod, container, argv))

    async def answers(self) -> bool:
        """Waits for output, which `receive` then returns. False if it ended with none."""
        self._unread = await self.receive()
        return bool(self._unread)

    async def receive(self) -> bytes:
        if self._unread:
            data, self._unread = self._unread, b""
            return data
        with suppress(ConnectionClosed):
            while message := await self._socket.recv(decode=False):
                kind, data = message[0], message[1:]
                if data and kind == _STDOUT:
                    return data
                if kind == _STDERR:
                    text = self.stderr + data.decode(errors="replace")
                    self.stderr = text[-_STDERR_CHARACTERS:]
                elif data and kind == _STATUS:
                    self.exit_code = _exit_code(data)
                    break
        return b""

    async def send(self, data: bytes) -> None:
        try:
            for start in range(0, len(data), _MESSAGE_BYTES):
                await self._socket.send(bytes([_STDIN]) + data[start : start + _MESSAGE_BYTES])
        except ConnectionClosed as error:
            raise ConnectionResetError("the exec has ended") from error

    def close(self) -> None:
        self._socket.transport.abort()


def _exit_code(report: bytes) -> int | None:
    outcome = json.loads(report)
    if outcome.get("status") == "Success":
        return 0
    causes = outcome.get("details", {}).get("causes", ())
    return next((int(each["message"]) for each in causes if each["reason"] == "ExitCode"), None)
