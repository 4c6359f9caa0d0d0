"""Asks the operator's `deny` and `ask` about many paths, each as if a call named it alone."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from gateway.core.path_pattern import composed
from gateway.core.requirements import Requirement
from gateway.core.tools.builtin import TOOLS
from gateway.core.values import JsonObject
from gateway.policy.opa import OpaRuntime
from gateway.policy.opa.lint.path_rules import PathField, PathRules
from gateway.policy.path_sets import runs

# Each query must end well within `opa.timeout_s`, and let other sessions' queries through.
_INPUTS_PER_QUERY = 1000
_PATHS_PER_SCREEN = 100
_SCREENS_PER_QUERY = 30
_OBJECTIONS = "callgate.operator.objections_to_variants"
_LABELS = "callgate.file_labels.of_variants"
_SURROGATE = re.compile("[\ud800-\udfff]")


class Objection(NamedTuple):
    verdict: Literal["deny", "ask"]
    reason: str
    # Set for an ask that is no plain string, also if it denies because it cannot be enforced.
    requirement: Requirement | None = None


def for_opa(path: str) -> str:
    """JSON cannot carry a byte that is not UTF-8. No rule can name one, so any stand-in will do."""
    return path if path.isascii() else _SURROGATE.sub("\ufffd", path)


def _forms(path: str) -> list[str]:
    """The path, and the forms in which a policy's author would expect it.

    A line break would get a name past a regex such as `^.*\\.tf$`, so it is also replaced.
    """
    if path.isascii() and "\n" not in path:
        return [path]
    forms = (path := for_opa(path), composed(path))
    return list(dict.fromkeys((*forms, *(each.replace("\n", "\ufffd") for each in forms))))


@dataclass(frozen=True, slots=True)
class PathQuestions:
    """Every method raises Unavailable. The caller checks that the revision has not changed."""

    runtime: OpaRuntime
    field: PathField
    # Whether a disk of the session's does.
    ignores_case: bool = False

    def spellings(self, path: str) -> list[str]:
        forms = _forms(path)
        if respell := self.runtime.respeller(self.ignores_case):
            return list(dict.fromkeys((*forms, *(each for it in forms for each in respell(it)))))
        return forms

    @property
    def rules(self) -> PathRules:
        return self.runtime.path_rules[self.field]

    @property
    def _listed(self) -> str:
        return "reads" if self.field == "labels" else self.field

    async def about_each(
        self, calls: Sequence[JsonObject], paths: Sequence[str]
    ) -> dict[str, set[Objection]]:
        """The objections to each of `calls`, which name no path, once it names one of `paths`."""
        found: dict[str, set[Objection]] = {}
        if self.rules.additive and len(paths) > _PATHS_PER_SCREEN:
            paths = await self._screened(calls, paths)
        for batch in runs(paths, _INPUTS_PER_QUERY // len(calls)):
            named = [(path, name) for path in batch for name in self.spellings(path)]
            answers = await self.about(calls, [{self._listed: [name]} for _, name in named])
            for position, objections in answers.items():
                found.setdefault(named[position][0], set()).update(objections)
        return found

    async def under_one_revision(
        self, call: JsonObject, paths: Sequence[str]
    ) -> tuple[dict[str, set[Objection]], str]:
        """`about_each`, asked again if the Rego changes meanwhile, and that Rego's revision."""
        while True:
            revision = self.runtime.revision
            found = await self.about_each([call], paths)
            if revision == self.runtime.revision:
                return found, revision

    async def about(
        self, calls: Sequence[JsonObject], variants: Sequence[JsonObject], patience: float = 1
    ) -> dict[int, set[Objection]]:
        """By position, the objections to `calls` once they have the fields of a variant.

        A rule that does not look at paths, such as one that asks about every call, is left out.
        It was about the call's text, and would otherwise hide every file and ask about each change.
        """
        groups = [(call, [{}, *self._for(call, variants)]) for call in calls]
        is_other = re.compile(f"(?s)[^:]*: (?:{self.rules.other_reasons})").fullmatch
        found: dict[int, set[Objection]] = {}
        for answers in await self.query(groups, patience):
            pathless = {each for each in answers.pop(0, ()) if is_other(each.reason)}
            for position, objections in answers.items():
                if left := objections - pathless:
                    found.setdefault(position - 1, set()).update(left)
        return found

    async def query(
        self, groups: Sequence[tuple[JsonObject, Sequence[JsonObject]]], patience: float = 1
    ) -> list[dict[int, set[Objection]]]:
        """For each call and its variants, all the objections, by position."""
        question = {"groups": [{"call": call, "variants": variants} for call, variants in groups]}
        rule = _LABELS if self.field == "labels" else _OBJECTIONS
        tenant = groups[0][0]["session"]["tenant"]
        answer = await self.runtime.query(rule, question, (), patience, tenant=tenant)
        found: list[dict[int, set[Objection]]] = [{} for _ in groups]
        for group, position, verdict, reason, fields in answer.result:
            objection = Objection(verdict, reason, fields and Requirement.of_ask(fields))
            found[group].setdefault(position, set()).add(objection)
        return found

    def _for(self, call: JsonObject, variants: Sequence[JsonObject]) -> Iterator[JsonObject]:
        spec = TOOLS.get(call["tool"])
        in_args = spec and spec.path_field == "file_path" and self.rules.see("args", "file_path")
        for variant in variants:
            names = variant.get(self._listed, ())
            yield variant | {"args": {"file_path": names[0]}} if in_args and names else variant

    async def _screened(self, calls: Sequence[JsonObject], paths: Sequence[str]) -> list[str]:
        """Drops each run of paths to which, asked all at once, nothing objects."""
        suspects: list[str] = []
        for batch in runs(runs(paths, _PATHS_PER_SCREEN), _SCREENS_PER_QUERY):
            variants: list[JsonObject] = [
                {self._listed: [name for path in run for name in self.spellings(path)]}
                for run in batch
            ]
            for position in sorted(await self.about(calls, variants)):
                suspects += batch[position]
        return suspects
