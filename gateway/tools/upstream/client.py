"""One connection to an upstream MCP server, through the official SDK."""

import asyncio
import json
import re
import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any, cast

import httpx2
from mcp import Client, MCPError, types
from mcp.client import MCPMessage, SendNext
from mcp.client.streamable_http import streamable_http_client

from gateway.core.errors import OutcomeUnknown, Unavailable
from gateway.core.json_limits import MAX_REPLY_VALUES, ValueCounter
from gateway.core.network import ByteStream
from gateway.core.tools.call import ToolResult
from gateway.core.values import JsonObject
from gateway.tools.upstream.results import refusal_of, result_of
from gateway.tools.upstream.stdio import MAX_MESSAGE_BYTES, stdio_transport

KEY_META = "callgate/idempotency_key"
TENANT_META = "callgate/tenant"
_MAX_TOOLS = 2000
_LIMIT = f"{MAX_MESSAGE_BYTES >> 20} MiB"
# The SDK generates these codes itself for a lost or garbled reply, or a proxy's 502. They do not
# prove that the server refused the call.
_NO_ANSWER = (
    *(types.CONNECTION_CLOSED, types.REQUEST_TIMEOUT),
    *(types.INTERNAL_ERROR, types.INVALID_REQUEST, types.PARSE_ERROR),
)


class _RejectedReply(httpx2.RequestError):
    """A rejected reply. On a RequestError the SDK fails one request and keeps the connection."""


class _Bounded(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream) -> None:
        self._stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size, values = 0, ValueCounter()
        async for chunk in self._stream:
            if (size := size + len(chunk)) > MAX_MESSAGE_BYTES:
                raise _RejectedReply(f"its reply is over {_LIMIT}")
            values.feed(chunk)
            _require_few(values.count)
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()


class _BoundedEvents(_Bounded):
    """Counts the values of each server-sent event. The SDK limits its size."""

    async def __aiter__(self) -> AsyncIterator[bytes]:
        in_event, in_line, line_began, last = 0, ValueCounter(), False, b""
        async for chunk in self._stream:
            text = chunk.removeprefix(b"\n") if last == b"\r" else chunk
            last = chunk[-1:]
            for piece in text.splitlines(keepends=True):
                in_line.feed(piece)
                _require_few(in_event + in_line.count)
                line_began = line_began or bool(piece.strip(b"\r\n"))
                if piece.endswith((b"\r", b"\n")):
                    in_event = in_event + in_line.count if line_began else 0
                    in_line, line_began = ValueCounter(), False
            yield chunk


def _require_few(values: int) -> None:
    if values > MAX_REPLY_VALUES:
        raise _RejectedReply(f"its reply has over {MAX_REPLY_VALUES:,} JSON values")


class McpConnection:
    def __init__(self, client: Client) -> None:
        self._client = client

    async def tools(self) -> list[JsonObject]:
        """An empty cursor is a cursor, although some servers end their list with one.

        Asked for that page, those refuse it or start again, and either ends the list here.
        """
        tools: dict[str, JsonObject] = {}
        cursor: str | None = None
        followed, size = set[str](), 0
        for _ in range(_MAX_TOOLS + 1):
            try:
                page = await self._client.list_tools(cursor=cursor)
            except MCPError as error:
                if cursor != "" or error.code in (types.CONNECTION_CLOSED, types.REQUEST_TIMEOUT):
                    raise
                return list(tools.values())
            if (size := size + len(page.model_dump_json())) > MAX_MESSAGE_BYTES:
                raise Unavailable(f"its list of tools is over {_LIMIT}")
            before = len(tools)
            for each in page.tools:
                tools[each.name] = each.model_dump(mode="json", by_alias=True, exclude_none=True)
            if len(tools) > _MAX_TOOLS:
                raise Unavailable(f"it has more than {_MAX_TOOLS} tools")
            if (cursor := page.next_cursor) is None or (
                cursor in followed and len(tools) == before
            ):
                return list(tools.values())
            followed.add(cursor)
        raise Unavailable("its list of tools does not end")

    async def call(
        self, tool: str, arguments: JsonObject, key: str, tenant: str, timeout_s: float
    ) -> ToolResult:
        """Sends the call at most once. `Client.call_tool` would retry after some answers."""
        meta = cast(types.RequestParamsMeta, {KEY_META: key, TENANT_META: tenant})
        try:
            async with asyncio.timeout(timeout_s):
                answer = await self._client.session.call_tool(
                    tool, arguments, meta=meta, allow_input_required=True
                )
        except TimeoutError:
            raise OutcomeUnknown(f"no answer came in {timeout_s:g} s") from None
        except Exception as error:
            if not isinstance(error, MCPError) or error.code in _NO_ANSWER:
                raise OutcomeUnknown(cause_of(error)) from None
            return refusal_of(error)
        if not isinstance(answer, types.CallToolResult):
            text = "The tool asked its user a question, which the gateway does not pass on."
            return ToolResult(content=text, is_error=True)
        return result_of(answer)


def cause_of(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error.__cause__, _RejectedReply):
        error = error.__cause__
    return str(error) or type(error).__name__


@asynccontextmanager
async def over_stdio(stream: ByteStream) -> AsyncIterator[McpConnection]:
    async with _client(stdio_transport(stream)) as client:
        yield McpConnection(client)


@asynccontextmanager
async def over_http(
    url: str, headers: Mapping[str, str], trust: ssl.SSLContext, *, proxied: bool
) -> AsyncIterator[McpConnection]:
    refusals: list[int] = []

    async def note_refusal(response: httpx2.Response) -> None:
        if response.is_error and response.request.method == "POST":
            refusals[:] = [response.status_code]

    async with httpx2.AsyncClient(
        headers={**headers, "Accept-Encoding": "identity"},
        verify=trust,
        trust_env=proxied,
        timeout=httpx2.Timeout(None, connect=10),
        event_hooks={"request": [_add_key_header], "response": [note_refusal, _bound]},
    ) as http:
        transport = streamable_http_client(
            url,
            http_client=http,
            max_sse_event_size=MAX_MESSAGE_BYTES,
            keep_open_on_network_error=True,
        )
        try:
            async with _client(transport) as client:
                yield McpConnection(client)
        except Exception as error:
            # The SDK's own message does not tell a wrong token from a wrong path.
            status = f" (HTTP {refusals[0]})" if refusals else ""
            raise Unavailable(cause_of(error) + status) from None


def _client(transport: Any) -> Client:
    identity = types.Implementation(name="callgate", version=version("callgate"))
    return Client(
        transport,
        client_info=identity,
        cache=None,
        validate_tool_results=False,
        middleware=[_fill_in],
    )


async def _fill_in(message: MCPMessage[Any], call_next: SendNext) -> JsonObject:
    """Adds what MCP requires and servers leave out. The SDK would refuse the whole reply."""
    reply = await call_next(message)
    if message.method == "tools/call" and "structuredContent" in reply:
        reply.setdefault("content", [])
    if message.method == "tools/list" and isinstance(tools := reply.get("tools"), list):
        for tool in (each for each in tools if isinstance(each, dict)):
            tool["inputSchema"] = tool.get("inputSchema") or {}
            for schema in (tool["inputSchema"], tool.get("outputSchema")):
                if isinstance(schema, dict):
                    schema["type"] = "object"
    return reply


async def _add_key_header(request: httpx2.Request) -> None:
    if request.method != "POST" or KEY_META.encode() not in (body := await request.aread()):
        return
    if key := json.loads(body).get("params", {}).get("_meta", {}).get(KEY_META):
        # For printable ASCII, a JSON string is also a structured-field string.
        request.headers["Idempotency-Key"] = json.dumps(key) if re.search(r'[ "]', key) else key


async def _bound(response: httpx2.Response) -> None:
    """Limits a reply's size. The SDK limits SSE events, but reads any other reply whole."""
    if response.headers.get("content-encoding", "identity").lower() != "identity":
        raise _RejectedReply("its reply is compressed, which the gateway asked it not to be")
    kind = response.headers.get("content-type", "").lower()
    is_events = response.is_success and kind.startswith("text/event-stream")
    bounded = _BoundedEvents if is_events else _Bounded
    response.stream = bounded(cast(httpx2.AsyncByteStream, response.stream))
