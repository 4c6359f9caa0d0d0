"""The MCP server, over HTTP or stdio, for protocol versions with and without the handshake."""

import re
from importlib.metadata import version
from typing import Any

from mcp import MCPError, types
from mcp.server import NotificationOptions, Server, ServerRequestContext
from mcp.server.models import InitializationOptions
from mcp.server.stdio import stdio_server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS
from pydantic import ValidationError
from starlette.types import Receive, Scope, Send

from gateway.core.calls import Call, CallStatus
from gateway.core.errors import CallgateError
from gateway.core.tools.builtin import TOOLS
from gateway.core.tools.validation import invalid_input
from gateway.server.mcp import tools
from gateway.server.mcp.routes import Routes

Context = ServerRequestContext[Any, Any]

_VERSION = version("callgate")
_INSTRUCTIONS = (
    "These tools act in a sandbox, where the project is at /workspace. Use them for every command "
    "and file, with paths under /workspace. Read CLAUDE.md or AGENTS.md there if you have not. "
    "A call may wait for a person's approval; follow it with WaitForCall."
)
_CHANGES_TOOL_LIST = {name for name, spec in TOOLS.items() if spec.changes_tool_list}
_TRACEPARENT = re.compile(r"[0-9a-f-]{55}")


async def answer_http(
    routes: Routes, max_body_bytes: int, scope: Scope, receive: Receive, send: Send
) -> None:
    """Answers one request. The caller must have authenticated it and checked its Host."""
    manager = StreamableHTTPSessionManager(
        _GatewayServer(routes), stateless=True, max_request_body_size=max_body_bytes
    )
    async with manager.run():
        await manager.handle_request(scope, receive, send)


async def answer_stdio(routes: Routes) -> None:
    """Returns when standard input ends."""
    server = _GatewayServer(routes)
    async with stdio_server() as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())


class _GatewayServer(Server[Any]):
    def __init__(self, routes: Routes) -> None:
        super().__init__(
            "callgate",
            version=_VERSION,
            instructions=_INSTRUCTIONS,
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
            # No argument is mirrored in an HTTP header, so the SDK needs no schema. Without this it
            # would list the tools before every call.
            get_tool_input_schema=lambda _: None,
        )
        # Remove the SDK's tracing, since calls create their own spans.
        self.middleware.clear()
        self._routes = routes

    def create_initialization_options(self, *_: Any, **__: Any) -> InitializationOptions:
        return super().create_initialization_options(NotificationOptions(tools_changed=True))

    async def _list_tools(self, context: Context, _: Any) -> types.ListToolsResult:
        try:
            definitions = await self._routes.tools()
        except CallgateError as error:
            raise MCPError(types.INTERNAL_ERROR, error.detail) from None
        return types.ListToolsResult(tools=tools.listed(definitions))

    async def _call_tool(
        self, context: Context, params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        try:
            call = await _carry_out(self._routes, params)
        except ValidationError as error:
            return tools.refusal(invalid_input(error).detail)
        except CallgateError as error:
            return tools.refusal(error.detail)
        changed = call.tool in _CHANGES_TOOL_LIST and call.status is CallStatus.COMPLETED
        # Versions without the handshake have no such notification here. Their tool lists are marked
        # as not cacheable instead.
        if changed and context.protocol_version in HANDSHAKE_PROTOCOL_VERSIONS:
            notification = types.ToolListChangedNotification()
            await context.session.send_notification(notification, context.request_id)
        return tools.answer(call)


async def _carry_out(routes: Routes, params: types.CallToolRequestParams) -> Call:
    tool, arguments = params.name, dict(params.arguments or {})
    if tool == tools.WaitForCall.__name__:
        asked = tools.WaitForCall(**arguments)
        return await (routes.cancel if asked.cancel else routes.wait_for)(asked.call_id)
    # Models fill an optional field with "" when they mean to leave it out.
    key = arguments.pop(tools.KEY_ARGUMENT, None)
    headers = tools.KeyArgument(idempotency_key=None if key == "" else key).headers
    if tool == tools.CallTool.__name__:
        inner = tools.CallTool(**arguments)
        tool, arguments = inner.tool, inner.input
    traceparent = str((params.meta or {}).get("traceparent"))
    if _TRACEPARENT.fullmatch(traceparent):
        headers["traceparent"] = traceparent
    return await routes.send(tool, arguments, headers)
