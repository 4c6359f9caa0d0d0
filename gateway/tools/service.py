"""A session's tools, and the three that load more: ToolSearch, ConnectServer and Skill."""

import asyncio
import json
from dataclasses import dataclass, replace

from gateway.core.authorizer import SessionPolicy
from gateway.core.errors import InvalidInput, Unavailable
from gateway.core.health import Finding
from gateway.core.sandbox import Attempt
from gateway.core.sessions import Session
from gateway.core.text import shorten
from gateway.core.tools.call import UPSTREAM_PREFIX, ToolCall, ToolDefinition, ToolResult
from gateway.core.tools.definitions import in_format
from gateway.core.tools.inputs import OWN_TOOLS
from gateway.core.tools.validation import validate_call
from gateway.core.values import JsonObject
from gateway.sessions.registry import SessionRegistry
from gateway.tools.catalog import Catalog, ServerEntry
from gateway.tools.search import best_matches
from gateway.tools.skills.service import Skills
from gateway.tools.upstream.service import UpstreamServers
from gateway.tools.upstream.tools import prefix_of

_MATCHES = 5
# Some providers take at most 128 tools.
MAX_LOADED = 64


@dataclass(frozen=True, slots=True)
class SessionTools:
    policy: SessionPolicy
    sessions: SessionRegistry
    upstream: UpstreamServers
    skills: Skills

    async def validate(self, session: Session, tool: str, raw_input: JsonObject) -> ToolCall:
        """Raises InvalidInput, naming the field."""
        if tool.startswith(UPSTREAM_PREFIX):
            call = ToolCall(tool=tool, input=raw_input)
            await self.upstream.validate(session, call)
            return call
        call = validate_call(tool, raw_input)
        if call.tool == "ConnectServer":
            await self._require_server(session, call.input["name"])
        return call

    async def catalog(self, session: Session) -> Catalog:
        servers = await self._permitted_servers(session)
        offered = self.upstream.offered_to(session)
        connected = [offered[name] for name in servers if self.upstream.is_connected(session, name)]
        await asyncio.gather(*(server.first_listed() for server in connected))
        names = [*OWN_TOOLS, *(name for server in connected for name in server.tools)]
        permitted = set(await self.policy.offered_tools(session, names))
        return Catalog(
            own=[name for name in OWN_TOOLS if name in permitted],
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

    async def tool_search(self, session: Session, attempt: Attempt) -> ToolResult:
        catalog, given = await self.catalog(session), attempt.call.input
        query, limit = given["query"], given.get("max_results", _MATCHES)
        registry = [ToolDefinition(name, text, {}) for name, text in catalog.registry.items()]
        matches = await asyncio.to_thread(best_matches, query, catalog.upstream_tools, limit)
        paragraphs = []
        if found := matches[:MAX_LOADED]:
            await self._load(session, [tool.name for tool in found])
            lines = [json.dumps(in_format(tool, "anthropic"), ensure_ascii=False) for tool in found]
            paragraphs.append("\n".join(("You can now call these tools:", *lines)))
        if servers := best_matches(query, registry, limit):
            lines = [f"- {server.name}: {server.description}" for server in servers]
            paragraphs.append("\n".join(("ConnectServer asks a person to connect one of:", *lines)))
        nothing = f"Nothing matches. Try other words, or a name.\n{catalog.about_tools()}"
        return ToolResult(content="\n\n".join(paragraphs) or nothing.strip())

    async def connect_server(self, session: Session, attempt: Attempt) -> ToolResult:
        name = attempt.call.input["name"]
        try:
            await self._require_server(session, name)
        except InvalidInput as error:
            raise Unavailable(error.detail) from None

        def connect(before: Session) -> Session:
            names = tuple(dict.fromkeys((*before.connected_servers, name)))
            return replace(before, connected_servers=names)

        session = await self.sessions.change(session.id, session.principal, connect)
        try:
            await self.upstream.offered_to(session)[name].refresh()
        except Unavailable as error:
            text = f"{error.detail} Its tools will appear once it answers; do not ask again."
            return ToolResult(content=text, is_error=True)
        catalog = await self.catalog(session)
        own = replace(catalog, servers=[s for s in catalog.servers if s.name == name], registry={})
        names = own.about_tools()
        where = f"Load its tools with ToolSearch:\n{names}" if names else "Its tools are listed."
        return ToolResult(content=f"{name} is connected for this session. {where}")

    async def skill(self, session: Session, attempt: Attempt) -> ToolResult:
        skills, name = await self.skills.of(session), attempt.call.input["name"]
        if skill := skills.get(name):
            return ToolResult(content=f"This skill's files are in {skill.folder}.\n\n{skill.body}")
        names = ", ".join(each.name for each in await self.skills.listed(session))
        text = f"There is no skill {shorten(name, 80)!r}. Skills: {names or 'none'}."
        return ToolResult(content=text, is_error=True)

    async def _permitted_servers(self, session: Session) -> list[str]:
        by_prefix = {prefix_of(name): name for name in self.upstream.offered_to(session)}
        permitted = await self.policy.offered_tools(session, by_prefix) if by_prefix else []
        return [by_prefix[prefix] for prefix in permitted]

    async def _require_server(self, session: Session, name: str) -> None:
        """Nobody should be asked about a server that is unknown, or whose every tool is denied."""
        if name not in await self._permitted_servers(session):
            problem = f"there is no server {shorten(name, 80)!r} to connect; look with ToolSearch"
            raise InvalidInput("input.name", problem)

    async def _load(self, session: Session, names: list[str]) -> None:
        def load(before: Session) -> Session:
            loaded = list(dict.fromkeys((*before.loaded_tools, *names)))
            dropped = [name for name in loaded if name not in names][
                : max(0, len(loaded) - MAX_LOADED)
            ]
            return replace(before, loaded_tools=tuple(n for n in loaded if n not in dropped))

        await self.sessions.change(session.id, session.principal, load)
