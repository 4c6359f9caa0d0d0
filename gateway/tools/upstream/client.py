"""One connection to an upstream MCP server, through the official SDK."""

import asyncio
import base64
import json
import re
import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any, cast

import httpx2
from mcp import Client, MCPError, types
from mcp.client.streamable_http import streamable_http_client

from gateway.core.errors import OutcomeUnknown, Unavailable
from gateway.core.network import ByteStream
from gateway.core.tools.call import Image, ToolResult
from gateway.core.values import JsonObject
from gateway.tools.upstream.stdio import MAX_MESSAGE_BYTES, stdio_transport

KEY_META = "callgate/idempotency_key"
TENANT_META = "callgate/tenant"
_MAX_TOOLS = 2000
_MAX_IMAGE_CHARACTERS = 5_000_000
_IMAGE_STARTS = {
    "image/png": b"\x89PNG",
    "image/jpeg": b"\xff\xd8\xff",
    "image/gif": b"GIF8",
    "image/webp": b"RIFF",
}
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
        size = 0
        async for chunk in self._stream:
            if (size := size + len(chunk)) > MAX_MESSAGE_BYTES:
                raise _RejectedReply(f"its reply is over {_LIMIT}")
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()


class McpConnection:
    def __init__(self, client: Client) -> None:
        self._client = client

    async def tools(self) -> list[JsonObject]:
        tools: list[JsonObject] = []
        cursor, size = None, 0
        while len(tools) <= _MAX_TOOLS:
            page = await self._client.list_tools(cursor=cursor)
            if (size := size + len(page.model_dump_json())) > MAX_MESSAGE_BYTES:
                raise Unavailable(f"its list of tools is over {_LIMIT}")
            tools += [
                each.model_dump(mode="json", by_alias=True, exclude_none=True)
                for each in page.tools
            ]
            if not (cursor := page.next_cursor) and len(tools) <= _MAX_TOOLS:
                return tools
        raise Unavailable(f"it has more than {_MAX_TOOLS} tools")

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
            return ToolResult(content=f"The server refused: {error.message}", is_error=True)
        if not isinstance(answer, types.CallToolResult):
            text = "The tool asked its user a question, which the gateway does not pass on."
            return ToolResult(content=text, is_error=True)
        return _result(answer)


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
    return Client(transport, client_info=identity, cache=None, validate_tool_results=False)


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
    if not (response.is_success and kind.startswith("text/event-stream")):
        response.stream = _Bounded(cast(httpx2.AsyncByteStream, response.stream))


def _result(answer: types.CallToolResult) -> ToolResult:
    texts, image = [], None
    for block in answer.content:
        match block:
            case (
                types.TextContent(text=text)
                | types.EmbeddedResource(resource=types.TextResourceContents(text=text))
            ):
                texts.append(text)
            case types.ResourceLink():
                texts.append(f"[{block.name}]({block.uri})")
            case types.ImageContent() if image is None and _fits_a_model(block):
                image = Image(media_type=block.mime_type, data=block.data)
            case _:
                texts.append(f"[Left out: a part of the type {block.type}.]")
    if not texts and answer.structured_content is not None:
        texts.append(json.dumps(answer.structured_content, ensure_ascii=False))
    content = "\n".join(texts) or ("(a picture)" if image else "(no output)")
    return ToolResult(content=content, is_error=answer.is_error, image=image)


def _fits_a_model(image: types.ImageContent) -> bool:
    """A model provider rejects every later turn of a conversation that has an invalid image."""
    start = _IMAGE_STARTS.get(image.mime_type)
    if start is None or len(image.data) > _MAX_IMAGE_CHARACTERS:
        return False
    try:
        return base64.b64decode(image.data, validate=True).startswith(start)
    except ValueError:
        return False
