"""Judges each path as a `Read`, before it enters a session's copy."""

import asyncio
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import TypeVar
from weakref import WeakValueDictionary

from gateway.core.automaton import fits
from gateway.core.copies import Hiding, Labels
from gateway.core.fair_share import Job, compute_if
from gateway.core.history import History
from gateway.core.path_pattern import FEW_PATTERNS
from gateway.core.requirements import Requirement
from gateway.core.sessions import Session
from gateway.core.values import JsonObject
from gateway.policy.compiled_paths import CompiledPaths, add_asked
from gateway.policy.compiled_settings import CompiledSettings
from gateway.policy.editor_files import originals
from gateway.policy.file_labels import RegoLabels, SessionFileLabels
from gateway.policy.opa import OpaRuntime
from gateway.policy.opa.bundle import digest
from gateway.policy.opa.lint.path_rules import PathField
from gateway.policy.path_answers import Answers, Kind, ReadsOf
from gateway.policy.path_sets import PathSet, runs
from gateway.policy.rego_paths import PathQuestions, for_opa

_T = TypeVar("_T")
_ASKED: tuple[PathField, ...] = ("reads", "labels")
_INLINE_PATHS = 50
_INLINE_CHARACTERS = 5000
# One regex or join holds the interpreter's lock, so a thread works through short runs.
_PATHS_PER_RUN = 10_000
_WITHHELD_KEPT = 100_000
# A requirement stands for an ask that says who must approve.
_Said = Hiding | Requirement | None


@dataclass(frozen=True, slots=True)
class _RegoReads:
    """One OPA's rules about reading, for one kind of session."""

    questions: PathQuestions
    call: JsonObject
    kind: Kind
    spared: tuple[str, ...]
    verdicts: Answers[_Said]

    async def hidden(self, paths: Sequence[str]) -> dict[str, Hiding]:
        found = await self.said(paths)
        return {path: each if isinstance(each, str) else "ask" for path, each in found.items()}

    async def said(self, paths: Sequence[str]) -> dict[str, Hiding | Requirement]:
        known = self.verdicts.of(self.kind)
        found = {path: verdict for path in paths if (verdict := known.get(path))}
        fresh = await self._ask([path for path in paths if path not in known])
        found |= {path: verdict for path, verdict in fresh.items() if verdict}
        return {
            path: verdict
            for path, verdict in found.items()
            if not any(fits(regex, path) for regex in self.spared)
        }

    async def _ask(self, paths: Sequence[str]) -> dict[str, _Said]:
        objections, revision = await self.questions.under_one_revision(self.call, paths)
        verdicts: dict[str, _Said] = dict.fromkeys(paths)
        for path, found in objections.items():
            if any(each.verdict == "deny" for each in found):
                verdicts[path] = "deny"
            elif required := [each.requirement for each in found if each.requirement]:
                verdicts[path] = Requirement.of_all(required)
            else:
                verdicts[path] = "ask"
        if revision == self.kind[0]:
            self.verdicts.add(self.kind, verdicts)
        return verdicts


@dataclass(frozen=True, slots=True, weakref_slot=True, eq=False)
class SessionEntryRules:
    """Implements `core.copies.EntryRules`."""

    key: str
    _paths: CompiledPaths
    _protected: Callable[[str], bool]
    _rego: tuple[_RegoReads, ...]
    labels: SessionFileLabels | None
    confidential: bool
    _tenant: str
    # The files that it has kept out under an ask rule. The sandbox cannot match a glob to them.
    withheld: set[str] = field(default_factory=set)

    @property
    def ignores_case(self) -> bool:
        return self._paths.ignores_case

    async def hidden(self, files: Sequence[str], folders: Sequence[str]) -> Mapping[str, Hiding]:
        """An editor's swap or backup file is hidden if its original would be."""
        found = await self._hidden_by_name(files, folders)
        for run in runs(files, _PATHS_PER_RUN):
            pairs = await self._computed(run, partial(_with_originals, run))
            said = await self._hidden_by_name([name for _, name in pairs], ()) if pairs else {}
            for path, original in pairs:
                if (why := said.get(original)) and found.setdefault(path, why) != why:
                    found[path] = "deny"
            await asyncio.sleep(0)
        asked = (path for path in found if found[path] == "ask" and path == for_opa(path))
        self.withheld.update(islice(asked, _WITHHELD_KEPT - len(self.withheld)))
        return found

    async def _hidden_by_name(
        self, files: Sequence[str], folders: Sequence[str]
    ) -> dict[str, Hiding]:
        found: dict[str, Hiding] = {}
        for run in runs(files, _PATHS_PER_RUN):
            found |= await self._computed(run, partial(self._paths.hidden, run, ()))
        for run in runs(folders, _PATHS_PER_RUN):
            found |= await self._computed(run, partial(self._paths.hidden, (), run))
        # Rego is not asked about folders: its answer would say nothing of what they could hold.
        for rego in self._rego:
            for run in runs(files, _PATHS_PER_RUN):
                said = await rego.hidden([path for path in run if found.get(path) != "deny"])
                add_asked(found, [path for path in said if said[path] == "ask"])
                found |= {path: "deny" for path in said if said[path] == "deny"}
                await asyncio.sleep(0)
        return found

    async def required(self, paths: Sequence[str]) -> Mapping[str, Requirement]:
        found: dict[str, Requirement] = {}
        for rego in self._rego:
            for run in runs(paths, _PATHS_PER_RUN):
                pairs = [*zip(run, run, strict=True), *originals(run)]
                said = await rego.said([name for _, name in pairs])
                for path, name in pairs:
                    if isinstance(needed := said.get(name), Requirement):
                        found[path] = found[path] | needed if path in found else needed
                await asyncio.sleep(0)
        return found

    @property
    def guards(self) -> Callable[[str], bool]:
        return partial(_guards, self._tenant, self._protected, self._paths.edit_denied)

    @property
    def hooks_need(self) -> Callable[[str], bool]:
        return partial(_hooks_need, self._paths.hooks_files)

    async def asked(self, paths: Sequence[str]) -> list[str]:
        """Those of `paths`, files or folders, that are themselves under an ask about reading."""
        rules = self._paths.read_asked
        asked = await self._computed(paths, partial(rules.matching, paths)) if rules else set()
        for rego in self._rego:
            asked.update(path for path, said in (await rego.hidden(paths)).items() if said == "ask")
        return [path for path in paths if path in asked]

    async def _computed(self, paths: Sequence[str], work: Callable[[], _T]) -> _T:
        many = len(paths) > _INLINE_PATHS or sum(map(len, paths)) > _INLINE_CHARACTERS
        return await compute_if(many, self._tenant, work)


def _with_originals(paths: Sequence[str]) -> list[tuple[str, str]]:
    return list(originals(paths))


def _guards(tenant: str, protected: Callable[[str], bool], edit_denied: PathSet, path: str) -> bool:
    """The sync's threads ask this of every file, and are not charged to a tenant themselves."""
    if len(edit_denied.patterns) <= FEW_PATTERNS:
        return protected(path) or edit_denied.matches(path)
    with Job(tenant).running():
        return protected(path) or edit_denied.matches(path)


def _hooks_need(hooks_files: Sequence[str], path: str) -> bool:
    return any(fits(regex, path) for regex in hooks_files)


class EntryRulesCache:
    """Gives the same object for as long as its answers are the same, and a copy still holds it."""

    def __init__(self) -> None:
        self._verdicts = Answers[_Said]()
        self._labels = Answers[Labels]()
        self._in_use: WeakValueDictionary[Hashable, SessionEntryRules] = WeakValueDictionary()

    def for_session(
        self,
        session: Session,
        history: History,
        settings: CompiledSettings,
        main: OpaRuntime,
        own: OpaRuntime | None,
    ) -> SessionEntryRules:
        """`own` runs the workspace's own Rego."""
        runtimes = [main, own] if own else [main]
        owner = (
            session.tenant,
            session.opener or session.principal,
            session.profile,
            session.workspace.identity,
            settings.paths_digest,
            *(each.revision for each in runtimes),
            # What a labelled session leaves in its copy and caches must reach no other.
            *((session.id, history.labels) if history.labels else ()),
        )
        asking = [
            ReadsOf(questions, session, history.seen_by_workspace() if each is own else history)
            for each in runtimes
            for name in _ASKED
            if (questions := PathQuestions(each, name, settings.paths.ignores_case)).rules
        ]
        kinds = [each.kind for each in asking]
        identity = (owner, *kinds)
        if (rules := self._in_use.get(identity)) is None:
            paths, rego, labelling = settings.paths, [], []
            for each, kind in zip(asking, kinds, strict=True):
                asks = each.questions
                spared = paths.hooks_files if asks.runtime is own else None
                if asks.field == "labels":
                    labelling.append(RegoLabels(asks, each.call, kind, self._labels, spared))
                else:
                    rego.append(_RegoReads(asks, each.call, kind, spared or (), self._verdicts))
            labels = SessionFileLabels(tuple(labelling), frozenset(history.labels))
            rules = self._in_use[identity] = SessionEntryRules(
                digest(ascii((owner, [each.seen for each in asking])))[:32],
                paths,
                paths.guard("protected"),
                tuple(rego),
                None if labels.all_held else labels,
                labels.any_held,
                session.tenant,
            )
        return rules
