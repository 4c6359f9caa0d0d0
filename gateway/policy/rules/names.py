"""Rules about a tool as a whole: `Tool`, `mcp__server__*` and `Tool(param:value)`.

They are matched against a call's names: `Tool`, and `Tool(param:value)` for each scalar in its
input.
"""

import re

from gateway.core.near_misses import letters, near_miss
from gateway.core.tools.builtin import TOOLS
from gateway.core.tools.call import UPSTREAM_PREFIX
from gateway.policy.pattern_index import GAP, Pattern, wildcard_pattern

# The longest tool name that model providers accept. An upstream tool's name that is longer, or that
# would clash with another, is cut and given `_` and a hash.
MAX_UPSTREAM_NAME = 64
KEPT_BEFORE_HASH = 55

# Claude Code's tools that appear in people's settings. A rule that names one is not a typo.
_FOREIGN_TOOLS = frozenset(
    re.findall(
        r"\w+",
        """Agent AskUserQuestion CronCreate CronDelete CronList EnterPlanMode EnterWorktree
        ExitWorktree KillBash LS LSP ListMcpResourcesTool Monitor MultiEdit NotebookEdit
        NotebookRead PowerShell ReadMcpResourceTool SendMessage Skill SlashCommand Task TaskCreate
        TaskGet TaskList TaskOutput TaskStop TaskUpdate TodoRead TodoWrite ToolSearch WebSearch""",
    )
)
_MISTYPED_MCP_PREFIX = re.compile(r"(?i)mcp[_.-]")
_OTHER_NAMES = {name: tool for tool, spec in TOOLS.items() for name in spec.other_names.split()}


def is_own_tool(name: str) -> bool:
    return name in TOOLS or name.startswith(UPSTREAM_PREFIX) or "*" in name


def is_foreign_tool(name: str) -> bool:
    """Whether it names a tool that Callgate lacks, and is not a typo for one that it has."""
    if is_own_tool(name) or _MISTYPED_MCP_PREFIX.match(name):
        return False
    if letters(name) in map(letters, _FOREIGN_TOOLS.difference(TOOLS)):
        return True
    return name[0].isupper() and _meant(name) is None


def check_tool_name(name: str, *, restricts: bool) -> None:
    """Raises ValueError for a name that looks mistyped, since its rule would never apply."""
    if "*" in name and not restricts and not re.match(r"mcp__[^*]+__", name):
        raise ValueError("an allow rule may use * in a tool's name only after mcp__<server>__")
    if is_own_tool(name) or is_foreign_tool(name):
        return
    if _MISTYPED_MCP_PREFIX.match(name):
        raise ValueError("an MCP tool is named mcp__<server>__<tool>")
    if meant := _meant(name):
        raise ValueError(f"there is no tool {name}; did you mean {meant}?")
    raise ValueError(f"there is no tool {name}; write Bash({name}:*) or Read({name})")


def tool_meant_by(name: str) -> str | None:
    return None if is_own_tool(name) or is_foreign_tool(name) else _meant(name)


def _meant(name: str) -> str | None:
    """The built-in tool for which the name is an alias or a likely typo."""
    plain = letters(name)
    # Long names resemble each other by chance more often, so they need a closer match.
    cutoff = 0.75 if len(plain) < 7 else 0.85
    return _OTHER_NAMES.get(plain) or near_miss(name, TOOLS, cutoff)


def name_pattern(tool: str, specifier: str | None = None, *, restricts: bool) -> Pattern:
    renamed = restricts and tool.startswith(UPSTREAM_PREFIX)
    name = _as_listed(tool) if renamed else wildcard_pattern(tool, "[^(]*")
    whole_server = tool.startswith(UPSTREAM_PREFIX) and tool.count("__") == 1
    regex = f"{name.regex}(?:__[^(]*)?" if whole_server else name.regex
    if specifier is None:
        return Pattern(f"^{regex}$", name.template)
    # As for commands, a trailing `:*` or ` *` also matches the text alone.
    stem = re.sub(r"[: ]\*$", "", specifier)
    inside = wildcard_pattern(stem, ".*")
    tail = "" if stem == specifier else "(?:[: ].*)?"
    if re.fullmatch(r"[\w-]+:-?\d+", specifier):
        # To a server, 7.0 is 7.
        tail = r"(?:\.0)?"
    template = f"{name.template}{GAP if whole_server else ''}({inside.template}"
    return Pattern(rf"(?s)^{regex}\({inside.regex}{tail}\)$", template)


def _as_listed(tool: str) -> Pattern:
    """Matches an upstream tool that the gateway renamed, given its original name."""
    plain = tool.replace(".", "_")
    name = wildcard_pattern(plain, "[^(]*")
    if "*" in tool or (plain == tool and len(tool) <= MAX_UPSTREAM_NAME):
        return name
    kept = plain[:KEPT_BEFORE_HASH]
    return Pattern(f"(?:{name.regex}|{re.escape(kept)}_{'[0-9a-f]' * 8})", kept + GAP)


def literal_name(name: str) -> Pattern:
    return Pattern(f"^{re.escape(name)}$", name)
