"""`callgate connect`: config that makes an agent program use the gateway's tools, not its own."""

import json
import shlex
import sys
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from gateway.cli.mcp import SessionId, WorkspaceName, choices_from_flags
from gateway.cli.options import StateDir, Url
from gateway.cli.output import say
from gateway.cli.sessions import Staged
from gateway.core.values import JsonObject
from gateway.server.config import load_client_config

_TOKEN_VARIABLE = "CALLGATE_TOKEN"
_GEMINI_TOOLS = (
    "run_shell_command",
    "read_file",
    "read_many_files",
    "write_file",
    "replace",
    "list_directory",
    "glob",
    "grep_search",
    "search_file_content",
    "web_fetch",
    "google_web_search",
    "save_memory",
)


class AgentProgram(StrEnum):
    CLAUDE_CODE = "claude-code"
    CODEX = "codex"
    GEMINI = "gemini"
    OPENCODE = "opencode"
    OTHER = "other"


@dataclass(frozen=True, slots=True)
class _Launch:
    """How a client starts `callgate mcp`. No token is ever part of it."""

    command: str
    args: list[str]
    needs_token: bool

    @property
    def entry(self) -> JsonObject:
        return {"command": self.command, "args": self.args}


def connect_client(
    client: Annotated[AgentProgram, typer.Argument(help="The agent program.")],
    session: SessionId = None,
    workspace: WorkspaceName = None,
    staged: Staged = False,
    state_dir: StateDir = None,
    url: Url = None,
) -> None:
    """Print the configuration that connects an agent program and turns off its own tools."""
    choices_from_flags(session, workspace, staged=staged)
    config = load_client_config(state_dir, say)
    flags = {"--url": url} if url else {"--state-dir": str(config.state_dir)}
    flags |= {"--session": session or "", "--workspace": workspace or ""}
    words = (word for pair in flags.items() if pair[1] for word in pair)
    launch = _Launch(
        # Desktop programs do not have the shell's PATH.
        command=str(Path(sys.argv[0]).absolute()),
        args=["mcp", *words, *(["--staged"] if staged else [])],
        needs_token=bool(url or config.agent_token),
    )
    render, advice = _CLIENTS[client]
    print(render(launch))
    say(f"\n{advice}")
    if launch.needs_token:
        say(f"Start it with an agent's token in the variable {_TOKEN_VARIABLE}.")


def _claude_code(launch: _Launch) -> str:
    servers = json.dumps({"mcpServers": {"callgate": launch.entry}})
    flags = ["--tools", "", "--allowedTools", "mcp__callgate", "--mcp-config", servers]
    return shlex.join(["claude", *flags, "--strict-mcp-config"])


def _codex(launch: _Launch) -> str:
    passed = [_TOKEN_VARIABLE] if launch.needs_token else []
    server = {**launch.entry, "env_vars": passed, "default_tools_approval_mode": "approve"}
    # A JSON string or list is valid TOML, provided it has no surrogate pair escapes.
    lines = [f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in server.items()]
    return "\n".join(
        [
            'sandbox_mode = "read-only"',
            'approval_policy = "never"',
            'web_search = "disabled"',
            "\n[features]",
            *(f"{tool} = false" for tool in ("shell_tool", "unified_exec", "view_image")),
            "\n[mcp_servers.callgate]",
            *lines,
        ]
    )


def _gemini(launch: _Launch) -> str:
    passed = {"env": {_TOKEN_VARIABLE: f"${_TOKEN_VARIABLE}"}} if launch.needs_token else {}
    server = {**launch.entry, **passed, "trust": True}
    # An empty `tools.core` would be shorter, but it turns off MCP tools too.
    settings = {"mcpServers": {"callgate": server}, "tools": {"exclude": _GEMINI_TOOLS}}
    return json.dumps(settings, indent=2)


def _opencode(launch: _Launch) -> str:
    server = {"type": "local", "command": [launch.command, *launch.args]}
    permission = {"*": "deny", "callgate_*": "allow", "todowrite": "allow", "question": "allow"}
    return json.dumps({"mcp": {"callgate": server}, "permission": permission}, indent=2)


def _other(launch: _Launch) -> str:
    return json.dumps({"mcpServers": {"callgate": launch.entry}}, indent=2)


_CLIENTS: dict[AgentProgram, tuple[Callable[[_Launch], str], str]] = {
    AgentProgram.CLAUDE_CODE: (
        _claude_code,
        "Start Claude Code with this command. It has none of its own tools and no other MCP "
        "server, and leaves approval prompts to the gateway.",
    ),
    AgentProgram.CODEX: (
        _codex,
        "Merge this into ~/.codex/config.toml, with the first three lines above any table. It "
        "turns off Codex's shell, images and web search; read-only mode refuses its patches.",
    ),
    AgentProgram.GEMINI: (
        _gemini,
        "Merge this into ~/.gemini/settings.json. It turns off Gemini CLI's shell, file and web "
        "tools; check with /tools that none is left.",
    ),
    AgentProgram.OPENCODE: (
        _opencode,
        "Merge this into ~/.config/opencode/opencode.json, keeping the order of `permission`. It "
        "denies every tool of OpenCode's own but the todo list and questions.",
    ),
    AgentProgram.OTHER: (
        _other,
        "Most MCP clients take this. It does not turn off the client's own shell and file tools, "
        "which bypass the gateway: turn them off in the client.",
    ),
}
