"""Rules about a tool as a whole: `Tool`, `mcp__server__*` and `Tool(param:value)`.

They are tried on a call's names: `Tool`, and `Tool(param:value)` for each scalar of its input.
"""

import difflib
import re

from gateway.core.tools import OUTSIDE_PREFIX
from gateway.permissions.rules.index import GAP, Pattern, wildcard_pattern
from gateway.tools.inputs import OWN_TOOLS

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
_OTHER_NAMES = {"shell": "Bash", "sh": "Bash", "fetch": "WebFetch", "network": "WebFetch"}


def is_known_tool(name: str) -> bool:
    return (
        name in OWN_TOOLS
        or name in _FOREIGN_TOOLS
        or name.startswith(OUTSIDE_PREFIX)
        or "*" in name
    )


def check_tool_name(name: str, *, restricts: bool) -> None:
    """Raises ValueError for a name that looks mistyped, since its rule would never apply."""
    if "*" in name and not restricts and not re.match(r"mcp__[^*]+__", name):
        raise ValueError("an allow rule may use * in a tool's name only after mcp__<server>__")
    if is_known_tool(name):
        return
    if re.match(r"(?i)mcp[_.-]", name):
        raise ValueError("an MCP tool is named mcp__<server>__<tool>")
    spellings = {tool.lower(): tool for tool in (*_FOREIGN_TOOLS, *OWN_TOOLS)} | _OTHER_NAMES
    if close := difflib.get_close_matches(name.lower(), spellings, n=1, cutoff=0.75):
        raise ValueError(f"there is no tool {name}; did you mean {spellings[close[0]]}?")
    if not name[0].isupper():
        raise ValueError(f"there is no tool {name}; write Bash({name}:*) or Read({name})")


def name_pattern(tool: str, specifier: str | None = None) -> Pattern:
    name = wildcard_pattern(tool, "[^(]*")
    whole_server = tool.startswith(OUTSIDE_PREFIX) and tool.count("__") == 1
    regex = f"{name.regex}(?:__[^(]*)?" if whole_server else name.regex
    if specifier is None:
        return Pattern(f"^{regex}$", name.outline)
    # As for commands, a trailing `:*` or ` *` also matches the text alone.
    stem = re.sub(r"[: ]\*$", "", specifier)
    inside = wildcard_pattern(stem, ".*")
    tail = "" if stem == specifier else "(?:[: ].*)?"
    outline = f"{name.outline}{GAP if whole_server else ''}({inside.outline}"
    return Pattern(rf"(?s)^{regex}\({inside.regex}{tail}\)$", outline)


def literal_name(name: str) -> Pattern:
    return Pattern(f"^{re.escape(name)}$", name)
