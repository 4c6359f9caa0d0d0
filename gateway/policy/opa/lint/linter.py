"""Checks the operator's policy folder before any of it is loaded into an OPA server."""

import asyncio
import json
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from gateway.core.bundled import POLICIES_DIR
from gateway.core.errors import ConfigError, Unavailable
from gateway.core.history import HistoryParts
from gateway.policy.config import OutwardBuiltin
from gateway.policy.opa.bundle import (
    Bundle,
    describe_errors,
    make_bundle,
    read_built_in,
    staged,
)
from gateway.policy.opa.lint import mistakes
from gateway.policy.opa.lint.asks import malformed_asks
from gateway.policy.opa.lint.history_parts import history_parts
from gateway.policy.opa.lint.parser import ParsedFiles, RegoParser
from gateway.policy.opa.lint.path_rules import (
    PathField,
    PathRules,
    find_history_reasons,
    find_path_rules,
)
from gateway.policy.opa.lint.respelling import Respeller, respeller_for
from gateway.policy.opa.lint.restrictions import disabled_restrictions
from gateway.policy.opa.lint.syntax import (
    Reference,
    RegoModule,
    RegoPath,
    RegoRules,
    is_under,
    literal_prefix,
)
from gateway.policy.opa.programs import OpaOutput, find_opa, run_opa
from gateway.policy.opa.sources import Sources, read_sources

INPUT_SCHEMA = POLICIES_DIR / "schemas" / "input.json"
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
    # Which of `deny`, `ask`, `allow` and `labels` the operator's Rego defines.
    custom_rules: frozenset[str]
    # The top-level fields of `input` that it can read. None means that it may read any of them.
    input_fields: frozenset[str] | None
    path_rules: Mapping[PathField, PathRules]
    warnings: tuple[str, ...] = ()
    history_parts: HistoryParts = frozenset()
    # Each part of `input` that it names.
    input_paths: frozenset[RegoPath] = frozenset()
    # A regex for the reasons that its rules about a session's history can give.
    history_reasons: str | None = None
    respeller: Respeller | None = None


class Linter:
    """Set `remote_data` if the policy is for a remote OPA, which may hold data of its own."""

    def __init__(
        self,
        allowed_builtins: Collection[str],
        scratch: Path | None = None,
        *,
        remote_data: bool = False,
    ) -> None:
        self._forbidden_builtins = set(get_args(OutwardBuiltin)).difference(allowed_builtins)
        self._scratch = scratch
        self._remote_data = remote_data
        self._module_parser = RegoParser(scratch)
        self._test_parser = RegoParser(scratch)
        self._built_in: Sources | None = None
        self._capabilities: str | None = None

    async def lint(self, folder: Path | None) -> LintResult:
        """Raises ConfigError, which lists each problem as `file:line: problem`."""
        self._built_in = self._built_in or await asyncio.to_thread(read_built_in)
        if folder is None:
            bundle = make_bundle(self._built_in, Sources())
            path_rules = find_path_rules((), self._unknown_in((), bundle))
            return LintResult(bundle, frozenset(), frozenset(), path_rules)
        sources = await asyncio.to_thread(read_sources, folder)
        schema = await asyncio.to_thread(INPUT_SCHEMA.read_text, encoding="utf-8")
        capabilities = await self.capabilities()
        parsed, tests = await self._parse(sources)
        bundle = await asyncio.to_thread(self._make_bundle, self._built_in, sources, parsed)
        await self._compile(bundle, parsed.modules, schema, capabilities)
        return await asyncio.to_thread(self._review, bundle, parsed.modules, tests, schema)

    async def capabilities(self) -> str:
        """The text of an OPA capabilities file that leaves out the forbidden built-ins."""
        if self._capabilities is None:
            listed = await run_opa(await find_opa(), "capabilities", "--current")
            if listed.exit_code != 0:
                raise Unavailable(f"opa does not work; version 1 is needed: {listed.stderr}")
            offered = json.loads(listed.stdout)
            forbidden = self._forbidden_builtins
            kept = [each for each in offered["builtins"] if each["name"] not in forbidden]
            self._capabilities = json.dumps({**offered, "builtins": kept, "allow_net": []})
        return self._capabilities

    async def _parse(self, sources: Sources) -> tuple[ParsedFiles, ParsedFiles]:
        """The modules, and those test files in which a `deny` could be mistaken for a real one."""
        modules = {str(sources.folder / name): text for name, text in sources.modules.items()}
        tests = {str(sources.folder / name): text for name, text in sources.tests.items()}
        return await asyncio.gather(
            self._module_parser.parse(modules),
            self._test_parser.parse_package(tests, mistakes.CUSTOM_PATH),
        )

    def _make_bundle(self, built_in: Sources, sources: Sources, parsed: ParsedFiles) -> Bundle:
        """First reports the mistakes that merging or compiling would explain less well."""
        _raise_if_any([*mistakes.reserved_names(parsed.modules, sources), *parsed.errors])
        _raise_if_any(mistakes.forbidden_calls(parsed.modules, self._forbidden_builtins))
        return make_bundle(built_in, sources)

    async def _compile(
        self, bundle: Bundle, modules: Sequence[RegoModule], schema: str, capabilities: str
    ) -> None:
        files = bundle.files() | _type_annotations(modules)
        files |= {".capabilities.json": capabilities, ".schemas/input.json": schema}
        options = ("--capabilities=.capabilities.json", "--schema=.schemas", "--bundle")
        async with staged(files, self._scratch) as folder:
            opa = await find_opa()
            checked = await run_opa(opa, "check", "--format=json", *options, ".", cwd=folder)
        if checked.exit_code != 0:
            raise ConfigError(bundle.with_real_paths(_compile_errors(checked)))

    def _review(
        self, bundle: Bundle, modules: Sequence[RegoModule], tests: ParsedFiles, schema: str
    ) -> LintResult:
        """The checks that assume that the modules compile."""
        input_schema, sources = json.loads(schema), bundle.operator
        _raise_if_any(mistakes.ineffective_rules(modules, tests.modules))
        _raise_if_any(mistakes.verdicts_in_unparsed_tests(tests.unparsed))
        _raise_if_any(malformed_asks(modules))
        all_data = None if self._remote_data else bundle.data
        _raise_if_any(disabled_restrictions(modules, input_schema, all_data))
        rules = RegoRules(modules)
        defined = frozenset(
            name for name in mistakes.CUSTOM_RULES if rules.at((*mistakes.CUSTOM_PATH, name))
        )
        warnings = list(mistakes.likely_mistakes(modules, input_schema, bundle.data))
        # Tests are never loaded into the gateway, so a broken one must not stop it.
        for error in tests.errors:
            advice = "this test file could not be checked, and no rule in a test file applies"
            warnings.append(f"{error.splitlines()[0]}; {advice}")
        if not defined and not sources.data:
            warnings.append(f"{sources.folder}: no .rego file here defines deny, ask or allow")
        fields = _input_fields(modules, rules, remote=self._remote_data)
        is_unknown = self._unknown_in(modules, bundle)
        path_rules = find_path_rules(modules, is_unknown)
        reasons = find_history_reasons(modules, is_unknown)
        # What is imported is read through the import's name, and those references have its path.
        used = {each.path for module in modules for each in module.references if not each.is_import}
        parts = history_parts(used, fields)
        named = frozenset(path for path in used if path[:1] == ("input",))
        return LintResult(
            bundle,
            defined,
            fields,
            path_rules,
            tuple(dict.fromkeys(warnings)),
            parts,
            named,
            reasons,
            respeller_for(path_rules.values(), bundle.data) if any(path_rules.values()) else None,
        )

    def _unknown_in(
        self, modules: Sequence[RegoModule], bundle: Bundle
    ) -> Callable[[RegoModule, Reference], bool]:
        rules = RegoRules(modules)

        def is_unknown(module: RegoModule, reference: Reference) -> bool:
            path = literal_prefix(reference.path)
            if reference.name not in ("data", *module.imports) or path[:1] != ("data",):
                return False
            remote = self._remote_data and not bundle.data.keys() & path[1:2]
            return _may_reach_other_rules(path, rules, remote=remote)

        return is_unknown


def _raise_if_any(problems: Iterable[str]) -> None:
    if message := "\n".join(dict.fromkeys(problems)):
        raise ConfigError(message)


def _compile_errors(checked: OpaOutput) -> str:
    output = checked.stderr or checked.stdout
    try:
        return describe_errors(json.loads(output)["errors"])
    except (ValueError, KeyError):
        return output.strip()


def _type_annotations(modules: Sequence[RegoModule]) -> dict[str, str]:
    """Modules that apply the input schema to the operator's packages.

    Callgate's own packages get a different `input`, so the schema cannot be applied to all.
    """
    # OPA allows a package one annotation in each scope, so use the one that the operator did not.
    taken = {module.package for module in modules if "subpackages" in module.annotation_scopes}
    return {
        f"types/{index}.rego": _TYPED_PACKAGE.format(
            scope="package" if package in taken else "subpackages", package=_quoted(package)
        )
        for index, package in enumerate(dict.fromkeys(module.package for module in modules))
    }


def _quoted(package: RegoPath) -> str:
    """Spelt `a["b"]["c"]`, which is valid whatever the keys hold."""
    _, first, *keys = package
    return f"{first}{''.join(json.dumps([key]) for key in keys)}"


def _input_fields(
    modules: Sequence[RegoModule], rules: RegoRules, *, remote: bool
) -> frozenset[str] | None:
    """The top-level fields of `input` that the modules can read, or None if that is not certain.

    The gateway may leave out what no rule can read, so any doubt must give None: `input` used as
    a whole or with a computed key, and a reference that may lead to rules outside these modules.
    """
    fields = set()
    for module in modules:
        for reference in module.references:
            if reference.name not in ("input", "data", *module.imports):
                continue
            match literal_prefix(reference.path):
                case ("input", str(field), *_):
                    fields.add(field)
                case ("input",):
                    return None
                case ("data", *_) as path if _may_reach_other_rules(path, rules, remote=remote):
                    return None
    return frozenset(fields)


def _may_reach_other_rules(path: RegoPath, rules: RegoRules, *, remote: bool) -> bool:
    """Callgate's own rules are under the reserved names, and a remote OPA may have any."""
    reserved = len(path) == 1 or path[1] in mistakes.RESERVED
    if reserved and not is_under(path, mistakes.CUSTOM_PATH):
        return True
    return remote and not rules.any_along(path)
