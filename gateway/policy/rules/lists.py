"""Compiles lists of rules into the data that `policies/rules.rego` matches calls against."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from gateway.core.path_pattern import folded
from gateway.core.sessions import WORKSPACE_ROOT
from gateway.core.values import JsonObject
from gateway.policy.pattern_index import Pattern, build_index
from gateway.policy.rules.grammar import Rule
from gateway.policy.rules.paths import PathGlob, as_on_host, seen_from_sandbox
from gateway.policy.shell import index_command_rules

Effect = Literal["deny", "ask", "allow"]
# The name of the index, the pattern, and regexes for the exceptions that `!` rules make.
_IndexEntry = tuple[str, Pattern, tuple[str, ...]]

_WORKSPACE = PathGlob(WORKSPACE_ROOT, ()).and_below()
_EVERYWHERE = PathGlob("/", ()).and_below()


def compile_lists(lists: Mapping[Effect, Sequence[Rule]], host_folder: Path | None) -> JsonObject:
    """An index for each effect and subject, and `cited`, which gives each id's rule and source."""
    document: JsonObject = {"cited": {}}
    for effect, rules in lists.items():
        numbered = {f"{effect}{number:05}": rule for number, rule in enumerate(rules)}
        document["cited"] |= {rule_id: _citation(rule) for rule_id, rule in numbered.items()}
        document[effect] = _indexes(numbered, effect, host_folder)
        commands = [rule_id for rule_id, rule in numbered.items() if rule.subject == "command"]
        if commands and effect != "allow":
            # Opaque shell text could hide a match for any of these rules, so it needs approval. The
            # reason cites this one.
            document.setdefault("first_command_restriction", commands[0])
    return document


def globs_in_sandbox(rule: Rule, host_folder: Path | None) -> Iterator[PathGlob]:
    """The rule's globs, plus the /workspace form of any that names the workspace's host path."""
    for glob in rule.globs:
        yield glob
        if host_folder and (translated := seen_from_sandbox(glob, host_folder)):
            yield translated


def with_host_paths(rule: Rule, folders: Sequence[Path], home: Path | None = None) -> Rule:
    """Extends a deny or ask rule to the mounted files that it names if read as a host path."""
    readings = (as_on_host(glob, home or Path.home(), folders) for glob in rule.globs)
    return replace(rule, globs=(*rule.globs, *filter(None, readings))) if rule.globs else rule


def in_any_spelling(rule: Rule, host_folder: Path | None, folders: Sequence[Path]) -> Rule:
    """Adds a folded twin of each of a deny or ask rule's globs, for a disk that ignores case."""
    if not rule.globs:
        return rule

    def fold(path: Path) -> Path:
        return Path(folded(str(path)))

    twin = replace(rule, globs=tuple(each.as_folded() for each in rule.globs))
    twin = with_host_paths(twin, list(map(fold, folders)), fold(Path.home()))
    twins = dict.fromkeys(
        each.as_folded() for each in globs_in_sandbox(twin, host_folder and fold(host_folder))
    )
    # A twin is tried on the path as it is too, so it can stand for a glob that was folded already.
    others = [each for each in rule.globs if replace(each, folds=True) not in twins]
    negations = (*rule.negations, *(replace(it.as_folded(), folds=False) for it in rule.negations))
    return replace(rule, globs=(*others, *twins), negations=tuple(dict.fromkeys(negations)))


def _citation(rule: Rule) -> JsonObject:
    grant = {"grant": rule.grant_id} if rule.grant_id else {}
    return {"rule": rule.text, "source": rule.source, **grant}


def _indexes(rules: Mapping[str, Rule], effect: Effect, host_folder: Path | None) -> JsonObject:
    entries: dict[str, list[tuple[Pattern, JsonObject]]] = {}
    commands = []
    for rule_id, rule in rules.items():
        if rule.subject == "command" and rule.specifier:
            commands.append((rule_id, rule.specifier, rule.literal))
        for index, pattern, exceptions in _index_entries(rule, effect, host_folder):
            excepted = {"except": "|".join(exceptions)} if exceptions else {}
            entries.setdefault(index, []).append((pattern, {"id": rule_id, **excepted}))
    indexes = {name: build_index(found) for name, found in entries.items()}
    if commands:
        indexes["command"] = index_command_rules(commands, restricts=effect != "allow")
    return indexes


def _index_entries(rule: Rule, effect: Effect, host_folder: Path | None) -> Iterator[_IndexEntry]:
    for pattern in rule.patterns:
        yield rule.subject, pattern, ()
    for glob in globs_in_sandbox(rule, host_folder):
        pattern = glob.allow_pattern() if effect == "allow" else glob.and_below()
        yield rule.subject, pattern, rule.exceptions(glob)
        if rule.subject == "read" and effect == "deny":
            yield "edit", pattern, rule.exceptions(glob)
    # A bare `Edit` or `Read` rule also applies to the paths that a shell command names.
    if rule.names_whole("Edit"):
        yield "edit", _EVERYWHERE if effect == "allow" else _WORKSPACE, ()
    if rule.names_whole("Read") and effect != "allow":
        yield "read", _EVERYWHERE, ()
