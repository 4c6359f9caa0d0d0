"""This machine's side: listening on loopback, a client's connection, and whose it is."""

import asyncio
import errno
import os
import socket
import struct
from contextlib import suppress

from gateway.cli.forward.admission import SignInWatch
from gateway.core.errors import CallgateError
from gateway.host.system import connection_owner

_CHUNK_BYTES = 128 * 1024
_BACKLOG = 1024
_FREE_PORT_TRIES = 10


def listen(wanted: int | None, preferred: int) -> list[socket.socket]:
    """Listens on `wanted`, or else on `preferred` if it can, or else on any port."""
    failure, any_port = None, [0] * _FREE_PORT_TRIES
    choices = [preferred, *any_port] if wanted is None else [wanted] if wanted else any_port
    for port in choices:
        try:
            return _listen_on(port)
        except OSError as error:
            failure = os.strerror(error.errno or 0)
    raise CallgateError(f"Cannot listen on port {wanted or preferred}: {failure}.")


def _listen_on(port: int) -> list[socket.socket]:
    """On both addresses, or another user could take the one that a browser tries first."""
    first = socket.create_server(("127.0.0.1", port), backlog=_BACKLOG)
    address = ("::1", first.getsockname()[1])
    try:
        return [first, socket.create_server(address, family=socket.AF_INET6, backlog=_BACKLOG)]
    except OSError as error:
        if error.errno in (errno.EAFNOSUPPORT, errno.EADDRNOTAVAIL):
            return [first]
        first.close()
        raise


class SignInSent(ConnectionError):
    """The client sent the console's cookie, which has not been passed on."""


class LocalClient:
    """A `Duplex`."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        # What has been read ahead. `receive` returns it first.
        self.start = b""
        self._reader = reader
        self._writer = writer
        self._watch = SignInWatch()
        # `send` returns only once the kernel has everything, so `close` loses nothing.
        writer.transport.set_write_buffer_limits(high=0)

    async def read_ahead(self) -> bool:
        """False at the end."""
        data = await self._reader.read(_CHUNK_BYTES)
        self.start += data
        return bool(data)

    async def is_same_user(self) -> bool:
        """Root counts too, since it could read the token."""
        ends = [self._writer.get_extra_info(name) for name in ("peername", "sockname")]
        return all(ends) and await asyncio.to_thread(connection_owner, *ends) in (os.geteuid(), 0)

    async def receive(self) -> bytes:
        data, self.start = self.start or await self._reader.read(_CHUNK_BYTES), b""
        if self._watch.sees_cookie(data):
            raise SignInSent
        return data

    async def send(self, data: bytes) -> None:
        if self._writer.is_closing():
            raise ConnectionResetError
        self._writer.write(data)
        await self._writer.drain()

    async def send_eof(self) -> None:
        if not self._writer.is_closing():
            self._writer.write_eof()

    async def wait_closed(self) -> None:
        await asyncio.shield(self._writer.wait_closed())

    async def discard_rest(self) -> None:
        while await self._reader.read(_CHUNK_BYTES):
            pass

    def reset(self) -> None:
        """Closes so that the client cannot take what it has received for all there was."""
        with suppress(OSError):
            no_linger = struct.pack("ii", 1, 0)
            self._writer.get_extra_info("socket").setsockopt(
                socket.SOL_SOCKET, socket.SO_LINGER, no_linger
            )
        self.close()

    def close(self) -> None:
        self._writer.transport.abort()
