"""A container's stdin and stdout, read and written on the event loop, with no thread."""

import asyncio
import struct

from gateway.core.errors import Unavailable
from gateway.sandboxes.backends.docker.dialing import Dialer

_HEADER = struct.Struct(">BxxxI")
_STDOUT = 1
_STDERR_KEPT = 2048
_ATTACH_TIMEOUT_S = 15


class AttachedStream:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer
        self._stderr = b""

    @property
    def stderr(self) -> str:
        return self._stderr.decode(errors="replace").strip()

    async def receive(self) -> bytes:
        # The engine writes the headers, so a sandbox cannot forge the lengths in them.
        try:
            while True:
                stream, size = _HEADER.unpack(await self._reader.readexactly(_HEADER.size))
                data = await self._reader.readexactly(size)
                if stream == _STDOUT and data:
                    return data
                self._stderr = (self._stderr + data)[-_STDERR_KEPT:]
        except asyncio.IncompleteReadError:
            return b""

    async def send(self, data: bytes) -> None:
        if self._writer.is_closing():
            raise ConnectionResetError("the container's stream is closed")
        self._writer.write(data)
        await self._writer.drain()

    def close(self) -> None:
        # Waiting to flush would leave a client that does not read, which blocks the removal.
        self._writer.transport.abort()


async def attach(dialer: Dialer, api_version: str, name: str) -> AttachedStream:
    # Podman would take its detach keys out of the stream, and hang up.
    query = "stream=1&stdin=1&stdout=1&stderr=1&detachKeys="
    return await _upgrade(dialer, f"/v{api_version}/containers/{name}/attach?{query}")


async def start_exec(dialer: Dialer, api_version: str, exec_id: str) -> AttachedStream:
    return await _upgrade(dialer, f"/v{api_version}/exec/{exec_id}/start", b"{}")


async def _upgrade(dialer: Dialer, path: str, body: bytes = b"") -> AttachedStream:
    """Does the HTTP upgrade itself: docker-py's buffered reader can swallow the first bytes."""
    request = (
        f"POST {path} HTTP/1.1\r\nHost: docker\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n"
        f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
    )
    try:
        async with asyncio.timeout(_ATTACH_TIMEOUT_S):
            reader, writer = await dialer.open_stream()
            stream = AttachedStream(reader, writer)
            try:
                await stream.send(request.encode() + body)
                head = await reader.readuntil(b"\r\n\r\n")
                if not head.startswith((b"HTTP/1.1 101", b"HTTP/1.1 200")):
                    raise ConnectionRefusedError(head.splitlines()[0].decode(errors="replace"))
            except BaseException:
                stream.close()
                raise
    except (OSError, EOFError) as error:
        raise Unavailable(f"Docker did not attach to the sandbox: {error!r}") from error
    return stream
