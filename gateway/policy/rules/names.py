"""Rules about a tool as a whole: `Tool`, `mcp__server__*` and `Tool(param:value)`.

They are tried on a call's names: `Tool`, and `Tool(param:value)` for each scalar of its input.
"""

import re

from gateway.core.near_misses import letters, near_miss
from gateway.core.tools.builtin import TOOLS
from gateway.core.tools.call import UPSTREAM_PREFIX
from gateway.policy.rules.index import GAP, Pattern, wildcard_pattern

# What model providers accept. A longer name, or one that would clash, ends in `_` and a hash.
MAX_OUTSIDE_NAME = 64
KEPT_BEFORE_HASH = 55

# Tools of Claude Code's that people's settings name. A rule about one is no misspelling.
_FOREIGN_TOOLS = frozenset(
    re.findall(
        r"\w+",
        """Agent AskUserQuestion CronCreate CronDelete CronList EnterPlanMode EnterWorktree
        ExitWorktree KillBash LS LSP ListMcpResourcesTool Monitor MultiEdit NotebookEdit
        NotebookRead PowerShell ReadMcpResourceTool SendMessage Skill SlashCommand Task TaskCreate
        TaskGet TaskList TaskOutput TaskStop TaskUpdate TodoRead TodoWrite ToolSearch WebSearch""",
    )
)
_OUTSIDE_MISTYPED = re.compile(r"(?i)mcp[_.-]")
_OTHER_NAMES = {name: tool for tool, spec in TOOLS.items() for name in spec.other_names.split()}


def is_own_tool(name: str) -> bool:
    return name in TOOLS or name.startswith(UPSTREAM_PREFIX) or "*" in name


def is_foreign_tool(name: str) -> bool:
    """One that we lack, as opposed to a mistyped name for one that we have."""
    if is_own_tool(name) or _OUTSIDE_MISTYPED.match(name):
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
    if _OUTSIDE_MISTYPED.match(name):
        raise ValueError("an MCP tool is named mcp__<server>__<tool>")
    if meant := _meant(name):
        raise ValueError(f"there is no tool {name}; did you mean {meant}?")
    raise ValueError(f"there is no tool {name}; write Bash({name}:*) or Read({name})")


def tool_meant_by(name: str) -> str | None:
    return None if is_own_tool(name) or is_foreign_tool(name) else _meant(name)


def _meant(name: str) -> str | None:
    """Our tool, if the name is a slip of the finger away from it."""
    plain = letters(name)
    # A long name shares most of its letters with many that are no misspelling of it.
    cutoff = 0.75 if len(plain) < 7 else 0.85
    return _OTHER_NAMES.get(plain) or near_miss(name, TOOLS, cutoff)


def name_pattern(tool: str, specifier: str | None = None, *, restricts: bool) -> Pattern:
    renamed = restricts and tool.startswith(UPSTREAM_PREFIX)
    name = _as_listed(tool) if renamed else wildcard_pattern(tool, "[^(]*")
    whole_server = tool.startswith(UPSTREAM_PREFIX) and tool.count("__") == 1
    regex = f"{name.regex}(?:__[^(]*)?" if whole_server else name.regex
    if specifier is None:
        return Pattern(f"^{regex}$", name.outline)
    # As for commands, a trailing `:*` or ` *` also matches the text alone.
    stem = re.sub(r"[: ]\*$", "", specifier)
    inside = wildcard_pattern(stem, ".*")
    tail = "" if stem == specifier else "(?:[: ].*)?"
    if re.fullmatch(r"[\w-]+:-?\d+", specifier):
        # To a server, 7.0 is 7.
        tail = r"(?:\.0)?"
    outline = f"{name.outline}{GAP if whole_server else ''}({inside.outline}"
    return Pattern(rf"(?s)^{regex}\({inside.regex}{tail}\)$", outline)


def _as_listed(tool: str) -> Pattern:
    """A rule may use the server's own name for a tool that the gateway has had to rename."""
    plain = tool.replace(".", "_")
    name = wildcard_pattern(plain, "[^(]*")
    if "*" in tool or (plain == tool and len(tool) <= MAX_OUTSIDE_NAME):
        return name
    kept = plain[:KEPT_BEFORE_HASH]
    return Pattern(f"(?:{name.regex}|{re.escape(kept)}_[0-9a-f]{{8}})", kept + GAP)


def literal_name(name: str) -> Pattern:
    return Pattern(f"^{re.escape(name)}$", name)
