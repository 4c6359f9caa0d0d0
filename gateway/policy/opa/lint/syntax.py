"""The operator's rules as OPA parses them, found by the path that Rego knows them by."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from gateway.core.values import JsonObject

# Such as ("input", "commands", None, "program"). None is a key that is known only at run time.
RegoPath = tuple[str | None, ...]


@dataclass(frozen=True, slots=True)
class RuleDefinition:
    """One of the definitions of a rule, with what its file gives names to."""

    file: str
    package: RegoPath
    imports: Mapping[str, RegoPath]
    rule: JsonObject


class RegoRules:
    def __init__(self, modules: Mapping[str, JsonObject]) -> None:
        """`modules` has the output of `opa parse` for each file."""
        self._definitions: dict[RegoPath, list[RuleDefinition]] = defaultdict(list)
        for file, module in modules.items():
            package = path_of(module["package"]["path"])
            imports = dict(map(_import, module.get("imports", ())))
            for rule in module.get("rules", ()):
                name = fixed_start(path_of(rule["head"]["ref"]))
                self._definitions[package + name].append(
                    RuleDefinition(file, package, imports, rule)
                )
        self._starts = {path[:end] for path in self._definitions for end in range(len(path) + 1)}

    def at(self, path: RegoPath) -> list[RuleDefinition]:
        return self._definitions.get(path, [])

    def any_under(self, path: RegoPath) -> bool:
        return path in self._starts


def path_of(terms: list[JsonObject]) -> RegoPath:
    keys = (term["value"] if term["type"] == "string" else None for term in terms[1:])
    return terms[0]["value"], *keys


def fixed_start(path: RegoPath) -> RegoPath:
    return path[: path.index(None)] if None in path else path


def values_in(node: Any, kind: str) -> Iterator[str]:
    """Each `string` or `var` in a piece of syntax."""
    if isinstance(node, dict) and node.get("type") == kind:
        yield node["value"]
    elif isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from values_in(child, kind)


def _import(statement: JsonObject) -> tuple[str, RegoPath]:
    term = statement["path"]
    path = path_of(term["value"] if term["type"] == "ref" else [term])
    return statement.get("alias") or str(path[-1]), path
