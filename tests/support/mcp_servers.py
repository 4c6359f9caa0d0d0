"""Servers on the official SDK, for a gateway to put behind itself."""

import threading
from contextlib import contextmanager

import uvicorn
from mcp import types
from mcp.server import Server

from tests.support.gateway import eventually
from tests.support.ports import free_port


@contextmanager
def serving_tools(tools):
    """Yields a URL. `tools` are in MCP's shape, 50 to a page, and each answers with its name."""

    async def list_tools(context, params):
        start = int(params.cursor) if params and params.cursor else 0
        page = [types.Tool.model_validate(each) for each in tools[start : start + 50]]
        following = str(start + 50) if start + 50 < len(tools) else None
        return types.ListToolsResult(tools=page, next_cursor=following)

    async def call_tool(context, params):
        return types.CallToolResult(content=[types.TextContent(text=f"ran {params.name}")])

    app = Server("many", on_list_tools=list_tools, on_call_tool=call_tool).streamable_http_app()
    port = free_port()
    config = uvicorn.Config(app, port=port, log_config=None, timeout_graceful_shutdown=1)
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, daemon=True)
    thread.start()
    try:
        eventually(lambda: server.started)
        yield f"http://127.0.0.1:{port}/mcp"
    finally:
        server.should_exit = True
        thread.join()


def listed_tools(session, format="anthropic"):
    reply = session.client.get(f"{session.path}/tools", params={"format": format})
    return {each["name"]: each for each in reply.raise_for_status().json()["items"]}
