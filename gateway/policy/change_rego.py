"""Puts a change set to the operator's `deny` and `ask`, in the input that they know from calls."""

import posixpath
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from gateway.core.changes import ChangeSet
from gateway.core.fair_share import compute_if
from gateway.core.requirements import ANY_APPROVER, Requirement
from gateway.core.sessions import Session
from gateway.core.tools.builtin import action_of
from gateway.core.tools.spec import Action
from gateway.core.values import JsonObject
from gateway.policy.analysis import CallAnalysis
from gateway.policy.change_decision import ChangeFinding, naming
from gateway.policy.change_facts import ChangeFacts, effects_input
from gateway.policy.input import operator_input, pathless_input, respelt_views
from gateway.policy.path_sets import ancestors
from gateway.policy.rego_paths import Objection, PathQuestions, for_opa
from gateway.policy.resolved_paths import ResolvedPaths

_INLINE_PATHS = 200
_PATHS_PER_TIMEOUT = 10_000


def folders_above(name: str, approved: Collection[str]) -> list[str]:
    return [folder for folder in ancestors(name) if folder in approved] if approved else []


@dataclass(frozen=True, slots=True)
class RegoWrites:
    """One OPA's rules about writing. Every method raises Unavailable."""

    questions: PathQuestions
    session: Session
    # Of the call that made the changes, if one is known.
    analysis: CallAnalysis | None = None
    # The session's history as `input.session` has it: now, and when the call's text was judged.
    history: JsonObject | None = None
    history_before: JsonObject | None = None

    async def findings(
        self,
        changes: ChangeSet,
        facts: ChangeFacts,
        approved: Collection[str] = (),
        met: Requirement = ANY_APPROVER,
        *,
        past_denials: bool = False,
    ) -> list[ChangeFinding]:
        """`met` is the requirement of the approval that named the `approved` paths."""
        by_name = await self.about_each(facts.names)
        given = {each for objections in by_name.values() for each in objections}
        of_set: set[Objection] = set()
        if past_denials or all(each.verdict != "deny" for each in given):
            of_set = await self._about_all(changes, facts) - given
        if not given and not of_set:
            return []
        unmet = {each for each in given | of_set if not met.covers(each.requirement or met)}
        answered = await self._asked_of_the_text() - unmet
        if of_set and approved and self._is_budgeted:
            of_set -= await self._asked_of_the_total() - unmet
        of_folders = await self.about_each({path: path for path in approved if path not in by_name})
        return [
            *(_finding(each, each.reason, None) for each in of_set - answered),
            *(
                _finding(each, f"changing {naming(name, path)} is {each.reason}", path)
                for name, objections in by_name.items()
                for path in [facts.names[name]]
                for each in objections - answered
                if each in unmet or not _is_approved(each, name, approved, by_name, of_folders)
            ),
        ]

    async def about_each(self, names: Mapping[str, str]) -> dict[str, set[Objection]]:
        """A program's change is what either file tool could have done, so both are asked about."""
        rules = self.questions.rules
        if not (rules.see("writes") or rules.see("args", "file_path")):
            return {}
        own, found, others = self._call(), {}, list(names)
        if self.analysis and action_of(self.analysis.call.tool) is Action.EDIT:
            # The file that a file tool wrote is judged as that tool's work, with its content.
            target = names.get(posixpath.normpath(self.analysis.target or "/"))
            found = await self.questions.about_each([own], [n for n in names if names[n] == target])
            others = [name for name in names if names[name] != target]
            own = pathless_input("Write", self.session, self.history)
        tools = ("Write", "Edit") if rules.see("tool") else ("Write",)
        calls = [own | {"tool": tool, "args": {}} for tool in tools]
        if own["tool"] not in tools and (rules.see("tool") or rules.see("args")):
            calls.append(own)
        return found | await self.questions.about_each(calls, others)

    async def _about_all(self, changes: ChangeSet, facts: ChangeFacts) -> set[Objection]:
        rules = self.questions.rules
        if not (rules.see("effects") or self._is_budgeted) and (
            rules.additive or len(facts.names) < 2
        ):
            return set()

        def whole() -> list[JsonObject]:
            # Rules that only loop over the paths have had each of them already.
            names = () if rules.additive else facts.names
            writes = [each for name in names for each in self.questions.spellings(name)]
            fields: JsonObject = {}
            if rules.see("effects"):
                fields["effects"] = effects_input(changes, facts.listed)
            respell = self.questions.runtime.respeller(self.questions.ignores_case)
            return [each | {"writes": writes} for each in (fields, *respelt_views(fields, respell))]

        variants = await compute_if(len(facts.names) > _INLINE_PATHS, self.session.tenant, whole)
        patience = 1 + len(facts.names) // _PATHS_PER_TIMEOUT
        found = await self.questions.about([self._call()], variants, patience)
        return set[Objection]().union(*found.values())

    async def _asked_of_the_text(self) -> set[Objection]:
        """The asks that the call drew before it ran, and would draw without the paths it named."""
        # A file tool's arguments name its path, so only the approval of that path answers for it.
        if self.analysis is None or self.analysis.target:
            return set()
        as_sent = operator_input(self.analysis, ResolvedPaths(), self.session, self.history_before)
        [found] = await self.questions.query([(as_sent, [{}, {"reads": [], "writes": []}])])
        return {each for each in found.get(0, set()) & found.get(1, set()) if each.verdict == "ask"}

    async def _asked_of_the_total(self) -> set[Objection]:
        """The asks that an approved call drew whatever its paths, so that it is not asked twice."""
        call = replace(self, history=self.history_before)._call()
        [found] = await self.questions.query([(call, [{}])])
        return {each for each in found.get(0, set()) if each.verdict == "ask"}

    @property
    def _is_budgeted(self) -> bool:
        return self.questions.rules.see("session", "totals", "files_changed")

    def _call(self) -> JsonObject:
        """The call without its paths, and without what no rule about paths can see."""
        if self.analysis is None:
            return pathless_input("Write", self.session, self.history)
        as_sent = operator_input(self.analysis, ResolvedPaths(), self.session)
        seen = [
            field for field in ("args", "commands", "opaque") if self.questions.rules.see(field)
        ]
        call = pathless_input(as_sent["tool"], self.session, self.history)
        call |= {key: as_sent[key] for key in seen}
        if self.analysis.target:
            call["args"] = {key: value for key, value in call["args"].items() if key != "file_path"}
        return call


def _is_approved(
    objection: Objection,
    name: str,
    approved: Collection[str],
    *found: Mapping[str, Iterable[Objection]],
) -> bool:
    """A folder answers for what is inside it only if it drew the same ask, which a person saw."""
    return objection.verdict == "ask" and (
        name in approved
        or any(
            _gist(other, folder) == _gist(objection, name)
            for folder in folders_above(name, approved)
            for each in found
            for other in each.get(folder, ())
        )
    )


def _gist(objection: Objection, name: str) -> Sequence[str]:
    return objection.reason.split(for_opa(name))


def _finding(objection: Objection, reason: str, path: str | None) -> ChangeFinding:
    verdict, requirement = objection.verdict, objection.requirement
    rule = f"callgate.custom.{verdict if requirement is None else 'ask'}"
    return ChangeFinding(
        verdict, reason, path, rule=rule, source="the operator's Rego", requirement=requirement
    )
