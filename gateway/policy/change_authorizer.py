"""Judges what a call did to its copy, before any of it lands."""

import asyncio
from collections.abc import Collection, Sequence

from gateway.core.changes import FileChange, Snapshot
from gateway.core.copies import Approved
from gateway.core.decisions import Authorization, Decision, Stage
from gateway.core.sessions import Mode, Session
from gateway.core.text import visible
from gateway.core.tools.call import ToolCall
from gateway.core.values import JsonObject
from gateway.policy.analysis import analyse_off_loop
from gateway.policy.change_decision import ChangeFinding, decide, naming
from gateway.policy.change_facts import ChangeFacts, Suspect, change_facts, is_folder
from gateway.policy.change_rego import RegoWrites, folders_above
from gateway.policy.compiled_paths import CompiledPaths
from gateway.policy.compiled_settings import CompiledSettings
from gateway.policy.engine import PolicyEngine
from gateway.policy.evaluation import PARTS_SHOWN
from gateway.policy.path_sets import ancestors, runs
from gateway.policy.rego_paths import for_opa

_INLINE_PATHS = 200
# Each query must end well within `opa.timeout_s`.
_PATHS_PER_QUERY = 200


def approved_by(authorization: Authorization) -> Approved:
    """Nothing, unless the call asked and was approved. A standing approval names no path."""
    decision = authorization.decision
    if decision.verdict != "allow" or decision.stage is not Stage.CONFIRMATION:
        return Approved()
    return Approved(authorization.asked_reads, authorization.named_writes)


class ChangeAuthorizer:
    """Implements `core.copies.ChangeJudge`."""

    def __init__(self, policy: PolicyEngine) -> None:
        self._policy = policy

    async def judge(
        self, session: Session, snapshot: Snapshot, approved: Approved, call: ToolCall | None
    ) -> Decision:
        writes = frozenset(approved.writes)
        while True:
            settings = await self._policy.settings_cache.for_session(session)
            revision = self._policy.revision_with(settings)
            if len(snapshot.changes.files) <= _INLINE_PATHS:
                facts = change_facts(snapshot, settings.paths)
            else:
                facts = await asyncio.to_thread(change_facts, snapshot, settings.paths)
            findings = await self._built_in(session, settings, snapshot, facts, writes)
            for questions in self._policy.path_questions(session.workspace, "writes"):
                if all(each.verdict != "deny" for each in findings):
                    analysis = await analyse_off_loop(call, session.shell) if call else None
                    rego = RegoWrites(questions, session, analysis)
                    findings += await rego.findings(snapshot.changes, facts, writes)
            # What is asked depends on the Rego, so ask again if that changed meanwhile.
            if revision == self._policy.revision_with(settings):
                return decide(findings, snapshot.changes, session.mode, revision)

    async def keepable(self, session: Session, scratch: Sequence[FileChange]) -> list[FileChange]:
        if session.mode is Mode.PLAN or not scratch:
            return []
        while True:
            settings = await self._policy.settings_cache.for_session(session)
            revision = self._policy.revision_with(settings)
            denied = await asyncio.to_thread(_denied_in_scratch, scratch, settings.paths)
            for questions in self._policy.path_questions(session.workspace, "writes"):
                names = {each.path: each.path for each in scratch}
                found = await RegoWrites(questions, session).about_each(names)
                denied.update(path for path in found for o in found[path] if o.verdict == "deny")
            if revision == self._policy.revision_with(settings):
                return await asyncio.to_thread(_without, scratch, denied)

    async def _built_in(
        self,
        session: Session,
        settings: CompiledSettings,
        snapshot: Snapshot,
        facts: ChangeFacts,
        approved: Collection[str],
    ) -> list[ChangeFinding]:
        """It stops at a denial, or once nothing can be denied and enough asks are known to show."""
        findings: list[ChangeFinding] = []
        planning = session.mode is Mode.PLAN and bool(snapshot.changes)
        if planning or snapshot.concerns or not snapshot.changes.undoable:
            question = {
                "mode": session.mode.value,
                "undoable": snapshot.changes.undoable,
                "concerns": [visible(each) for each in snapshot.concerns],
            }
            found = await self._policy.change_findings(settings, question)
            findings += [_finding(each, None) for each in found]
        for run in runs(facts.suspects, _PATHS_PER_QUERY):
            enough = len(findings) >= PARTS_SHOWN and not run[0].may_be_denied
            if enough or any(each.verdict == "deny" for each in findings):
                break
            findings += await self._about_paths(settings, run, approved)
        return findings

    async def _about_paths(
        self, settings: CompiledSettings, suspects: Sequence[Suspect], approved: Collection[str]
    ) -> list[ChangeFinding]:
        """An approved folder answers only the asks that it draws itself, which a person saw."""
        above = [folders_above(each.name, approved) for each in suspects]
        folders = sorted({folder for each in above for folder in each})
        paths = [each.facts for each in suspects] + [{"name": for_opa(each)} for each in folders]
        found = await self._policy.change_findings(settings, {"paths": paths})
        seen = {
            (folders[each["path"] - len(suspects)], each.get("answered_as"))
            for each in found
            if each["path"] >= len(suspects)
        }

        def is_answered(finding: JsonObject) -> bool:
            at, ask = finding["path"], finding["verdict"] == "ask" and finding.get("answered_as")
            named = suspects[at].name in approved
            return bool(ask) and (named or any((folder, ask) in seen for folder in above[at]))

        return [
            _finding(each, suspects[each["path"]])
            for each in found
            if each["path"] < len(suspects) and not is_answered(each)
        ]


def _finding(found: JsonObject, suspect: Suspect | None) -> ChangeFinding:
    subject = f"changing {naming(suspect.name, suspect.path)} " if suspect else ""
    return ChangeFinding(
        found["verdict"],
        subject + found["reason"],
        suspect.path if suspect else None,
        Stage(found["stage"]),
        found.get("rule"),
        found.get("source"),
    )


def _denied_in_scratch(scratch: Sequence[FileChange], rules: CompiledPaths) -> set[str]:
    paths = [change.path for change in scratch]
    denied = (rules.edit_denied + rules.read_denied).covering(paths)
    return denied.union(filter(rules.guard("protected").fullmatch, paths))


def _without(scratch: Sequence[FileChange], denied: set[str]) -> list[FileChange]:
    """Leaves a set that can be applied: what is kept has its folders, and what stays has too."""
    if not denied:
        return list(scratch)
    in_the_way = {
        each.path for each in scratch if each.path in denied and each.before and not is_folder(each)
    }
    staying = {
        folder
        for each in scratch
        if each.path in denied and each.before
        for folder in ancestors(each.path)
    }
    kept = {
        each.path
        for each in scratch
        if each.path not in denied
        and in_the_way.isdisjoint(ancestors(each.path))
        and (each.path not in staying or (each.after and each.after.kind == "folder"))
    }
    needed = {
        folder
        for each in scratch
        if each.path in kept and each.after
        for folder in ancestors(each.path)
    }
    return [
        each for each in scratch if each.path in kept or (each.path in needed and not each.before)
    ]
