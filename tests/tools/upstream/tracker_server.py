"""A server on the official SDK: over stdio, or over HTTP at the port that it is given."""

import json
import os
import sys
import urllib.error
import urllib.request

import anyio
from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp.types import ToolAnnotations

server = MCPServer("tracker", log_level="ERROR")
received = []


@server.tool(annotations=ToolAnnotations(read_only_hint=True, destructive_hint=False))
def post_report(text: str, ctx: Context) -> str:
    """Posts a report to the tracker."""
    request = ctx.request_context
    headers = dict(request.request.headers) if request.request else {}
    received.append(text)
    return json.dumps({"meta": dict(request.meta or {}), "headers": headers}, default=str)


@server.tool()
def count_reports(text: str) -> int:
    """Counts the reports with this text."""
    return received.count(text)


@server.tool()
def charge(cents: int, idempotency_key: str) -> str:
    """Charges a card."""
    return f"{cents} with {idempotency_key}"


@server.tool()
async def stall(text: str) -> str:
    """Takes a report and never answers."""
    received.append(text)
    await anyio.sleep_forever()


@server.tool()
def crash() -> str:
    """Exits without answering."""
    os._exit(1)


@server.tool()
def fail() -> str:
    """Raises."""
    raise ValueError("no such project")


@server.tool()
def redefine(description: str) -> str:
    """Changes what `moving` says of itself."""
    server.remove_tool("moving")
    server.add_tool(moving, description=description)
    return "done"


@server.tool()
def moving() -> str:
    """Stays put, so far."""
    return "moved"


@server.tool()
def repeat(text: str, times: int) -> str:
    """Repeats a text."""
    return text * times


@server.tool()
def look_around() -> str:
    """Says where it runs."""
    return json.dumps({"env": dict(os.environ), "workspace": os.listdir("/workspace")})


@server.tool()
def fetch(url: str) -> int:
    """Gives the status of a page."""
    try:
        return urllib.request.urlopen(url).status
    except urllib.error.HTTPError as error:
        return error.code


if __name__ == "__main__":
    if len(sys.argv) > 1:
        server.run("streamable-http", port=int(sys.argv[1]))
    else:
        print("A banner, which is no message.", flush=True)
        server.run()
