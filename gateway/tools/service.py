"""Which tools a session is offered, and whether a call's input is valid for its tool."""

import asyncio
from dataclasses import dataclass

from gateway.core.errors import InvalidInput
from gateway.core.fair_share import compute_if
from gateway.core.health import Finding
from gateway.core.json_limits import SMALL_WEIGHT, weight_of
from gateway.core.sessions import Session, SessionPolicy
from gateway.core.text import shorten
from gateway.core.tools.builtin import TOOLS
from gateway.core.tools.call import UPSTREAM_PREFIX, ToolCall
from gateway.core.tools.shell_patches import as_patch_call
from gateway.core.tools.validation import validate_call
from gateway.core.values import JsonObject
from gateway.tools.catalog import Catalog, ServerEntry
from gateway.tools.skills.service import Skills
from gateway.tools.upstream.service import UpstreamServers
from gateway.tools.upstream.tools import prefix_of


def _own_call(tool: str, raw_input: JsonObject) -> ToolCall:
    return as_patch_call(validate_call(tool, raw_input))


@dataclass(frozen=True, slots=True)
class SessionTools:
    policy: SessionPolicy
    upstream: UpstreamServers
    skills: Skills

    async def validate(self, session: Session, tool: str, raw_input: JsonObject) -> ToolCall:
        """Raises InvalidInput, naming the field."""
        if tool.startswith(UPSTREAM_PREFIX):
            call = ToolCall(tool=tool, input=raw_input)
            await self.upstream.validate(session, call)
            return call
        is_large = weight_of(raw_input) > SMALL_WEIGHT
        call = await compute_if(is_large, session.tenant, _own_call, tool, raw_input)
        if call.tool == "ConnectServer":
            await self.require_server(session, call.input["name"])
        return call

    async def catalog(self, session: Session) -> Catalog:
        servers = await self._permitted_servers(session)
        offered = self.upstream.offered_to(session)
        connected = [offered[name] for name in servers if self.upstream.is_connected(session, name)]
        await asyncio.gather(*(server.wait_for_first_listing() for server in connected))
        names = [*TOOLS, *(name for server in connected for name in server.tools)]
        permitted = set(await self.policy.offered_tools(session, names))
        return Catalog(
            own=[name for name in TOOLS if name in permitted],
            servers=[
                ServerEntry(
                    server.name,
                    server.config.description,
                    server.config.deferred,
                    server.problem is not None,
                    [tool.definition for name, tool in server.tools.items() if name in permitted],
                )
                for server in connected
            ],
            registry={
                name: offered[name].config.description
                for name in servers
                if offered[name] not in connected and "ConnectServer" in permitted
            },
            skills=await self.skills.listed(session),
        )

    async def findings(self) -> list[Finding]:
        return [*self.upstream.findings(), *await self.skills.findings()]

    async def _permitted_servers(self, session: Session) -> list[str]:
        by_prefix = {prefix_of(name): name for name in self.upstream.offered_to(session)}
        permitted = await self.policy.offered_tools(session, by_prefix) if by_prefix else []
        return [by_prefix[prefix] for prefix in permitted]

    async def require_server(self, session: Session, name: str) -> None:
        """Rejects an unknown or wholly denied server, so that no approver is asked about it."""
        if name not in await self._permitted_servers(session):
            problem = f"there is no server {shorten(name, 80)!r} to connect; look with ToolSearch"
            raise InvalidInput("input.name", problem)
