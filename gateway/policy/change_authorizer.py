"""Judges what a call did to its copy, before any of it lands."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from gateway.core.changes import ChangeSet, FileChange, Snapshot
from gateway.core.copies import Approved
from gateway.core.decisions import Authorization, Decision, Stage
from gateway.core.fair_share import compute, compute_if
from gateway.core.history import NO_HISTORY, History
from gateway.core.sessions import Mode, Session
from gateway.core.text import visible
from gateway.core.tools.call import ToolCall
from gateway.core.values import JsonObject
from gateway.policy.analysis import CallAnalysis, analyse_off_loop
from gateway.policy.change_decision import ChangeFinding, decide, naming
from gateway.policy.change_facts import ChangeFacts, Suspect, change_facts
from gateway.policy.change_rego import RegoWrites, folders_above
from gateway.policy.compiled_settings import CompiledSettings
from gateway.policy.engine import PolicyEngine
from gateway.policy.evaluation import PARTS_SHOWN
from gateway.policy.kept_scratch import objected_to, scratch_names, without
from gateway.policy.path_sets import runs
from gateway.policy.rego_paths import PathQuestions, for_opa
from gateway.policy.trial_grants import covering_grant

_INLINE_PATHS = 200
_INLINE_CHARACTERS = 20_000
# Each query must end well within `opa.timeout_s`.
_PATHS_PER_QUERY = 200


def approved_by(authorization: Authorization) -> Approved:
    """Nothing, unless the call asked and was approved. A standing approval names no path."""
    decision, history = authorization.decision, authorization.evidence.get("history", {})
    if decision.verdict != "allow" or decision.stage is not Stage.CONFIRMATION:
        return Approved(history=history)
    reads, writes = authorization.asked_reads, authorization.named_writes
    return Approved(reads, writes, history=history, requirement=decision.requirement)


class ChangeAuthorizer:
    """Implements `core.copies.ChangeJudge`."""

    def __init__(self, policy: PolicyEngine) -> None:
        self._policy = policy

    async def judge(
        self, session: Session, snapshot: Snapshot, approved: Approved, call: ToolCall | None
    ) -> Decision:
        writes, trial, changes = frozenset(approved.writes), approved.trial, snapshot.changes
        grant = None
        if trial and trial.granted:
            grant = await compute_if(
                _is_large(snapshot), session.tenant, covering_grant, trial, snapshot.changes
            )
        tried = {"alone": trial.alone, "granted": grant is not None} if trial else None
        as_it_is = await self._policy.histories.of(session)
        while True:
            settings = await self._policy.settings_cache.for_session(session)
            revision = self._policy.revision_with(settings)
            facts = await _facts(session, snapshot, settings)
            findings = await self._about_the_set(session, settings, snapshot, tried)
            findings = await self._built_in(session, settings, facts, writes, findings)
            for questions in self._questions(session, settings):
                if all(each.verdict != "deny" for each in findings):
                    analysis = (
                        await analyse_off_loop(session.tenant, call, session.shell)
                        if call
                        else None
                    )
                    history = _before_changes(as_it_is, snapshot, approved, call)
                    before = History.from_stored(approved.history)
                    rego = self._rego(questions, session, history, analysis, before)
                    found = await rego.findings(changes, facts, writes, approved.requirement)
                    if session.staged:
                        found = await _not_put_off(found, rego, changes, facts)
                    findings += found
            # What is asked depends on the Rego, so ask again if that changed meanwhile.
            if revision == self._policy.revision_with(settings):
                await self._policy.cite(session, settings)
                decision = decide(findings, snapshot.changes, session.mode, revision)
                grant_ids = (grant,) if grant and decision.verdict == "allow" else ()
                found_out = {"trial": bool(trial), "grant_ids": grant_ids, "basis": as_it_is}
                return decision.model_copy(update=found_out)

    async def required(self, session: Session, snapshot: Snapshot) -> Decision | None:
        if not self._policy.path_questions(session.workspace, "writes"):
            return None
        history = await self._policy.histories.of(session)
        history = _before_changes(history, snapshot, Approved(already_counted=True), None)
        while True:
            settings = await self._policy.settings_cache.for_session(session)
            revision, findings = self._policy.revision_with(settings), list[ChangeFinding]()
            facts = await _facts(session, snapshot, settings)
            for questions in self._questions(session, settings):
                rego = self._rego(questions, session, history)
                found = await rego.findings(snapshot.changes, facts, past_denials=True)
                findings += filter(_binds_people, found)
            if revision == self._policy.revision_with(settings):
                await self._policy.cite(session, settings)
                # A person decides here, so a mode that forbids questions has no say.
                decision = decide(findings, snapshot.changes, Mode.DEFAULT, revision)
                return decision if findings else None

    async def keepable(self, session: Session, snapshot: Snapshot) -> list[FileChange]:
        if session.mode is Mode.PLAN or not snapshot.scratch:
            return []
        # They would reach later sessions with nobody shown them.
        if (await self._policy.entry_rules(session)).confidential:
            return []
        names = await compute(session.tenant, scratch_names, snapshot)
        while True:
            settings = await self._policy.settings_cache.for_session(session)
            revision = self._policy.revision_with(settings)
            refused = await compute(session.tenant, objected_to, snapshot, names, settings.paths)
            for questions in self._questions(session, settings):
                rego = self._rego(questions, session, await self._policy.histories.of(session))
                found = await rego.about_each({name: name for name in names})
                refused.update(path for name in found if found[name] for path in names[name])
            if revision == self._policy.revision_with(settings):
                return await compute(session.tenant, without, snapshot.scratch, refused)

    def _questions(self, session: Session, settings: CompiledSettings) -> list[PathQuestions]:
        ignores_case = settings.paths.ignores_case
        return self._policy.path_questions(session.workspace, "writes", ignores_case=ignores_case)

    def _rego(
        self,
        questions: PathQuestions,
        session: Session,
        history: History,
        analysis: CallAnalysis | None = None,
        before: History = NO_HISTORY,
    ) -> RegoWrites:
        now, then = (self._policy.history_for(questions.runtime, it) for it in (history, before))
        return RegoWrites(questions, session, analysis, now, then)

    async def _about_the_set(
        self,
        session: Session,
        settings: CompiledSettings,
        snapshot: Snapshot,
        trial: JsonObject | None,
    ) -> list[ChangeFinding]:
        planning = session.mode is Mode.PLAN and bool(snapshot.changes)
        if not (planning or trial or snapshot.concerns or not snapshot.changes.undoable):
            return []
        question = {
            "mode": session.mode.value,
            "staged": session.staged,
            "undoable": snapshot.changes.undoable,
            "concerns": [visible(each) for each in snapshot.concerns],
            **({"trial": trial} if trial else {}),
        }
        found = await self._policy.change_findings(session, settings, question)
        return [_finding(each, None) for each in found]

    async def _built_in(
        self,
        session: Session,
        settings: CompiledSettings,
        facts: ChangeFacts,
        approved: Collection[str],
        findings: list[ChangeFinding],
    ) -> list[ChangeFinding]:
        """It stops at a denial, or once nothing can be denied and enough asks are known to show."""
        for run in runs(facts.suspects, _PATHS_PER_QUERY):
            enough = len(findings) >= PARTS_SHOWN and not run[0].may_be_denied
            if enough or any(each.verdict == "deny" for each in findings):
                break
            findings += await self._about_paths(session, settings, run, approved)
        return findings

    async def _about_paths(
        self,
        session: Session,
        settings: CompiledSettings,
        suspects: Sequence[Suspect],
        approved: Collection[str],
    ) -> list[ChangeFinding]:
        """An approved folder answers only the asks that it draws itself, which a person saw."""
        above = [folders_above(each.name, approved) for each in suspects]
        folders = sorted({folder for each in above for folder in each})
        paths = [each.facts for each in suspects] + [{"name": for_opa(each)} for each in folders]
        question = {"paths": paths, "staged": session.staged}
        found = await self._policy.change_findings(session, settings, question)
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


async def _facts(session: Session, snapshot: Snapshot, settings: CompiledSettings) -> ChangeFacts:
    is_heavy = _is_large(snapshot)
    return await compute_if(is_heavy, session.tenant, change_facts, snapshot, settings.paths)


def _is_large(snapshot: Snapshot) -> bool:
    changes = snapshot.changes
    names = [each.path for each in changes.files[: _INLINE_PATHS + 1]]
    in_git = sum(len(each.refs) + len(each.index) for each in changes.repositories)
    others = in_git + len(snapshot.over_hidden) + sum(map(len, snapshot.aliases.values()))
    return len(names) + others > _INLINE_PATHS or sum(map(len, names)) > _INLINE_CHARACTERS


async def _not_put_off(
    found: list[ChangeFinding], rego: RegoWrites, changes: ChangeSet, facts: ChangeFacts
) -> list[ChangeFinding]:
    """A staged session's asks wait until its work is applied, and are put to the rules again then.

    No call or sender is known by then, so a requirement that depends on them cannot wait.
    """
    later: list[ChangeFinding] = []
    if any(each.requirement for each in found):
        session = rego.session
        agent = session.agents[0] if session.agents else session.opener or session.principal
        at_apply = replace(rego, session=session.as_seen_by(agent), analysis=None)
        later = await at_apply.findings(changes, facts)
    again = {(each.path, each.requirement) for each in later if each.requirement}
    at_once = [each for each in found if (each.path, each.requirement) not in again]
    return [each for each in at_once if each.verdict == "deny" or each.requirement]


def _binds_people(finding: ChangeFinding) -> bool:
    cannot_be_enforced = finding.verdict == "deny" and finding.requirement is not None
    return cannot_be_enforced or bool(finding.requirement)


def _before_changes(
    history: History, snapshot: Snapshot, approved: Approved, call: ToolCall | None
) -> History:
    """Neither the changes nor the call that made them count themselves."""
    if approved.already_counted:
        history = history.plus(files_changed=-len(snapshot.changes.listed()))
    return history.without_own_call() if call else history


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
