"""What one session is offered, and the few lines that stand for all that is not loaded. No I/O."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from gateway.core.tools.call import ToolDefinition
from gateway.core.tools.definitions import own_definition
from gateway.tools.skills.folders import Skill
from gateway.tools.upstream.tools import prefix_of

# A server's names may take this share of its definitions' size, or else this many characters.
_NAMES_SHARE = 1 / 12
_NAMES_FLOOR = 500
_REGISTRY_NAMED = 30


@dataclass(frozen=True, slots=True)
class ServerEntry:
    name: str
    description: str
    deferred: bool
    is_down: bool
    tools: Sequence[ToolDefinition]


@dataclass(frozen=True, slots=True)
class Catalog:
    """It holds nothing that a rule denies wholly."""

    own: Sequence[str]
    servers: Sequence[ServerEntry]
    # The description of each server that a person could connect.
    registry: Mapping[str, str]
    skills: Sequence[Skill]

    @property
    def upstream_tools(self) -> list[ToolDefinition]:
        return [tool for server in self.servers for tool in server.tools]

    def definitions(self, loaded: Sequence[str]) -> list[ToolDefinition]:
        """Loading a tool only adds to the end, so that a provider's prompt cache holds."""
        catalogs = {"ToolSearch": self.about_tools(), "Skill": self.about_skills()}
        listed = []
        for tool in map(own_definition, self.own):
            if text := catalogs.get(tool.name):
                listed.append(replace(tool, description=f"{tool.description}\n{text}"))
            elif tool.name not in catalogs and (tool.name != "ConnectServer" or self.registry):
                listed.append(tool)
        deferred: dict[str, ToolDefinition] = {}
        for server in self.servers:
            if self._defers(server):
                deferred |= {tool.name: tool for tool in server.tools}
            else:
                listed += server.tools
        return listed + [deferred[name] for name in loaded if name in deferred]

    def about_tools(self) -> str:
        lines = [
            _server_line(server)
            for server in self.servers
            if self._defers(server) and (server.tools or server.is_down)
        ]
        if self.registry and "ToolSearch" in self.own:
            names = _up_to(list(self.registry), _REGISTRY_NAMED)
            lines.append(f"- Servers that are not connected yet: {names}")
        return "\n".join(lines)

    def about_skills(self) -> str:
        skills = self.skills if "Skill" in self.own else ()
        return "\n".join(f"- {skill.name}: {skill.description}" for skill in skills)

    def _defers(self, server: ServerEntry) -> bool:
        """With ToolSearch denied, nothing could load a tool later."""
        return server.deferred and "ToolSearch" in self.own


def _server_line(server: ServerEntry) -> str:
    title = f"- {server.name}" + (f" ({server.description})" if server.description else "")
    if server.is_down:
        return f"{title} is not answering just now"
    size = sum(len(each.description) + len(json.dumps(each.schema)) for each in server.tools)
    room = max(_NAMES_FLOOR, size * _NAMES_SHARE)
    if len(whole := ", ".join(each.name for each in server.tools)) <= room:
        return f"{title}: {whole}"
    prefix = prefix_of(server.name)
    names = [each.name.removeprefix(prefix) for each in server.tools]
    fitting = ", ".join(names)[: int(room)].count(",") if len(", ".join(names)) > room else None
    return f"{title}, each after {prefix}: {_up_to(names, fitting or len(names))}"


def _up_to(names: Sequence[str], count: int) -> str:
    more = f" and {len(names) - count} more" if len(names) > count else ""
    return ", ".join(names[:count]) + more
