"""Keeps a framework's list of tools in step with a session's, which can change as it runs."""

from collections.abc import Sequence
from typing import Any

from gateway.core.tools.builtin import TOOLS


def may_change_tools(tool: str) -> bool:
    return tool not in TOOLS or TOOLS[tool].runs_in != "sandbox"


def update_tools(tools: list[Any], current: Sequence[Any], offered: set[str]) -> None:
    """Updates `tools` in place to match `current`, keeping the user's additions and removals.

    `offered` holds the names that the session listed last time, and is updated too.
    """
    fresh = {tool.name: tool for tool in current}
    kept = [
        fresh[name] if name in offered else tool
        for tool in tools
        if (name := getattr(tool, "name", "")) in fresh or name not in offered
    ]
    taken = offered | {getattr(tool, "name", "") for tool in kept}
    tools[:] = [*kept, *(tool for tool in current if tool.name not in taken)]
    offered.clear()
    offered.update(fresh)
