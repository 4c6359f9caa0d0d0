"""Holds Rego's references against what `input` and `data` can hold."""

from dataclasses import replace
from typing import Any

from gateway.core.near_misses import closest, near_miss
from gateway.core.values import JsonObject
from gateway.policy.opa.lint.effects import NONE, Slips, Value, computed_from
from gateway.policy.opa.lint.mistakes import RESERVED
from gateway.policy.opa.lint.syntax import Path, Rules
from gateway.policy.opa.lint.typos import (
    SOME_TOOLS,
    AbsentData,
    Misspelling,
    UnknownArgument,
    tool_meant_by,
)

_TOOL = ("input", "tool")
_ARGS = ("input", "args")


class References:
    def __init__(self, rules: Rules, input_schema: JsonObject, data: JsonObject | None) -> None:
        self._rules = rules
        self._input_schema = input_schema
        self._data = data

    def step(self, value: Value, key: Value, place: str) -> Value:
        """`value[key]`."""
        inner = computed_from([value, key])
        undefined = inner.undefined | value.thinned
        if among := self.compare(key, value.members, place):
            return Value(tools=among.tools, undefined=undefined | among.false)
        if value.path is None:
            choices = value.members if key == Value() else None
            return replace(inner, choices=choices, undefined=undefined)
        name = next(iter(key.choices)) if key.choices and len(key.choices) == 1 else None
        path = (*value.path, name)
        if name is not None and path[0] == "input":
            undefined |= self._absent_field(value.path, name, place)
        elif None not in path:
            undefined = self._with_absent_data(undefined, tuple(map(str, path[1:])), place)
        return Value(path, tools=SOME_TOOLS if path == _TOOL else inner.tools, undefined=undefined)

    def compare(self, value: Value, names: frozenset[str] | None, place: str) -> Value | None:
        """Whether `value` is one of `names`, if it is a tool's name or a mode."""
        if not names or value.path is None:
            return None
        if value.path == _TOOL:
            meant = {name: tool_meant_by(name) for name in names}
        elif offered := self._schema(value.path).get("enum"):
            meant = {name: near_miss(name, offered, 0.75) for name in names}
        else:
            return None
        typos = frozenset(
            Misspelling(place, str(value.path[-1]), name, right)
            for name, right in meant.items()
            if right and right not in names
        )
        return Value(tools=names if value.path == _TOOL else None, false=typos)

    def _schema(self, path: Path) -> JsonObject:
        schema = self._input_schema if path[0] == "input" else {}
        for key in path[1:]:
            found = schema.get("items") if key is None else schema.get("properties", {}).get(key)
            schema = found or {}
        return schema

    def _absent_field(self, path: Path, name: str, place: str) -> Slips:
        if path == _ARGS:
            return frozenset({UnknownArgument(place, name)})
        fields = self._schema(path).get("properties", {})
        meant = None if name in fields else closest(name.lower(), fields, 0.75)
        return frozenset({Misspelling(place, "field", name, meant)}) if meant else NONE

    def _with_absent_data(self, typos: Slips, keys: tuple[str, ...], place: str) -> Slips:
        if self._data is None or keys[0] in RESERVED or self._rules.lie_under(("data", *keys)):
            return typos
        for typo in typos:
            if isinstance(typo, AbsentData) and typo.written == keys[:-1]:
                return typos - {typo} | {replace(typo, written=keys)}
        parent: Any = self._data
        for key in keys[:-1]:
            if isinstance(parent, dict) and key in parent:
                parent = parent[key]
            elif self._rules.lie_under(("data", *keys[:-1])):
                parent = {}
            else:
                return typos
        present = parent if isinstance(parent, dict) else {}
        if keys[-1] in present or isinstance(parent, list):
            return typos
        return typos | {AbsentData(place, keys, keys, closest(keys[-1], present, 0.75))}
