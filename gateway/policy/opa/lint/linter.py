"""Checks the operator's folder before any of it reaches a server."""

import asyncio
import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

from gateway.core.bundled import POLICIES_DIR
from gateway.core.errors import ConfigError, Unavailable
from gateway.core.values import JsonObject
from gateway.policy.config import OutwardBuiltin
from gateway.policy.opa.bundle import (
    Bundle,
    describe_errors,
    make_bundle,
    read_built_in,
    staged,
)
from gateway.policy.opa.lint import mistakes
from gateway.policy.opa.lint.outline import Outline, outline
from gateway.policy.opa.lint.restrictions import switched_off
from gateway.policy.opa.programs import OpaOutput, find_opa, run_opa
from gateway.policy.opa.sources import Sources, read_sources

INPUT_SCHEMA = POLICIES_DIR / "schemas" / "input.json"
_PARSERS = 4
_PARSE_OPTIONS = ("--format=json", "--json-include=locations,-comments")
_TYPED_PACKAGE = """\
# METADATA
# scope: {scope}
# schemas:
#   - input: schema.input
package {package}
"""


@dataclass(frozen=True, slots=True)
class LintResult:
    bundle: Bundle
    custom_rules: frozenset[str] = frozenset()
    warnings: tuple[str, ...] = ()


class Linter:
    """`remote_data` says that the policy is for a server which may hold data of its own."""

    def __init__(
        self,
        allowed_builtins: Collection[str],
        scratch: Path | None = None,
        *,
        remote_data: bool = False,
    ) -> None:
        self._refused_builtins = set(get_args(OutwardBuiltin)).difference(allowed_builtins)
        self._scratch = scratch
        self._remote_data = remote_data
        # The last revision's syntax, by its text, so that an edit costs one run of `opa parse`.
        self._parsed: dict[str, JsonObject] = {}
        self._built_in: Sources | None = None
        self._capabilities: str | None = None

    async def lint(self, folder: Path | None) -> LintResult:
        """Raises ConfigError with one `file:line: problem` a line."""
        self._built_in = self._built_in or await asyncio.to_thread(read_built_in)
        if folder is None:
            return LintResult(make_bundle(self._built_in, Sources()))
        bundle, modules, schema = await asyncio.to_thread(_read, self._built_in, folder)
        await self._compile(bundle, modules, schema)
        linted = await asyncio.to_thread(_review, bundle, modules, schema)
        if linted.custom_rules - {"allow"}:
            data = None if self._remote_data else bundle.data
            problems = switched_off(await self._parse(modules), json.loads(schema), data)
            await asyncio.to_thread(_refuse, problems)
        return linted

    async def capabilities(self) -> str:
        """The text of a capabilities file that leaves out the refused built-ins."""
        if self._capabilities is None:
            listed = await run_opa(await find_opa(), "capabilities", "--current")
            if listed.exit_code != 0:
                raise Unavailable(f"opa does not work; version 1 is needed: {listed.stderr}")
            offered = json.loads(listed.stdout)
            kept = [one for one in offered["builtins"] if one["name"] not in self._refused_builtins]
            self._capabilities = json.dumps({**offered, "builtins": kept, "allow_net": []})
        return self._capabilities

    async def _compile(self, bundle: Bundle, modules: Sequence[Outline], schema: str) -> None:
        files = bundle.files() | _type_annotations(modules)
        files |= {".capabilities.json": await self.capabilities(), ".schemas/input.json": schema}
        options = ("--capabilities=.capabilities.json", "--schema=.schemas", "--bundle")
        async with staged(files, self._scratch) as folder:
            opa = await find_opa()
            checked = await run_opa(opa, "check", "--format=json", *options, ".", cwd=folder)
        if checked.exit_code != 0:
            raise ConfigError(bundle.locate(self._explain(checked)))

    async def _parse(self, modules: Sequence[Outline]) -> dict[str, JsonObject]:
        known = {
            each.text: self._parsed[each.text] for each in modules if each.text in self._parsed
        }
        texts = {each.text for each in modules} - known.keys()
        files = {f"{number}.rego": text for number, text in enumerate(texts)}
        opa, turns = await find_opa(), asyncio.Semaphore(_PARSERS)

        async def parse(folder: Path, name: str) -> None:
            async with turns:
                parsed = await run_opa(opa, "parse", *_PARSE_OPTIONS, name, cwd=folder)
            if parsed.exit_code != 0:
                raise Unavailable(f"opa could not parse what it had compiled: {parsed.stderr}")
            known[files[name]] = await asyncio.to_thread(json.loads, parsed.stdout)

        async with staged(files, self._scratch) as folder:
            await asyncio.gather(*(parse(folder, name) for name in files))
        self._parsed = known
        return {each.file: known[each.text] for each in modules}

    def _explain(self, checked: OpaOutput) -> str:
        output = (checked.stderr or checked.stdout).replace("bundle .: ", "")
        try:
            problems = describe_errors(json.loads(output)["errors"])
        except (ValueError, KeyError):
            return output.strip()
        for name in self._refused_builtins:
            advice = f"{name} reaches outside the policy; list it in opa.allow_builtins to use it"
            problems = problems.replace(f"undefined function {name}", advice)
        return problems


def _read(built_in: Sources, folder: Path) -> tuple[Bundle, list[Outline], str]:
    sources = read_sources(folder)
    modules = [outline(str(folder / name), text) for name, text in sources.modules.items()]
    _refuse(mistakes.trespasses(modules, sources))
    return make_bundle(built_in, sources), modules, INPUT_SCHEMA.read_text(encoding="utf-8")


def _review(bundle: Bundle, modules: Sequence[Outline], schema: str) -> LintResult:
    sources = bundle.operator
    tests = [outline(str(sources.folder / name), text) for name, text in sources.tests.items()]
    _refuse(mistakes.lost_rules(modules, tests))
    defined = frozenset(
        rule.name
        for module in modules
        for rule in module.rules
        if module.package == mistakes.CUSTOM and rule.name in mistakes.VERDICTS
    )
    fields = set(_field_names(json.loads(schema)))
    warnings = list(mistakes.doubts(modules, fields, bundle.data))
    if not defined and not sources.data:
        warnings.append(f"{sources.folder}: no .rego file here defines deny, ask or allow")
    return LintResult(bundle, defined, tuple(dict.fromkeys(warnings)))


def _refuse(problems: Iterable[str]) -> None:
    if message := "\n".join(dict.fromkeys(problems)):
        raise ConfigError(message)


def _type_annotations(modules: Sequence[Outline]) -> dict[str, str]:
    """Ties the schema to the operator's packages alone: Callgate's own see another `input`."""
    # A package may be annotated once in each scope, so this takes the one that is left.
    scopes = {module.package: "subpackages" for module in modules}
    for module in modules:
        if re.search(r"^#\s*scope:\s*subpackages", module.text, re.MULTILINE):
            scopes[module.package] = "package"
    return {
        f"types/{index}.rego": _TYPED_PACKAGE.format(scope=scope, package=package)
        for index, (package, scope) in enumerate(scopes.items())
        if re.fullmatch(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)*", package)
    }


def _field_names(schema: Any) -> Iterator[str]:
    if isinstance(schema, dict):
        yield from schema.get("properties", ())
        for value in schema.values():
            yield from _field_names(value)
