"""What the linter can infer about a Rego value, and how a typo changes it. No syntax, no I/O."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gateway.core.near_misses import closest, near_miss
from gateway.core.values import JsonObject
from gateway.policy.opa.lint.mistakes import RESERVED
from gateway.policy.opa.lint.syntax import RegoPath, RegoRules
from gateway.policy.opa.lint.typos import (
    SOME_TOOLS,
    AbsentData,
    Misspelling,
    ToolNames,
    Typo,
    UnknownArgument,
    tool_meant_in_rego,
    tools_in_both,
)

_TOOL = ("input", "tool")
_ARGS = ("input", "args")

Typos = frozenset[Typo]
NO_TYPOS: Typos = frozenset()


@dataclass(frozen=True, slots=True)
class Inferred:
    """What is known about a value without evaluating it. By default, nothing is."""

    # Its path, if it is a part of `input` or `data`.
    path: RegoPath | None = None
    # The strings that it can be, if all of them are literals.
    choices: frozenset[str] | None = None
    # The strings that it contains, if it is a collection of literals.
    members: frozenset[str] | None = None
    # The tools for which it can be true or defined.
    tools: ToolNames = None
    # The typos that make it undefined, make it false, make it true, or drop members from it.
    undefined: Typos = NO_TYPOS
    false: Typos = NO_TYPOS
    true: Typos = NO_TYPOS
    drops_members: Typos = NO_TYPOS

    @property
    def failing(self) -> Typos:
        return self.undefined | self.false

    def bound(self) -> "Inferred":
        """The value once it is in a variable: defined, or the rule would have stopped earlier."""
        return replace(self, undefined=NO_TYPOS)


def computed_from(values: Sequence[Inferred]) -> Inferred:
    """The result of calling a function that the linter knows nothing about on `values`."""
    return Inferred(
        tools=SOME_TOOLS if any(value.tools for value in values) else None,
        undefined=union(value.undefined for value in values),
    )


def all_of(conditions: Sequence[Inferred]) -> Inferred:
    """The value of a body, in which every condition must hold."""
    tools = None
    for condition in conditions:
        tools = tools_in_both(tools, condition.tools)
    return Inferred(
        tools=tools,
        undefined=for_tools(union(each.failing for each in conditions), tools),
        true=for_tools(union(each.true for each in conditions), tools),
    )


def negation(value: Inferred) -> Inferred:
    """`not value`. Absent data under `not` is assumed to be deliberate."""
    true = (typo for typo in value.failing if not isinstance(typo, AbsentData))
    return Inferred(tools=value.tools and SOME_TOOLS, false=value.true, true=optional(true))


def for_tools(typos: Typos, tools: ToolNames) -> Typos:
    """Records that the unknown arguments among `typos` are read only for these tools."""
    return frozenset(
        typo.for_tools(tools) if isinstance(typo, UnknownArgument) else typo for typo in typos
    )


def optional(typos: Iterable[Typo]) -> Typos:
    """Marks as optional each unknown argument that is not yet tied to particular tools."""
    return frozenset(
        replace(typo, optional=True)
        if isinstance(typo, UnknownArgument) and not typo.tools
        else typo
        for typo in typos
    )


def union(groups: Iterable[Typos]) -> Typos:
    return NO_TYPOS.union(*groups)


class NameChecker:
    """Checks the names that Rego uses against what `input` and `data` can contain."""

    def __init__(self, rules: RegoRules, input_schema: JsonObject, data: JsonObject | None) -> None:
        self._rules = rules
        self._input_schema = input_schema
        self._data = data

    def step(self, value: Inferred, key: Inferred, place: str) -> Inferred:
        """Infers `value[key]`."""
        inner = computed_from([value, key])
        undefined = inner.undefined | value.drops_members
        if among := self.compare(key, value.members, place):
            return Inferred(tools=among.tools, undefined=undefined | among.false)
        if value.path is None:
            choices = value.members if key == Inferred() else None
            return replace(inner, choices=choices, undefined=undefined)
        name = next(iter(key.choices)) if key.choices and len(key.choices) == 1 else None
        path = (*value.path, name)
        if name is not None and path[0] == "input":
            undefined |= self._absent_field(value.path, name, place)
        elif None not in path:
            undefined = self._with_absent_data(undefined, tuple(map(str, path[1:])), place)
        return Inferred(
            path, tools=SOME_TOOLS if path == _TOOL else inner.tools, undefined=undefined
        )

    def compare(self, value: Inferred, names: frozenset[str] | None, place: str) -> Inferred | None:
        """Infers `value in names`. Returns None unless `value` is a tool's name or a mode."""
        if not names or value.path is None:
            return None
        if value.path == _TOOL:
            meant = {name: tool_meant_in_rego(name) for name in names}
        elif offered := self._schema(value.path).get("enum"):
            meant = {name: near_miss(name, offered, 0.75) for name in names}
        else:
            return None
        typos = frozenset(
            Misspelling(place, str(value.path[-1]), name, right)
            for name, right in meant.items()
            if right and right not in names
        )
        return Inferred(tools=names if value.path == _TOOL else None, false=typos)

    def _schema(self, path: RegoPath) -> JsonObject:
        schema = self._input_schema if path[0] == "input" else {}
        for key in path[1:]:
            found = schema.get("items") if key is None else schema.get("properties", {}).get(key)
            schema = found or {}
        return schema

    def _absent_field(self, path: RegoPath, name: str, place: str) -> Typos:
        if path == _ARGS:
            return frozenset({UnknownArgument(place, name)})
        fields = self._schema(path).get("properties", {})
        meant = None if name in fields else closest(name.lower(), fields, 0.75)
        return frozenset({Misspelling(place, "field", name, meant)}) if meant else NO_TYPOS

    def _with_absent_data(self, typos: Typos, keys: tuple[str, ...], place: str) -> Typos:
        if self._data is None or keys[0] in RESERVED or self._rules.any_under(("data", *keys)):
            return typos
        for typo in typos:
            if isinstance(typo, AbsentData) and typo.written == keys[:-1]:
                return typos - {typo} | {replace(typo, written=keys)}
        parent: Any = self._data
        for key in keys[:-1]:
            if isinstance(parent, dict) and key in parent:
                parent = parent[key]
            elif self._rules.any_under(("data", *keys[:-1])):
                parent = {}
            else:
                return typos
        present = parent if isinstance(parent, dict) else {}
        if keys[-1] in present or isinstance(parent, list):
            return typos
        return typos | {AbsentData(place, keys, keys, closest(keys[-1], present, 0.75))}
