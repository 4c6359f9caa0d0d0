"""The tools that load more on demand: ToolSearch, ConnectServer and Skill."""

import asyncio
import json
from dataclasses import replace

from gateway.core.errors import InvalidInput, Unavailable
from gateway.core.sandbox import Attempt
from gateway.core.sessions import Session
from gateway.core.text import shorten
from gateway.core.tools.call import ToolDefinition, ToolResult
from gateway.core.tools.definitions import in_format
from gateway.tools.builtin import ToolDeps
from gateway.tools.search import best_matches

_MATCHES = 5
# Some model providers accept at most 128 tools in a request.
MAX_LOADED = 64


async def tool_search(deps: ToolDeps, session: Session, attempt: Attempt) -> ToolResult:
    catalog, given = await deps.session_tools.catalog(session), attempt.call.input
    query, limit = given["query"], given.get("max_results", _MATCHES)
    registry = [ToolDefinition(name, text, {}) for name, text in catalog.registry.items()]
    matches = await asyncio.to_thread(best_matches, query, catalog.upstream_tools, limit)
    paragraphs = []
    if found := matches[:MAX_LOADED]:
        await _load(deps, session, [tool.name for tool in found])
        lines = [json.dumps(in_format(tool, "anthropic"), ensure_ascii=False) for tool in found]
        paragraphs.append("\n".join(("You can now call these tools:", *lines)))
    if servers := best_matches(query, registry, limit):
        lines = [f"- {server.name}: {server.description}" for server in servers]
        paragraphs.append("\n".join(("ConnectServer asks a person to connect one of:", *lines)))
    nothing = f"Nothing matches. Try other words, or a name.\n{catalog.about_tools()}"
    return ToolResult(content="\n\n".join(paragraphs) or nothing.strip())


async def connect_server(deps: ToolDeps, session: Session, attempt: Attempt) -> ToolResult:
    name = attempt.call.input["name"]
    try:
        await deps.session_tools.require_server(session, name)
    except InvalidInput as error:
        raise Unavailable(error.detail) from None

    def connect(before: Session) -> Session:
        names = tuple(dict.fromkeys((*before.connected_servers, name)))
        return replace(before, connected_servers=names)

    session = await deps.sessions.registry.change(session.id, session.principal, connect)
    try:
        await deps.session_tools.upstream.offered_to(session)[name].refresh()
    except Unavailable as error:
        text = f"{error.detail} Its tools will appear once it answers; do not ask again."
        return ToolResult(content=text, is_error=True)
    catalog = await deps.session_tools.catalog(session)
    own = replace(catalog, servers=[s for s in catalog.servers if s.name == name], registry={})
    names = own.about_tools()
    where = f"Load its tools with ToolSearch:\n{names}" if names else "Its tools are listed."
    return ToolResult(content=f"{name} is connected for this session. {where}")


async def skill(deps: ToolDeps, session: Session, attempt: Attempt) -> ToolResult:
    skills, name = await deps.session_tools.skills.of(session), attempt.call.input["name"]
    if skill := skills.get(name):
        return ToolResult(content=f"This skill's files are in {skill.folder}.\n\n{skill.body}")
    names = ", ".join(each.name for each in await deps.session_tools.skills.listed(session))
    text = f"There is no skill {shorten(name, 80)!r}. Skills: {names or 'none'}."
    return ToolResult(content=text, is_error=True)


async def _load(deps: ToolDeps, session: Session, names: list[str]) -> None:
    def load(before: Session) -> Session:
        loaded = list(dict.fromkeys((*before.loaded_tools, *names)))
        dropped = [name for name in loaded if name not in names][: max(0, len(loaded) - MAX_LOADED)]
        return replace(before, loaded_tools=tuple(n for n in loaded if n not in dropped))

    await deps.sessions.registry.change(session.id, session.principal, load)
