"""The event loop that the gateway serves on."""

import errno
from contextlib import suppress
from typing import Any

import uvloop


class EventLoop(uvloop.Loop):
    async def create_connection(self, *arguments: Any, **options: Any) -> Any:
        """Ensures that a connection reset always surfaces as a network error.

        httpx asks for the peer's name repeatedly. After uvloop has closed a reset connection, that
        raises AttributeError or ValueError unless the name is cached, so this fetches it once
        first.
        """
        transport: Any  # uvloop's stubs call it a protocol.
        transport, protocol = await super().create_connection(*arguments, **options)
        if (socket := transport.get_extra_info("socket")) and not transport.is_closing():
            with suppress(OSError):
                socket.getpeername()
                return transport, protocol
        transport.abort()
        raise ConnectionResetError(errno.ECONNRESET, "Connection reset by peer")
