"""Warnings about rules that load, but are unlikely to do what their author meant."""

import re
from collections.abc import Iterable, Iterator, Sequence

from gateway.core.automaton import fits
from gateway.core.fair_share import checkpoint
from gateway.core.path_pattern import PathPattern, PatternIndex
from gateway.policy.rules.grammar import Rule
from gateway.policy.rules.names import is_own_tool

_SYSTEM_FOLDER = re.compile(r"/(etc|home|root|tmp|usr|var|opt|proc|Users)/")


def warnings_about(rules: Sequence[Rule], *, reopens_secrets: bool = False) -> Iterator[str]:
    """Checks one deny or ask list, before `apply_negations` has removed its `!` rules."""
    for position, rule in enumerate(rules):
        checkpoint()
        specifier = rule.specifier or ""
        if rule.is_negation:
            for_secrets = reopens_secrets and rule.subject == "read" and not _blocked(rule, rules)
            if not for_secrets and not _reopens_anything(rule, rules[:position]):
                yield (
                    f"{rule.text} reopens nothing: it must follow a relative rule of the same "
                    "list, and cannot reach into a folder that is blocked as a whole"
                )
        elif rule.globs and _SYSTEM_FOLDER.match(specifier):
            yield f"{rule.text} means /workspace{specifier}; an absolute path starts with //"
        elif rule.subject == "tool" and not is_own_tool(tool := rule.text.partition("(")[0]):
            yield f"{rule.text} has no effect while there is no tool named {tool}"


def shadowed_domains(allowed: Iterable[Rule], denied: Sequence[Rule]) -> dict[Rule, Rule]:
    """Maps each allowed domain that is entirely denied to the rule that denies it."""
    denials = [rule for rule in denied if rule.subject == "host"]
    hosts = [rule for rule in allowed if rule.subject in ("host", "proxy")]
    if not (denials and hosts):
        return {}
    # A host is matched as a path without folders would be.
    patterns = [(rule.text, rule.patterns[0]) for rule in denials]
    index = PatternIndex([PathPattern(text, it.regex, pieces=it.pieces) for text, it in patterns])
    hidden = {}
    for rule in hosts:
        checkpoint()
        host = _widest_host(rule)
        for position in index.candidates(host):
            if fits(index.patterns[position].regex, host):
                hidden[rule] = denials[position]
                break
    return hidden


def _widest_host(rule: Rule) -> str:
    """A host that the rule matches, and that no narrower rule would."""
    template = re.sub(r":\0$", ":", rule.patterns[0].template)
    return re.sub(r"^\0(?=[.:])", "\0.\0", template)


def _reopens_anything(negation: Rule, earlier: Sequence[Rule]) -> bool:
    return any(
        glob.is_reopened_by(negated)
        for rule in earlier
        if rule.subject == negation.subject and not rule.is_negation
        for glob in rule.globs
        for negated in negation.globs
    )


def _blocked(negation: Rule, rules: Sequence[Rule]) -> bool:
    """Whether another rule in the list matches the path that the `!` rule names."""
    paths = ["/".join((glob.base.rstrip("/"), *glob.names)) for glob in negation.globs]
    return any(
        glob.restricting(rule.text, ()).matches(path)
        for rule in rules
        if rule.subject == negation.subject and not rule.is_negation
        for glob in rule.globs
        for path in paths
    )
