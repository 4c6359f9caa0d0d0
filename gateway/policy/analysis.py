"""What a call would do, effect by effect, as far as its input tells. No I/O."""

import json
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from gateway.core.fair_share import compute_if
from gateway.core.hosts import join_host_port, split_host_port, url_host_port
from gateway.core.network import NETWORK as NETWORK
from gateway.core.sessions import SANDBOX_HOME, ShellState
from gateway.core.tools.builtin import TOOLS, action_of
from gateway.core.tools.call import ToolCall
from gateway.core.tools.patched_files import APPLY_PATCH, PatchedFile, patched_files
from gateway.core.tools.spec import Action, ToolSpec
from gateway.policy.shell import Command, Target, read_script

_INLINE_CHARACTERS = 4000
_INLINE_PATCH_CHARACTERS = 20_000

Kind = Literal[
    "command",
    "inner",  # Allowed whenever the command around it is, such as `make` in `sudo make`.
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
    # For a patch: each path that it names. The first of `parts` are about these, in order.
    patched: tuple[PatchedFile, ...] = ()

    @property
    def opaque(self) -> bool:
        return self.parts[-1].kind == "opaque"


def analyse_call(call: ToolCall, shell: ShellState, host_path: Path | None = None) -> CallAnalysis:
    """`host_path` is a bound workspace's. Raises InvalidInput for shell text past a limit."""
    if call.tool == NETWORK:
        return _reaching("connect", call, (call.input["host"], call.input["port"]))
    if (spec := TOOLS.get(call.tool)) is None:
        return _whole("other", call)
    main: str = call.input.get(spec.main_field or "", "")
    match spec.action:
        case Action.SHELL:
            return _bash(call, main, shell, host_path)
        case Action.EDIT if call.tool == APPLY_PATCH:
            return _patch(call, shell)
        case Action.READ | Action.EDIT:
            return _file(spec, call, _absolute(main, shell.cwd))
        case Action.FETCH:
            return _reaching("fetch", call, url_host_port(main))
        case Action.OPEN_HOST:
            return _reaching("network_request", call, split_host_port(main))
        case Action.EXIT_PLAN:
            return _whole("plan_exit", call)
        case Action.HARMLESS:
            return _whole("harmless", call)
        case Action.OTHER:
            return _whole("other", call, main)


async def analyse_off_loop(
    tenant: str, call: ToolCall, shell: ShellState, host_path: Path | None = None
) -> CallAnalysis:
    """All but small calls are analysed in a thread, so that other sessions' calls do not wait."""
    if action_of(call.tool) is Action.SHELL:
        is_long = len(call.input["command"]) > _INLINE_CHARACTERS
    else:
        is_long = call.tool == APPLY_PATCH and len(call.input["input"]) > _INLINE_PATCH_CHARACTERS
    return await compute_if(is_long, tenant, analyse_call, call, shell, host_path)


def tool_names(tool: str) -> dict[str, list[str]]:
    """For each of allow, ask and deny: the tool names whose whole-tool rules apply to `tool`."""
    names = [] if tool == NETWORK else [tool]
    denied_with = []
    if spec := TOOLS.get(tool):
        names += filter(None, [spec.governed_by])
        denied_with = [spec.denied_with] if spec.denied_with else []
    return {"allow": names, "ask": names, "deny": [*names, *denied_with]}


def call_names(analysis: CallAnalysis) -> dict[str, list[str]]:
    """As `tool_names`. A patch also answers to the tools in whose place it acts."""
    names = tool_names(analysis.call.tool)
    sent_as = ["Bash"] if analysis.patched and analysis.call.input.get("from_shell") else []
    restricted = sent_as + ["Write"] * any(file.created for file in analysis.patched)
    return {
        effect: known + (sent_as if effect == "allow" else restricted)
        for effect, known in names.items()
    }


def subject_name(call: ToolCall) -> str | None:
    """What `Tool(text)` matches as plain text: a named field, or an upstream tool's whole input."""
    if spec := TOOLS.get(call.tool):
        return str(call.input.get(spec.name_field, "")) if spec.name_field else None
    return None if call.tool == NETWORK else json.dumps(call.input, sort_keys=True)


def _bash(call: ToolCall, text: str, shell: ShellState, host_path: Path | None) -> CallAnalysis:
    script = read_script(text, shell, host_path)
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


def _file(spec: ToolSpec, call: ToolCall, path: str) -> CallAnalysis:
    access: Access = "read" if spec.action is Action.READ else "write"
    paths = [path]
    if spec.glob_field:
        paths.append(_absolute(_literal_folder(call.input[spec.glob_field]), path))
    targets = tuple((access, Target(each)) for each in dict.fromkeys(paths))
    part = Effect("read" if access == "read" else "edit", f"{call.tool} {path}", targets)
    return CallAnalysis(call, (part,), path)


def _patch(call: ToolCall, shell: ShellState) -> CallAnalysis:
    files = tuple(patched_files(call, shell.cwd))
    parts = [_patch_part("edit", "remove" if each.removed else "write", each) for each in files]
    # A move must not take a file out from under a rule about reading it.
    parts += [_patch_part("inner", "read", each) for each in files if each.moved]
    if call.input.get("from_shell"):
        [command] = read_script(APPLY_PATCH, shell).commands
        parts.append(Effect("inner", APPLY_PATCH, command=command))
    return CallAnalysis(call, tuple(parts), patched=files)


def _patch_part(kind: Kind, access: Access, file: PatchedFile) -> Effect:
    target = Target(file.path, unfollowed=0 if access == "read" else file.place.unfollowed)
    return Effect(kind, f"{APPLY_PATCH} {file.path}", ((access, target),))


def _absolute(path: str, cwd: str) -> str:
    if path == "~" or path.startswith("~/"):
        return SANDBOX_HOME + path[1:]
    return cwd if path in ("", ".") else posixpath.join(cwd, path)


def _literal_folder(pattern: str) -> str:
    return posixpath.dirname(re.split(r"[*?\[{]", pattern, maxsplit=1)[0])


def _reaching(kind: Kind, call: ToolCall, host: tuple[str, int | None]) -> CallAnalysis:
    return CallAnalysis(call, (Effect(kind, f"{call.tool} {join_host_port(*host)}", host=host),))


def _whole(kind: Kind, call: ToolCall, subject: str = "") -> CallAnalysis:
    return CallAnalysis(call, (Effect(kind, f"{call.tool} {subject}" if subject else call.tool),))
