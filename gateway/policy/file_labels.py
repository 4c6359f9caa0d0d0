"""Finds the labels that a `Read` of each file would add to a session."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gateway.core.automaton import fits
from gateway.core.copies import Labels
from gateway.core.history import of_workspace
from gateway.core.values import JsonObject
from gateway.policy.editor_files import originals
from gateway.policy.path_answers import Answers, Kind
from gateway.policy.path_sets import runs
from gateway.policy.rego_paths import PathQuestions

_PATHS_PER_RUN = 10_000
_NONE: Labels = frozenset()


@dataclass(frozen=True, slots=True)
class RegoLabels:
    """One OPA's `labels` rule, for one kind of session."""

    questions: PathQuestions
    call: JsonObject
    kind: Kind
    answers: Answers[Labels]
    # For a workspace's own Rego: regexes for the files that it may not keep from hooks.
    spared: tuple[str, ...] | None

    @property
    def possible(self) -> Labels | None:
        """Every label that it can give a file, unless it computes some."""
        literals = self.questions.rules.only_gives
        return None if literals is None else frozenset(map(self._stored, literals))

    async def of(self, files: Sequence[str]) -> dict[str, Labels]:
        known = self.answers.of(self.kind)
        found = {path: labels for path in files if (labels := known.get(path))}
        if unknown := [path for path in files if path not in known]:
            found |= await self._ask(unknown)
        return {
            path: labels
            for path, labels in found.items()
            if not any(fits(regex, path) for regex in self.spared or ())
        }

    async def _ask(self, files: Sequence[str]) -> dict[str, Labels]:
        said, revision = await self.questions.under_one_revision(self.call, files)
        found = {
            path: frozenset(self._stored(each.reason.partition(": ")[2]) for each in answers)
            for path, answers in said.items()
        }
        if revision == self.kind[0]:
            self.answers.add(self.kind, dict.fromkeys(files, _NONE) | found)
        return found

    def _stored(self, label: str) -> str:
        return label if self.spared is None else of_workspace(label)


@dataclass(frozen=True, slots=True)
class SessionFileLabels:
    """Implements `core.copies.FileLabels`."""

    rego: tuple[RegoLabels, ...]
    # The session's own.
    held: Labels

    @property
    def all_held(self) -> bool:
        return all(each.possible is not None and each.possible <= self.held for each in self.rego)

    @property
    def any_held(self) -> bool:
        return any(self.held & (each.possible or self.held) for each in self.rego)

    async def lacking(self, files: Sequence[str]) -> Mapping[str, Labels]:
        """An editor's swap or backup file has its original's labels."""
        found: dict[str, Labels] = {}
        for run in runs(files, _PATHS_PER_RUN):
            pairs = list(originals(run))
            for rego in self.rego:
                said = await rego.of([*run, *(original for _, original in pairs)])
                named = ((path, path) for path in run if path in said)
                for path, name in (*named, *pairs):
                    if labels := said.get(name, _NONE) - self.held:
                        found[path] = found.get(path, _NONE) | labels
            await asyncio.sleep(0)
        return found
