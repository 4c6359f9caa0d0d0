"""Finds out what the operator's `deny` and `ask` can see of a path, so that OPA is asked no more
than it must be. Any doubt means that they see it.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from gateway.core.tools.builtin import TOOLS
from gateway.core.values import JsonObject
from gateway.policy.opa.lint.mistakes import CUSTOM_PATH
from gateway.policy.opa.lint.syntax import (
    Reference,
    RegoModule,
    RegoPath,
    RuleDefinition,
    call_in,
    function_name,
    is_under,
    literal_prefix,
    may_overlap,
    nodes_in,
    path_of,
    values_in,
)

# `labels` stands for `reads`, as the `labels` rule sees them.
PathField = Literal["reads", "writes", "labels"]

_INPUT: RegoPath = ("input",)
_FILE_PATH: RegoPath = ("input", "args", "file_path")
_EFFECTS: RegoPath = ("input", "effects")
# A limit on it is put to each change set, or parallel calls could pass the limit together.
_FILES_CHANGED: RegoPath = ("input", "session", "totals", "files_changed")
_CARRIERS: dict[PathField, tuple[RegoPath, ...]] = {
    "reads": (("input", "reads"), _FILE_PATH),
    "writes": (("input", "writes"), _FILE_PATH, _EFFECTS, _FILES_CHANGED),
    "labels": (("input", "reads"), _FILE_PATH),
}
_HISTORY = tuple(("input", "session", name) for name in ("labels", "totals", "recent"))
_VOLATILE_BUILTINS = {"time.now_ns", "http.send", "net.lookup_ip_addr", "rand.intn"}
_ANY_WORDING = ".*"


@dataclass(frozen=True, slots=True)
class PathRules:
    """The definitions of `deny` and `ask`, or of `labels`, that may look at one field's paths."""

    # What they can read of `input`. Empty if there is no such definition.
    inputs: frozenset[RegoPath] = frozenset()
    # Those that read the field only loop over it, so a list gets just the reasons of its paths.
    additive: bool = True
    # Their answer can change with no edit, as when they read the clock.
    volatile: bool = False
    # A regex for the reasons that the other definitions can give, which are not about a path.
    other_reasons: str = "(?!)"
    # Every reason or label that they can give, unless they compute some.
    only_gives: frozenset[str] | None = frozenset()
    # Each string and field name in them.
    words: frozenset[str] = frozenset()
    # The strings that they may compare a path with, and the places under `data` that hold more.
    literals: frozenset[str] = frozenset()
    data_paths: frozenset[RegoPath] = frozenset()

    def __bool__(self) -> bool:
        return bool(self.inputs)

    def see(self, *field: str) -> bool:
        return any(may_overlap(each, ("input", *field)) for each in self.inputs)


def find_path_rules(
    modules: Sequence[RegoModule], is_unknown: Callable[[RegoModule, Reference], bool]
) -> dict[PathField, PathRules]:
    """`is_unknown` is true for a reference that may lead to rules outside `modules`."""
    graph = _Graph(modules, is_unknown)
    return {field: graph.path_rules(field) for field in _CARRIERS}


def find_history_reasons(
    modules: Sequence[RegoModule], is_unknown: Callable[[RegoModule, Reference], bool]
) -> str | None:
    """A regex for the reasons of the `deny` and `ask` definitions that read a session's history."""
    return "|".join(sorted(_Graph(modules, is_unknown).history_wordings())) or None


class _Graph:
    """Which definitions use which. Each is known by its position."""

    def __init__(
        self, modules: Sequence[RegoModule], is_unknown: Callable[[RegoModule, Reference], bool]
    ) -> None:
        self._all = [each for module in modules for each in module.definitions]
        self._references = [each.references() for each in self._all]
        self._unknown = [
            any(is_unknown(definition.module, each) for each in references)
            for definition, references in zip(self._all, self._references, strict=True)
        ]
        self._by_path: dict[RegoPath, list[int]] = {}
        for at, definition in enumerate(self._all):
            self._by_path.setdefault(definition.path, []).append(at)
        self._uses: dict[int, set[int]] = {}

    def path_rules(self, field: PathField) -> PathRules:
        verdicts = self._defining("labels") if field == "labels" else self._defining("deny", "ask")
        looking = [at for at in verdicts if self._carried(self._reach(at), _CARRIERS[field])]
        if field != "writes":
            looking = [at for at in looking if not self._only_quotes(at)]
        reached = {each for at in looking for each in self._reach(at)}
        called = {
            ".".join(map(str, (each.name, *each.keys)))
            for at in reached
            for each in self._references[at]
            if each.is_called
        }
        wordings = {each for at in verdicts for each in self._other_wordings(at, field)}
        literals = [_literal(self._all[at]) for at in looking]
        if field == "labels":
            # A label that a path can give is that path's, even if something else gives it too.
            own = "|".join(re.escape(each) for each in literals if each is not None) or "(?!)"
            wordings = {f"(?!(?:{own})\\Z){each}" for each in wordings}
        inputs = frozenset(self._inputs(reached))
        strings = {word for at in reached for word in values_in(self._all[at].rule, "string")}
        return PathRules(
            inputs=inputs,
            additive=all(self._only_loops(at, field) for at in looking),
            volatile=bool(called & _VOLATILE_BUILTINS) or any(self._unknown[at] for at in reached),
            other_reasons="|".join(sorted(wordings)) or "(?!)",
            only_gives=None if None in literals else frozenset(map(str, literals)),
            words=frozenset(map(str, strings.union(*inputs))),
            literals=frozenset(each for at in reached for each in _literals(self._all[at].rule)),
            data_paths=frozenset(
                literal_prefix(each.path)
                for at in reached
                for each in self._references[at]
                if each.path[:1] == ("data",)
            ),
        )

    def history_wordings(self) -> set[str]:
        reading = (at for at in self._defining("deny", "ask") if self._names(at, _HISTORY))
        return {_wording(self._all[at]) for at in reading}

    def _defining(self, *names: str) -> list[int]:
        return [
            at
            for path, found in self._by_path.items()
            if any(is_under(path, (*CUSTOM_PATH, name)) for name in names)
            for at in found
        ]

    def _reach(self, start: int) -> list[int]:
        found = [start]
        for at in found:
            if at not in self._uses:
                paths = {each.path for each in self._references[at]}
                self._uses[at] = {
                    other
                    for path, others in self._by_path.items()
                    if any(may_overlap(path, each) for each in paths)
                    for other in others
                }
            found += self._uses[at].difference(found)
        return found

    def _inputs(self, positions: Sequence[int] | set[int]) -> Iterator[RegoPath]:
        for at in positions:
            yield from (each.path for each in self._references[at] if is_under(each.path, _INPUT))
            if self._unknown[at]:
                yield _INPUT

    def _carried(self, positions: Sequence[int], carriers: Sequence[RegoPath]) -> list[RegoPath]:
        """Each use of a part of `input` that may hold one of `carriers`."""
        return [
            each
            for each in self._inputs(positions)
            if any(may_overlap(each, carrier) for carrier in carriers)
        ]

    def _names(self, at: int, carriers: Sequence[RegoPath]) -> bool:
        """`is_guest(input)` could look at a path, but does so only if something names the field."""
        reached = self._reach(at)
        carried = self._carried(reached, carriers)
        words = {word for each in reached for word in values_in(self._all[each].rule, "string")}
        named = words.union(*carried)
        return bool(carried) and any(carrier[-1] in named for carrier in carriers)

    def _other_wordings(self, at: int, field: PathField) -> Iterator[str]:
        wording = _wording(self._all[at])
        if not self._names(at, _CARRIERS[field]):
            yield wording
        elif wording == _ANY_WORDING:
            # It may pass on the reasons of a helper set, only some of which are about paths.
            for helper in self._reach(at):
                if self._all[helper].is_set and not self._names(helper, _CARRIERS[field]):
                    yield _wording(self._all[helper])

    def _only_quotes(self, at: int) -> bool:
        """It puts a Read's path in its reason, and gives that reason whatever the path is."""
        match (term := _reason(self._all[at])) and call_in(term):
            case [operator, _, {"type": "array", "value": values}] if (
                function_name(operator) == "sprintf"
            ):
                quoted = [path_of(each["value"]) for each in values if each["type"] == "ref"]
                carried = self._carried(self._reach(at), _CARRIERS["reads"])
                return carried == [_FILE_PATH] * quoted.count(_FILE_PATH)
        return False

    def _only_loops(self, at: int, field: PathField) -> bool:
        definition = self._all[at]
        loops = (_looped_over(expression) for expression in definition.rule["body"])
        carried = self._carried(self._reach(at), _CARRIERS[field])
        # The total is the same for every path. All of `input` may lead to the paths too.
        carried = [each for each in carried if not is_under(each, _FILES_CHANGED[:2])]
        if all(is_under(each, _EFFECTS) for each in carried):
            return True
        listed = _CARRIERS[field][0]
        return definition.is_set and carried == [listed] and listed in loops


def _literals(rule: JsonObject) -> set[str]:
    """Its strings, apart from the names of fields, functions and tools."""
    references = (each["value"] for each in nodes_in(rule) if each.get("type") == "ref")
    keys = Counter(key["value"] for parts in references for key in parts if key["type"] == "string")
    return (Counter(values_in(rule, "string")) - keys).keys() - TOOLS.keys()


def _looped_over(expression: JsonObject) -> RegoPath | None:
    """The collection of `some x in collection`."""
    terms = expression["terms"]
    if not isinstance(terms, dict) or "symbols" not in terms or "with" in expression:
        return None
    match call_in(terms["symbols"][0]):
        case [_, _, {"type": "ref", "value": parts}]:
            return path_of(parts)
    return None


def _literal(definition: RuleDefinition) -> str | None:
    term = _reason(definition)
    return str(term["value"]) if term and term["type"] == "string" else None


def _wording(definition: RuleDefinition) -> str:
    """A regex for the reasons that a definition can add to its set."""
    term = _reason(definition)
    if term and term["type"] == "string":
        return re.escape(str(term["value"]))
    match term and call_in(term):
        case [operator, {"type": "string", "value": text}, _] if (
            function_name(operator) == "sprintf"
        ):
            return _ANY_WORDING.join(map(re.escape, re.split(r"%[^a-zA-Z%]*[a-zA-Z%]", text)))
    return _ANY_WORDING


def _reason(definition: RuleDefinition) -> JsonObject | None:
    """The term for the reason that it adds to its set, alone or as an object's `reason`."""
    term = definition.rule["head"].get("key") if definition.is_set else None
    term = _assigned(term, definition)
    if term and term["type"] == "object":
        reasons = (value for key, value in term["value"] if key["value"] == "reason")
        return _assigned(next(reasons, None), definition)
    return term


def _assigned(term: JsonObject | None, definition: RuleDefinition) -> JsonObject | None:
    """Looks through a variable that has no other use."""
    if not term or term["type"] != "var":
        return term
    name, body = term["value"], definition.rule["body"]
    if list(values_in(body, "var")).count(name) != 1:
        return None
    for expression in body:
        match call_in(expression):
            case [operator, {"type": "var", "value": target}, value] if (
                target == name and function_name(operator) == "assign"
            ):
                return value
    return None
