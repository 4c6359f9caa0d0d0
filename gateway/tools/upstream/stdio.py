"""MCP's stdio transport, over a stream into a container."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
from mcp import types
from mcp.shared.message import SessionMessage
from pydantic import ValidationError

from gateway.core.json_limits import MAX_REPLY_VALUES, too_many_values
from gateway.core.network import ByteStream

MAX_MESSAGE_BYTES = 16 << 20


@asynccontextmanager
async def stdio_transport(stream: ByteStream) -> AsyncIterator[tuple[Any, Any]]:
    arrived, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
    outgoing, to_send = anyio.create_memory_object_stream[SessionMessage]()

    async def read() -> None:
        with arrived, suppress(anyio.BrokenResourceError):
            async for line in _lines(stream):
                # Many servers print a banner or a log line among their messages.
                with suppress(ValidationError):
                    message = types.jsonrpc_message_adapter.validate_json(line, by_name=False)
                    await arrived.send(SessionMessage(message))

    async def write() -> None:
        with to_send, suppress(ConnectionError):
            async for each in to_send:
                line = each.message.model_dump_json(by_alias=True, exclude_unset=True)
                await stream.send(f"{line}\n".encode())

    with incoming, outgoing:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(read)
            tasks.start_soon(write)
            yield incoming, outgoing
            tasks.cancel_scope.cancel()


async def _lines(stream: ByteStream) -> AsyncIterator[bytes]:
    """Ends with the stream, or at a line that is too long or holds too many values."""
    unfinished = bytearray()
    while len(unfinished) <= MAX_MESSAGE_BYTES and (data := await stream.receive()):
        *ends, rest = data.split(b"\n")
        for end in ends:
            line = bytes(unfinished + end)
            if too_many_values(line, MAX_REPLY_VALUES):
                return
            yield line
            unfinished.clear()
            await anyio.lowlevel.checkpoint()
        unfinished += rest
