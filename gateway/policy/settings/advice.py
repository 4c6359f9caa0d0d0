"""Warnings about rules that load, but are unlikely to do what their author meant."""

import re
from collections.abc import Iterable, Iterator, Sequence

from gateway.policy.rules.grammar import Rule
from gateway.policy.rules.names import is_own_tool

_SYSTEM_FOLDER = re.compile(r"/(etc|home|root|tmp|usr|var|opt|proc|Users)/")


def doubts_about(rules: Sequence[Rule], *, carves_secrets: bool = False) -> Iterator[str]:
    """For one deny or ask list, with its `!` rules still in place."""
    for position, rule in enumerate(rules):
        specifier = rule.specifier or ""
        if rule.carves:
            for_secrets = carves_secrets and rule.subject == "read" and not _blocked(rule, rules)
            if not for_secrets and not _carves_anything(rule, rules[:position]):
                yield (
                    f"{rule.text} reopens nothing: it must follow a relative rule of the same "
                    "list, and cannot reach into a folder that is blocked as a whole"
                )
        elif rule.globs and _SYSTEM_FOLDER.match(specifier):
            yield f"{rule.text} means /workspace{specifier}; an absolute path starts with //"
        elif rule.subject == "tool" and not is_own_tool(tool := rule.text.partition("(")[0]):
            yield f"{rule.text} has no effect while there is no tool named {tool}"


def hosts_never_reached(allowed: Iterable[Rule], denied: Sequence[Rule]) -> dict[Rule, Rule]:
    """Each allowed domain that a denied one covers wholly, with that denial."""
    denials = [rule for rule in denied if rule.subject == "host"]
    if not denials:
        return {}
    any_denial = re.compile("|".join(f"({rule.patterns[0].regex})" for rule in denials))
    hidden = {}
    for rule in allowed:
        if rule.subject in ("host", "proxy") and (match := any_denial.match(_widest_host(rule))):
            hidden[rule] = denials[(match.lastindex or 1) - 1]
    return hidden


def _widest_host(rule: Rule) -> str:
    """A host that the rule matches, and that no narrower rule would."""
    outline = re.sub(r":\0$", ":", rule.patterns[0].outline)
    return re.sub(r"^\0(?=[.:])", "\0.\0", outline)


def _carves_anything(carving: Rule, earlier: Sequence[Rule]) -> bool:
    return any(
        glob.is_reopened_by(carved)
        for rule in earlier
        if rule.subject == carving.subject and not rule.carves
        for glob in rule.globs
        for carved in carving.globs
    )


def _blocked(carving: Rule, rules: Sequence[Rule]) -> bool:
    """Whether some rule of the list covers what the `!` rule names."""
    paths = ["/".join((glob.base.rstrip("/"), *glob.names)) for glob in carving.globs]
    return any(
        glob.restricting(rule.text, ()).matches(path)
        for rule in rules
        if rule.subject == carving.subject and not rule.carves
        for glob in rule.globs
        for path in paths
    )
