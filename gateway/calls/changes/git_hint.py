"""Explains why git finds no repository in a workspace that is one folder of a larger one."""

import asyncio
import os
from pathlib import Path

from gateway.core.sessions import Workspace
from gateway.core.tools.call import ToolResult

_HINT = (
    "This workspace is one folder of a larger git repository, and the rest of it is outside the "
    "sandbox. To use git here, ask the user to serve the repository's root folder as the workspace."
)


def found_no_repository(result: ToolResult) -> bool:
    return "fatal: not a git repository" in result.content


async def hints_for(workspace: Workspace) -> list[str]:
    if (folder := workspace.host_path) is None:
        return []
    return [_HINT] if await asyncio.to_thread(_is_inside_a_repository, folder) else []


def _is_inside_a_repository(folder: Path) -> bool:
    above = folder.resolve().parents
    return not os.path.lexists(folder / ".git") and any(os.path.lexists(e / ".git") for e in above)
