"""Run by the Python that has `mcp` 1.x. Prints one line of JSON for each result."""

import asyncio
import json
import sys
from importlib.metadata import version

import httpx
from mcp import ClientSession, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client


def connect(server):
    if "command" in server:
        return stdio_client(StdioServerParameters(**server))
    http = httpx.AsyncClient(headers=server["headers"], timeout=None, trust_env=False)
    return streamable_http_client(server["url"], http_client=http)


async def main(server, commands):
    async with connect(server) as streams, ClientSession(*streams[:2]) as session:
        await session.initialize()
        tools = [tool.name for tool in (await session.list_tools()).tools]
        print(json.dumps({"version": version("mcp"), "tools": tools}), flush=True)
        for command in commands:
            result = await session.call_tool("Bash", {"command": command})
            print(json.dumps([result.isError, result.content[0].text]), flush=True)


asyncio.run(main(json.loads(sys.argv[1]), sys.argv[2:]))
