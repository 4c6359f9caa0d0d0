"""All upstream MCP servers: which ones a session may use, and validating and sending its calls."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress

from gateway.core.errors import InvalidInput, Unavailable
from gateway.core.health import Finding
from gateway.core.near_misses import closest
from gateway.core.sandbox import KEY_VARIABLE, Attempt
from gateway.core.sessions import Session
from gateway.core.text import shorten
from gateway.core.tools.call import ToolCall, ToolResult
from gateway.tools.upstream.config import ServerConfig
from gateway.tools.upstream.server import UpstreamServer
from gateway.tools.upstream.tools import UpstreamTool, server_of
from gateway.tools.upstream.transports import Transports

# Before a call is sent, the server's tool list is refreshed if it is older than this.
_FRESH_S = 2


class UpstreamServers:
    """Implements `gateway.core.tools.call.DefinitionSource`."""

    def __init__(
        self,
        servers: Mapping[str, ServerConfig],
        registry: Mapping[str, ServerConfig],
        transports: Transports,
    ) -> None:
        self._all = {
            name: UpstreamServer(name, config, transports)
            for name, config in {**servers, **registry}.items()
        }
        self._on_request = set(registry)

    @property
    def secrets(self) -> list[str]:
        return [secret for server in self._all.values() for secret in server.secrets.values]

    def start(self) -> None:
        """Starts the servers in the background. Those in `[mcp_registry]` start only on request."""
        for name in self._all.keys() - self._on_request:
            self._all[name].start()

    async def aclose(self) -> None:
        await asyncio.gather(*(server.aclose() for server in self._all.values()))

    def findings(self) -> list[Finding]:
        return [
            Finding(part=f"mcp:{name}", level="warning", message=server.problem)
            if server.problem
            else Finding(part=f"mcp:{name}", level="ok", message=f"{len(server.tools)} tools.")
            for name, server in self._all.items()
            if server.problem or name not in self._on_request
        ]

    def offered_to(self, session: Session) -> dict[str, UpstreamServer]:
        return {
            name: server
            for name, server in self._all.items()
            if session.tenant in server.config.tenants
        }

    def is_connected(self, session: Session, name: str) -> bool:
        return name not in self._on_request or name in session.connected_servers

    async def validate(self, session: Session, call: ToolCall) -> None:
        """Accepts a call to a server that is down, so that a retry can get its stored result."""
        server = self._server(session, call.tool)
        if not server.tools:
            return
        try:
            _tool(server, call.tool).check(call.input)
        except InvalidInput:
            # The server may have changed since it was last listed.
            with suppress(Unavailable):
                await self.current_digest(session, call)

    async def current_digest(self, session: Session, call: ToolCall) -> str:
        server = self._server(session, call.tool)
        await server.refresh()
        tool = _tool(server, call.tool)
        tool.check(call.input)
        return tool.digest

    async def run(self, session: Session, attempt: Attempt) -> ToolResult:
        server = self._server(session, attempt.call.tool)
        if time.monotonic() - server.listed_at > _FRESH_S:
            await server.refresh()
        tool = server.tools.get(attempt.call.tool)
        if tool is None or tool.digest != attempt.definition:
            raise Unavailable(server.problem or "The tool changed after the call was judged.")
        # With no idempotency key, the call's id lets the server recognise a retry after review.
        key = attempt.env.get(KEY_VARIABLE) or attempt.call_id
        return await server.call(tool, attempt.call.input, key, session.tenant)

    def _server(self, session: Session, tool: str) -> UpstreamServer:
        name = server_of(tool)
        server = self.offered_to(session).get(name)
        if server is None or len(tool) > 64 or not (tool.isascii() and tool.isprintable()):
            raise InvalidInput("tool", f"there is no tool {shorten(tool, 80)!r}")
        if not self.is_connected(session, name):
            raise InvalidInput("tool", f"{name} is not connected; ask for it with ConnectServer")
        return server


def _tool(server: UpstreamServer, name: str) -> UpstreamTool:
    if tool := server.tools.get(name):
        return tool
    close = closest(name, server.tools, 0.85)
    advice = f"did you mean {close}?" if close else "look for it with ToolSearch"
    raise InvalidInput("tool", f"there is no tool {name!r}; {advice}")
