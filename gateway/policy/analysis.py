"""What a call would do, part by part, as far as its input tells. No I/O.

To teach the permission check a new tool, add a line to `_TOOLS`. A tool with none has one part,
which only a rule about the whole tool, Rego or `bypassPermissions` covers.
"""

import asyncio
import json
import posixpath
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Literal

from gateway.core.hosts import join_host_port, split_host_port, url_host_port
from gateway.core.sessions import SANDBOX_HOME, ShellState
from gateway.core.tools.call import ToolCall
from gateway.policy.shell import Command, Target, read_script

NETWORK = "Network"
_INLINE_CHARACTERS = 4000

Kind = Literal[
    "command",
    "inner",  # A command that covering another one settles, such as `make` in `sudo make`.
    "redirect",
    "opaque",
    "read",
    "edit",
    "fetch",
    "connect",
    "network_request",
    "plan_exit",
    "harmless",
    "other",
]
Access = Literal["read", "write", "remove"]


@dataclass(frozen=True, slots=True)
class Effect:
    kind: Kind
    text: str
    paths: tuple[tuple[Access, Target], ...] = ()
    # It also writes somewhere that is known only at run time.
    writes_unknown: bool = False
    command: Command | None = None
    host: tuple[str, int | None] | None = None


@dataclass(frozen=True, slots=True)
class CallAnalysis:
    call: ToolCall
    parts: tuple[Effect, ...]
    # The path that a file tool acts on.
    target: str | None = None

    @property
    def opaque(self) -> bool:
        return self.parts[-1].kind == "opaque"


Analyser = Callable[[ToolCall, ShellState], CallAnalysis]


@dataclass(frozen=True, slots=True)
class _Tool:
    analysis: Analyser
    # A rule about the whole of this other tool governs this one too.
    governed_by: str | None = None
    # This tool is useless, and so denied, once the other is wholly denied.
    denied_with: str | None = None
    # The input field that `Tool(text)` rules match.
    named_by: str | None = None


def analyse_call(call: ToolCall, shell: ShellState) -> CallAnalysis:
    """Raises InvalidInput for shell text past a limit."""
    return _tool(call.tool).analysis(call, shell)


async def analyse_off_loop(call: ToolCall, shell: ShellState) -> CallAnalysis:
    """Long shell text is read in a thread, so that other sessions' calls do not wait for it."""
    if call.tool == "Bash" and len(call.input["command"]) > _INLINE_CHARACTERS:
        return await asyncio.to_thread(analyse_call, call, shell)
    return analyse_call(call, shell)


def tool_names(tool: str) -> dict[str, list[str]]:
    """The names that each list of rules is asked about."""
    entry = _tool(tool)
    names = [] if tool == NETWORK else [tool, *filter(None, [entry.governed_by])]
    return {"allow": names, "ask": names, "deny": [*names, *filter(None, [entry.denied_with])]}


def subject_name(call: ToolCall) -> str | None:
    """What `Tool(text)` matches: a field if the tool has a natural one, else the whole input."""
    entry = _tool(call.tool)
    if entry.named_by:
        return str(call.input.get(entry.named_by, ""))
    return json.dumps(call.input, sort_keys=True) if call.tool not in _TOOLS else None


def _tool(name: str) -> _Tool:
    return _TOOLS.get(name, _UNKNOWN_TOOL)


def _bash(call: ToolCall, shell: ShellState) -> CallAnalysis:
    text = call.input["command"]
    script = read_script(text, shell)
    parts = [part for command in script.commands for part in _command_parts(command)]
    if script.opaque:
        parts.append(Effect("opaque", "; ".join(dict.fromkeys(script.opaque)), writes_unknown=True))
    if all(part.kind == "inner" for part in parts):
        parts.append(Effect("other" if parts else "harmless", text))
    return CallAnalysis(call, tuple(parts))


def _command_parts(command: Command) -> Iterator[Effect]:
    operands: dict[Access, tuple[Target, ...]] = {
        "read": command.reads,
        "write": command.writes,
        "remove": command.removes,
    }
    yield Effect(
        "command" if command.needs_allow else "inner",
        command.text,
        tuple((access, target) for access, targets in operands.items() for target in targets),
        writes_unknown=command.unknown_write or command.unknown_remove,
        command=command,
    )
    for target in command.redirects:
        yield Effect("redirect", f"> {target.path}", (("write", target),))
    if command.unknown_redirect:
        yield Effect("redirect", f"the output of {command.text}", writes_unknown=True)


def _file(access: Access, call: ToolCall, shell: ShellState) -> CallAnalysis:
    path = _absolute(call.input.get("file_path") or call.input.get("path", "."), shell.cwd)
    paths = [path]
    if call.tool == "Glob":
        paths.append(_absolute(_literal_folder(call.input["pattern"]), path))
    targets = tuple((access, Target(each)) for each in dict.fromkeys(paths))
    part = Effect("read" if access == "read" else "edit", f"{call.tool} {path}", targets)
    return CallAnalysis(call, (part,), path)


def _absolute(path: str, cwd: str) -> str:
    if path == "~" or path.startswith("~/"):
        return SANDBOX_HOME + path[1:]
    return cwd if path in ("", ".") else posixpath.join(cwd, path)


def _literal_folder(pattern: str) -> str:
    return posixpath.dirname(re.split(r"[*?\[{]", pattern, maxsplit=1)[0])


def _web_fetch(call: ToolCall, _: ShellState) -> CallAnalysis:
    return _reaching("fetch", call, url_host_port(call.input["url"]))


def _network_request(call: ToolCall, _: ShellState) -> CallAnalysis:
    return _reaching("network_request", call, split_host_port(call.input["host"]))


def _connection(call: ToolCall, _: ShellState) -> CallAnalysis:
    return _reaching("connect", call, (call.input["host"], call.input["port"]))


def _reaching(kind: Kind, call: ToolCall, host: tuple[str, int | None]) -> CallAnalysis:
    return CallAnalysis(call, (Effect(kind, f"{call.tool} {join_host_port(*host)}", host=host),))


def _server_request(call: ToolCall, _: ShellState) -> CallAnalysis:
    return CallAnalysis(call, (Effect("other", f"{call.tool} {call.input.get('name')}"),))


def _whole(kind: Kind, call: ToolCall, _: ShellState) -> CallAnalysis:
    return CallAnalysis(call, (Effect(kind, call.tool),))


_UNKNOWN_TOOL = _Tool(partial(_whole, "other"))
_TOOLS = {
    "Bash": _Tool(_bash),
    "BashOutput": _Tool(partial(_whole, "harmless"), denied_with="Bash"),
    "KillShell": _Tool(partial(_whole, "harmless"), denied_with="Bash"),
    "Read": _Tool(partial(_file, "read")),
    "Glob": _Tool(partial(_file, "read"), governed_by="Read"),
    "Grep": _Tool(partial(_file, "read"), governed_by="Read"),
    "Edit": _Tool(partial(_file, "write")),
    "Write": _Tool(partial(_file, "write"), governed_by="Edit"),
    "WebFetch": _Tool(_web_fetch),
    "RequestNetwork": _Tool(_network_request),
    "ExitPlanMode": _Tool(partial(_whole, "plan_exit")),
    "ToolSearch": _Tool(partial(_whole, "harmless")),
    "Skill": _Tool(partial(_whole, "harmless"), named_by="name"),
    "ConnectServer": _Tool(_server_request, named_by="name"),
    NETWORK: _Tool(_connection),
}
