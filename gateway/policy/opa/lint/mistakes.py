"""Rego that compiles, yet would replace Callgate's rules or never take effect."""

import json
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from gateway.core.near_misses import closest
from gateway.core.values import JsonObject
from gateway.policy.opa.lint.outline import Outline, Rule
from gateway.policy.opa.lint.typos import ARGUMENTS, tool_meant_in_rego
from gateway.policy.opa.sources import Sources

CUSTOM = "callgate.custom"
VERDICTS = ("deny", "ask", "allow")
RESERVED = ("callgate", "callgate_engine", "callgate_documents", "callgate_loaded", "system")


def trespasses(modules: Sequence[Outline], sources: Sources) -> Iterator[str]:
    for module in modules:
        if module.package.split(".")[0] in RESERVED and not _within(module.package, CUSTOM):
            yield (
                f"{module.file}:{module.package_line}: package {module.package} is reserved; "
                f"write `package {CUSTOM}`, or a name of your own for helpers"
            )
    for name, content in sources.data.items():
        for root in content.keys() & RESERVED:
            if root != "callgate" or not _only_adds_commands(content[root]):
                yield f"{sources.folder / name}: data.{root} is reserved; choose another name"


def _only_adds_commands(content: object) -> bool:
    match content:
        case {"custom": dict(lists), **others}:
            return not others and lists.keys() <= {"read_only_commands", "harmless_variables"}
    return False


def lost_rules(modules: Sequence[Outline], tests: Sequence[Outline]) -> Iterator[str]:
    for module in modules:
        for rule in module.rules:
            if problem := _why_lost(rule, module, modules):
                yield f"{module.file}:{rule.line}: {problem}"
    for test in tests:
        for rule in test.rules:
            if test.package == CUSTOM and rule.name in VERDICTS:
                yield f"{test.file}:{rule.line}: `{rule.name}` in a test file never applies"


def _why_lost(rule: Rule, module: Outline, modules: Sequence[Outline]) -> str | None:
    if module.package == CUSTOM and rule.name in VERDICTS:
        shape = f'`{rule.name} contains "the reason" if {{ ... }}`'
        return None if rule.is_set else f"`{rule.name}` must be a set of reasons: write {shape}"
    if module.package != CUSTOM:
        if rule.name in VERDICTS and not _is_imported(module.package, modules):
            return (
                f"`{rule.name}` in package {module.package} never applies; write `package {CUSTOM}`"
            )
        return None
    meant = closest(rule.name.lower(), VERDICTS, cutoff=0.6)
    if meant and rule.is_set and not _is_used(rule.name, modules):
        return f"nothing reads `{rule.name}`; did you mean `{meant}`?"
    return None


def doubts(modules: Sequence[Outline], fields: Collection[str], data: JsonObject) -> Iterator[str]:
    """Likely slips anywhere in the text, which OPA's type check cannot see. Each is a warning."""
    everything = "\n".join([json.dumps(data), *(module.text for module in modules)])
    rules = {rule.name for module in modules for rule in module.rules}
    known = {*fields, *ARGUMENTS}
    for module in modules:
        yield from _unused_sets(module, modules)
        yield from _misspelt_tools(module)
        yield from _absent_data(module, modules, data)
        for found in re.finditer(r"(?<=[\w\]])\.(\w+)\b(?![.\w]*\()", module.code):
            name = found[1]
            line = module.code[module.code.rfind("\n", 0, found.start()) + 1 : found.start()]
            if name in known or name in rules or re.match(r"\s*(package|import)\b", line):
                continue
            if f'"{name}":' not in everything and (meant := closest(name, known, cutoff=0.8)):
                yield f"{module.place(found.start())}: no field `{name}`; did you mean `{meant}`?"


def _unused_sets(module: Outline, modules: Sequence[Outline]) -> Iterator[str]:
    for rule in module.rules:
        if rule.is_set and rule.name not in VERDICTS and not _is_used(rule.name, modules):
            yield (
                f"{module.file}:{rule.line}: nothing reads `{rule.name}`; "
                f"only deny, ask and allow in {CUSTOM} decide"
            )


def _misspelt_tools(module: Outline) -> Iterator[str]:
    for found in re.finditer(r'input\.tool\s*(?:[=!]?=\s*"\w+"|in\s*[{\[][^}\]]*)', module.text):
        if module.code[found.start()] == " ":
            continue
        for name in re.findall(r'"(\w+)"', found[0]):
            if meant := tool_meant_in_rego(name):
                yield f'{module.place(found.start())}: no tool "{name}"; did you mean "{meant}"?'


def _absent_data(module: Outline, modules: Sequence[Outline], data: JsonObject) -> Iterator[str]:
    defined = [f"{each.package}.{rule.name}" for each in modules for rule in each.rules]
    for found in re.finditer(r"(?<![\w.])data\.([\w.]*\w)", module.code):
        path = found[1]
        if path.split(".")[0] in RESERVED or _look_up(data, path) is not None:
            continue
        if not any(_within(path, rule) or _within(rule, path) for rule in defined):
            yield f"{module.place(found.start())}: no file here sets data.{path}"


def _look_up(data: Any, path: str) -> Any:
    for key in path.split("."):
        data = data.get(key) if isinstance(data, dict) else None
    return data


def _within(package: str, parent: str) -> bool:
    return f"{package}.".startswith(f"{parent}.")


def _is_imported(package: str, modules: Sequence[Outline]) -> bool:
    return any(
        _within(package, path) or _within(path, package)
        for module in modules
        if module.package != package
        for path in re.findall(r"\bdata\.([\w.]*\w)", module.code)
    )


def _is_used(name: str, modules: Sequence[Outline]) -> bool:
    use = re.compile(rf"\b{name}\b(?!\s+contains\b)")
    return any(use.search(module.code) for module in modules)
