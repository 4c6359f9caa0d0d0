"""Facts that let `Bash(git push …)` rules hold at the proxy. No I/O, and no verdicts."""

import re
import shlex
from collections.abc import Iterable, Iterator, Sequence

from gateway.core.network import NETWORK
from gateway.core.pushes import CallPushes, CitedRule
from gateway.core.sessions import ShellState
from gateway.core.text import shorten
from gateway.core.values import JsonObject
from gateway.policy.push_commands import push_commands
from gateway.policy.request import PolicyRequest
from gateway.policy.rules.grammar import Rule
from gateway.policy.shell import read_script

# Rego that reads none of these cannot tell a push from another request.
SHOWING_A_PUSH = ("push", "method", "path", "query", "args")
# `policies/pushes.rego` matches the same texts.
_ABOUT_PUSHES = re.compile(r"(?s)(?:\*|(?>.*?git)).*\bpush\b")
# Past either, a push counts as matching every rule about pushes.
_MAX_COMMANDS, _MAX_CHARACTERS = 1000, 2 << 20
_TEXT_KEPT = 1000
# Git runs hooks for it, so where it is allowed, a push's hooks can do nothing new.
_RUNS_HOOKS = "git commit -m message"


def push_specifiers(rules: Iterable[Rule]) -> tuple[str, ...]:
    """Of those deny or ask rules that could match `git push`."""
    texts = (rule.specifier or "" for rule in rules if rule.subject == "command")
    return tuple(filter(_ABOUT_PUSHES.match, texts))


def call_pushes(
    request: PolicyRequest, deferred: tuple[CitedRule, ...], *, asks: bool
) -> CallPushes | None:
    """A call that `asks` runs only once it is approved."""
    if not (found := push_commands(request.analyses[0])):
        return None
    commands = tuple(shorten(each.text, _TEXT_KEPT) for each in found)
    foreseen = all(forecast != "unknown" for _, forecast in request.forecasts)
    bound = request.session.workspace.host_path
    said = tuple(each.said(str(bound) if bound else None) for each in found)
    return CallPushes(commands, asks, deferred, foreseen, said)


def add_push_facts(question: JsonObject, request: PolicyRequest, specifiers: Sequence[str]) -> None:
    """Adds what `policies/pushes.rego` reads."""
    for position, forecast in request.forecasts:
        question["call"]["parts"][position]["forecast"] = forecast
    if request.forecasts:
        question["call"]["git_commit"] = _facts_of(_RUNS_HOOKS)
    call = request.analyses[0].call
    if call.tool == NETWORK and call.input.keys() & {"push", "call_pushes"}:
        question["push"] = _of_connection(call.input, specifiers)


def _of_connection(connection: JsonObject, specifiers: Sequence[str]) -> JsonObject:
    of_call, push = connection.get("call_pushes") or {}, connection.get("push")
    facts = {"approved": of_call.get("approved", False), "deferred": of_call.get("deferred", ())}
    if not push:
        return facts | {"unread": True}
    # The proxy cannot tell the two apart, so the call's own text must.
    leased = any(" --force-with-lease" in text for text in of_call.get("commands", ()))
    lines, size = list[str](), 0
    for line in _as_commands(push, specifiers, leased) if specifiers else ():
        lines.append(line)
        if (size := size + len(line)) > _MAX_CHARACTERS or len(lines) > _MAX_COMMANDS:
            return facts | {"too_many": True}
    return facts | {"commands": list(map(_facts_of, lines))}


def _facts_of(line: str) -> JsonObject:
    return {"facts": read_script(line, ShellState()).commands[0].facts}


def _as_commands(push: JsonObject, specifiers: Sequence[str], leased: bool) -> Iterator[str]:
    """The commands that would send this push, a ref at a time.

    Refs that no rule could tell apart share one, so a push of many tags needs few. A URL that the
    workspace has no name for could be another spelling of any remote's, so it counts as `origin`.
    """
    named = {word for text in specifiers for word in re.split(r"[\s*:+'\"]+", text)}
    named -= {"", "git", "push"}
    remotes = (*(push["remote_names"] or ["origin"]), push["remote"])
    options = [f"--push-option={option}" for option in push["options"]]
    force = "--force-with-lease" if leased else "--force"
    seen = set[tuple[str, ...]]()
    for ref in push["refs"]:
        flags = ["--delete"] if ref["new"] is None else [force] * ref["forced"]
        if not any(word in ref["name"] for word in named):
            if tuple(flags) in seen:
                continue
            seen.add(tuple(flags))
        short = re.sub(r"^refs/(?:heads|tags)/(?![-+])", "", ref["name"])
        sign = {"--force": "+", "--delete": ":"}.get("".join(flags), "")
        # A flag or an option must not take a push past a rule that spells out a command with none.
        spellings = dict.fromkeys(
            ("git", "push", *before, remote, mark + name, *after)
            for name in (short, ref["name"])
            for remote in remotes
            for before, mark in ((flags, ""), ((), sign), ((), ""))
            for after in (options, ())
        )
        yield from map(shlex.join, spellings)
