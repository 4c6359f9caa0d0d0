"""Builds the `input` documents that Rego reads. No I/O, and no verdicts."""

import json
from collections.abc import Callable, Collection, Iterable, Iterator

from gateway.core.path_pattern import composed, folded
from gateway.core.ports import LOOPBACK_ADDRESSES, is_loopback
from gateway.core.sessions import Session
from gateway.core.tools.builtin import TOOLS
from gateway.core.tools.call import ToolCall
from gateway.core.values import JsonObject
from gateway.policy.analysis import NETWORK, CallAnalysis, Effect, call_names, subject_name
from gateway.policy.resolved_paths import ResolvedPaths
from gateway.policy.rules.domains import host_subject

# Stands for a path that is known only at run time, in the `writes` that `allow` rules see.
_ANYWHERE = "/"
_HTTPS_PORT = 443

# Gives the other spellings of a path that a policy could tell from it.
Respell = Callable[[str], list[str]]


def call_facts(
    analysis: CallAnalysis, resolved_paths: ResolvedPaths, parameters: Collection[str]
) -> JsonObject:
    """What the built-in policy reads. `parameters` are the input fields that rules look at."""
    call = analysis.call
    names = call_names(analysis)
    if (subject := subject_name(call)) is not None:
        names = {effect: [*known, f"{call.tool}({subject})"] for effect, known in names.items()}
    if tested := list(_parameter_names(call, parameters)):
        names |= {effect: names[effect] + tested for effect in ("deny", "ask")}
    parts = [_part_facts(part, call.tool, resolved_paths) for part in analysis.parts]
    facts = {"tool": call.tool, "names": names, "parts": parts, "opaque": analysis.opaque}
    if call.tool in TOOLS and (reason := TOOLS[call.tool].needs_person):
        facts["needs_person"] = reason
    if call.input.get("trial") is False or call.input.get("run_in_background"):
        facts["needs_full_run"] = True
    return (
        facts | {"fixtures": dict.fromkeys(resolved_paths.fixtures, True)}
        if resolved_paths.fixtures
        else facts
    )


def pathless_input(tool: str, session: Session, history: JsonObject | None = None) -> JsonObject:
    """The operator's `input` for a call of `tool` that has no arguments.

    `history` comes from `History.as_input`.
    """
    return {
        "tool": tool,
        "args": {},
        "commands": [],
        "opaque": False,
        "reads": [],
        "writes": [],
        "principal": session.principal,
        "session": {
            "id": session.id,
            "tenant": session.tenant,
            "workspace": session.workspace.name,
            "mode": session.mode.value,
            "acts_for": list(session.acts_for),
            **({"acts_for_incomplete": True} if session.acts_for_incomplete else {}),
            **(history or {}),
        },
    }


def operator_input(
    analysis: CallAnalysis,
    resolved_paths: ResolvedPaths,
    session: Session,
    history: JsonObject | None = None,
) -> JsonObject:
    """The `input` of the operator's Rego, as `policies/schemas/input.json` publishes it."""
    call, parts = analysis.call, analysis.parts
    document = pathless_input(call.tool, session, history) | {
        "args": call.input,
        "commands": _commands(parts),
        "opaque": analysis.opaque,
        "reads": _distinct(
            name for names in _paths(parts, resolved_paths, {"read"}) for name in names
        ),
        "writes": _distinct(name for names in _written(parts, resolved_paths) for name in names),
    }
    if destination := parts[0].host:
        document |= {"host": destination[0], "port": destination[1] or _HTTPS_PORT}
    if call.tool == NETWORK:
        seen = ("method", "path", "query", "call_id")
        document |= {key: call.input[key] for key in seen if key in call.input}
        if push := call.input.get("push"):
            document["push"] = {key: push[key] for key in ("remote", "refs", "options")}
    return document


def operator_facts(
    analysis: CallAnalysis,
    resolved_paths: ResolvedPaths,
    session: Session,
    history_reasons: str | None,
    respell: Respell | None = None,
) -> JsonObject:
    """`deny` and `ask` rules see `whole`. `allow` rules see it once per part, with `narrowed`.

    `labels`, and the rules whose reasons match `history_reasons`, also see a fetch's `connection`.
    The history is left out: it is sent once with each query, however many views that has.
    """
    whole = operator_input(analysis, resolved_paths, session)
    views = [whole]
    if analysis.parts[0].kind == "network_request":
        # Nobody should be asked to open a host to which every connection would be denied.
        views.append(_as_connection(whole))
    views += [whole | fields for fields in _as_file_tools(analysis, resolved_paths)]
    views += [other for view in views if (other := _with_composed_paths(view))]
    views += [other for view in views for other in respelt_views(view, respell)]
    facts: JsonObject = {
        "whole": views,
        "narrowed": [_narrowed(part, resolved_paths) for part in analysis.parts],
    }
    # A URL can carry data out. A loopback host is the sandbox itself, which nothing leaves.
    if analysis.parts[0].kind == "fetch" and "host" in whole and not is_loopback(whole["host"]):
        view = _as_connection(whole) | {"via": whole["tool"]}
        facts["connection"] = {"view": view, "reasons": history_reasons}
    return facts


def _as_connection(whole: JsonObject) -> JsonObject:
    return whole | {"tool": NETWORK, "args": {"host": whole["host"], "port": whole["port"]}}


def other_forms(names: Iterable[str]) -> JsonObject:
    """What `rules.forms` reads of a path. Rego can only put a name in lower case."""
    forms: JsonObject = {}
    for name in names:
        for kind, form in (("composed", composed), ("folded", folded)):
            if not name.isascii() and (other := form(name)) != name:
                forms.setdefault(kind, {})[name] = other
    return forms


def _with_composed_paths(view: JsonObject) -> JsonObject | None:
    """The call with its paths as a policy's author would type them, if that differs."""
    typed = {field: list(map(composed, view[field])) for field in ("reads", "writes")}
    return view | typed if any(typed[field] != view[field] for field in typed) else None


def respelt_views(view: JsonObject, respell: Respell | None) -> list[JsonObject]:
    """The view once for each further spelling of its paths and refs. Most have none."""
    if respell is None:
        return []
    others: dict[str, list[str]] = {}

    def note(name: str) -> str:
        if name not in others:
            others[name] = respell(name)
        return name

    def nth(number: int) -> JsonObject:
        return _with_names(view, lambda name: (others[name][: number + 1] or [name])[-1])

    _with_names(view, note)
    return list(map(nth, range(max(map(len, others.values()), default=0))))


def _with_names(view: JsonObject, spelt: Callable[[str], str]) -> JsonObject:
    new: JsonObject = {
        key: list(map(spelt, view[key])) for key in ("reads", "writes") if key in view
    }
    spec = TOOLS.get(view.get("tool", ""))
    if spec and spec.path_field and isinstance(path := view["args"].get(spec.path_field), str):
        new["args"] = view["args"] | {spec.path_field: spelt(path)}
    if effects := view.get("effects"):
        new["effects"] = {
            "changes": [each | {"path": spelt(each["path"])} for each in effects["changes"]],
            "refs": [each | {"name": spelt(each["name"])} for each in effects["refs"]],
        }
    return view | new


def _as_file_tools(analysis: CallAnalysis, resolved_paths: ResolvedPaths) -> Iterator[JsonObject]:
    """Each file of a patch as a Write or an Edit, so that rules about those tools bind it too."""
    for file, part in zip(analysis.patched, analysis.parts, strict=False):
        [names], call = _written([part], resolved_paths), file.calls[0]
        args = call.input | {"file_path": names[-1]}
        yield {"tool": call.tool, "args": args, "commands": [], "reads": [], "writes": names}


def _part_facts(part: Effect, tool: str, resolved_paths: ResolvedPaths) -> JsonObject:
    readers = ["read", tool] if tool in TOOLS and TOOLS[tool].governed_by else ["read"]
    facts: JsonObject = {
        "kind": part.kind,
        "paths": [
            {
                "access": access,
                "names": names,
                "real": names[-1],
                "indexes": readers if access == "read" else ["edit"],
            }
            | other_forms(names)
            for access, target in part.paths
            for names in resolved_paths.spellings(access, target)
        ],
    }
    if part.writes_unknown:
        facts["writes_unknown"] = True
    if part.command:
        facts["facts"] = part.command.facts
    if part.host:
        facts["host"] = host_subject(*part.host)
        if part.kind == "fetch" and is_loopback(part.host[0]):
            names = ("localhost", *LOOPBACK_ADDRESSES)
            facts["own_sandbox"] = [host_subject(name, part.host[1]) for name in names]
    return facts


def _parameter_names(call: ToolCall, parameters: Collection[str]) -> Iterator[str]:
    for name, value in call.input.items():
        if name in parameters and not isinstance(value, dict | list):
            yield f"{call.tool}({name}:{value if isinstance(value, str) else json.dumps(value)})"


def _narrowed(part: Effect, resolved_paths: ResolvedPaths) -> JsonObject:
    # Only resolved paths, so that a symlink in an allowed folder cannot lead a write out of it.
    writes = _distinct(names[-1] for names in _written([part], resolved_paths))
    return {"commands": _commands([part]), "writes": writes + [_ANYWHERE] * part.writes_unknown}


def _commands(parts: Iterable[Effect]) -> list[JsonObject]:
    commands = (part.command for part in parts if part.command and part.command.argv)
    return [{"program": command.program, "argv": list(command.argv)} for command in commands]


def _written(parts: Iterable[Effect], resolved_paths: ResolvedPaths) -> Iterator[list[str]]:
    return _paths(parts, resolved_paths, {"write", "remove"})


def _paths(
    parts: Iterable[Effect], resolved_paths: ResolvedPaths, accesses: Collection[str]
) -> Iterator[list[str]]:
    for part in parts:
        for access, target in part.paths:
            if access in accesses:
                yield from resolved_paths.spellings(access, target)


def _distinct(paths: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(paths))
