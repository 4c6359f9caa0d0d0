"""The settings and the Rego in force, and the queries to OPA that use them."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import asdict, replace
from operator import itemgetter
from typing import Any, get_args

import structlog

from gateway.core.boundary import BoundaryRules
from gateway.core.bounded import MB, memoized, size_of
from gateway.core.copies import Labels
from gateway.core.decisions import Decision
from gateway.core.errors import NotFound
from gateway.core.fair_share import compute, compute_if
from gateway.core.grants import Grant
from gateway.core.health import Finding
from gateway.core.history import (
    NO_HISTORY,
    Histories,
    History,
    HistoryParts,
    of_workspace,
)
from gateway.core.network import Destination
from gateway.core.revisions import PolicySource, RevisionRecorder
from gateway.core.sessions import Mode, Session, Workspace
from gateway.core.tools.call import ToolCall
from gateway.core.values import JsonObject
from gateway.core.workspaces import Objections
from gateway.policy.analysis import NETWORK, analyse_call, tool_names
from gateway.policy.compiled_settings import CompiledSettings
from gateway.policy.entry_rules import EntryRulesCache, SessionEntryRules
from gateway.policy.evaluation import Evaluation, most_severe_reason, read_evaluation
from gateway.policy.grants import granted_rules
from gateway.policy.hooks import HookRunner
from gateway.policy.input import call_facts, operator_facts
from gateway.policy.opa import Document, OpaRuntime
from gateway.policy.opa.bundle import digest
from gateway.policy.opa.lint.path_rules import PathField
from gateway.policy.pushes import SHOWING_A_PUSH
from gateway.policy.question import question_about
from gateway.policy.rego_paths import PathQuestions
from gateway.policy.remembering import Basis, adding_labels, with_own_labels
from gateway.policy.request import PolicyRequest
from gateway.policy.revisions import Revisions
from gateway.policy.rules.grammar import read_rule
from gateway.policy.rules.lists import compile_lists
from gateway.policy.settings.session_layer import require_restrictions_only
from gateway.policy.settings_cache import SettingsCache
from gateway.policy.workspace_rego import WorkspaceRego

_DOCUMENTS_BYTES = 16 * MB
_INLINE_PARTS = 200
_PATH_FIELDS = get_args(PathField)

log = structlog.get_logger()


class PolicyEngine:
    """Implements SessionPolicy, BoundarySource, EntrySource and NetworkAuthorizer."""

    def __init__(
        self,
        runtime: OpaRuntime,
        found: WorkspaceRego,
        settings_cache: SettingsCache,
        hook_runner: HookRunner,
        histories: Histories,
    ) -> None:
        self.histories = histories
        self.settings_cache = settings_cache
        self.hook_runner = hook_runner
        self._runtime = runtime
        self._found = found
        self._revisions = Revisions(runtime, found, settings_cache.for_session)
        self._listeners: list[Callable[[], Awaitable[object]]] = []
        self._changed = asyncio.Event()
        self._entry_rules = EntryRulesCache()
        by_grants = memoized(_DOCUMENTS_BYTES, lambda made, grants: made.size + size_of(grants))
        by_texts = memoized(_DOCUMENTS_BYTES, lambda made, texts: made[0].size + size_of(texts))
        self._grants_document = by_grants(self._compile_grants)
        self._conditions_document = by_texts(self._compile_conditions)

    @property
    def revision(self) -> str:
        """Changes with any settings file or Rego. A decision cites only its own session's."""
        regos = (each.revision for each in (self._runtime, *self._found.runtimes.values()))
        return digest(" ".join((*regos, self.settings_cache.settings.digest)))[:16]

    def record_revisions(self, recorder: RevisionRecorder) -> None:
        """Call it before the first decision."""
        self._revisions.record_with(recorder)

    def rego_revision_for(self, workspace: Workspace) -> tuple[str, str | None]:
        own = self._found.runtime_for(workspace)
        return self._runtime.revision, own.revision if own else None

    def history_parts(self, session: Session) -> HistoryParts:
        """What the Rego that applies to the session can read of its history."""
        own = self._found.runtime_for(session.workspace)
        return (
            self._runtime.history_parts | own.history_parts if own else self._runtime.history_parts
        )

    def history_for(self, runtime: OpaRuntime, history: History) -> JsonObject:
        """What one OPA's Rego gets of a history, as fields of `input.session`."""
        seen = history if runtime is self._runtime else history.seen_by_workspace()
        return seen.as_input(runtime.history_parts)

    def on_change(self, listener: Callable[[], Awaitable[object]]) -> None:
        """Awaits `listener` after each live change of the settings or the Rego."""
        self._listeners.append(listener)

    async def findings(self) -> list[Finding]:
        refused = self._refused_settings
        messages = [*refused, *self.settings_cache.warnings(), *self.hook_runner.warnings]
        return [
            *await self._runtime.findings(),
            *await self._found.findings(),
            *(Finding(part="settings", level="warning", message=each) for each in messages),
        ]

    @property
    def refused_edits(self) -> list[str]:
        """The findings that mean that a file is not in force as it is written."""
        return [*self._refused_settings, *filter(None, [self._runtime.refused_edit])]

    @property
    def _refused_settings(self) -> list[str]:
        problems = self.settings_cache.settings.problems
        return [f"{each}; its last good contents stay in force" for each in problems]

    def operators_sources(self) -> tuple[PolicySource, ...]:
        """The texts that apply to every session."""
        bundle, settings = self._runtime.bundle, self.settings_cache.settings
        rego = bundle.built_in.as_source("built_in"), bundle.operator.as_source("rego")
        return tuple(each for each in (*rego, settings.source(None, None)) if each.files)

    def check_layer(self, layer: JsonObject, *, trusted: bool) -> None:
        if not trusted:
            require_restrictions_only(layer)

    async def default_mode(
        self, workspace: Workspace, layer: JsonObject | None, profile: str | None
    ) -> Mode:
        return (await self.settings_cache.compiled(workspace, layer, profile)).default_mode

    async def permits_mode(self, session: Session, mode: Mode) -> bool:
        compiled = await self.settings_cache.for_session(session)
        return not (mode is Mode.BYPASS_PERMISSIONS and compiled.disables_bypass)

    async def offered_tools(self, session: Session, tools: Iterable[str]) -> list[str]:
        document = (await self.settings_cache.for_session(session)).document
        names = {tool: tool_names(tool)["deny"] for tool in tools}
        question = {"rules": document.id, "tools": names}
        answer = await self._runtime.query(
            "callgate.main.withheld_tools", question, [document], tenant=session.tenant
        )
        return [tool for tool in names if tool not in answer.result]

    async def boundary_rules(self, session: Session) -> BoundaryRules:
        compiled = await self.settings_cache.for_session(session)
        in_rego = tuple(f for f in _PATH_FIELDS if self.path_questions(session.workspace, f))
        return compiled.boundary_for(planning=session.mode is Mode.PLAN, rego_judges=in_rego)

    async def entry_rules(self, session: Session) -> SessionEntryRules:
        compiled = await self.settings_cache.for_session(session)
        own = self._found.runtime_for(session.workspace)
        history = NO_HISTORY
        runtimes = self._runtimes(session.workspace)
        if any(each.history_parts or "labels" in each.custom_rules for each in runtimes):
            history = await self.histories.of(session)
        if history.labels:
            # No file may enter for a label while a connection that the label denies is still open.
            await self.histories.label(session, ())
        return self._entry_rules.for_session(session, history, compiled, self._runtime, own)

    async def label(self, session: Session, labels: Labels) -> bool:
        try:
            await self.histories.label(session, labels)
        except NotFound:
            return False
        return True

    def revision_with(self, compiled: CompiledSettings) -> str:
        """The same for the same texts. A decision takes it from `cite` instead."""
        return self._revisions.id_of(compiled.host_path, compiled.digest)

    async def cite(self, session: Session, compiled: CompiledSettings) -> str:
        """`revision_with`, once the audit log has that revision's text. Raises Unavailable."""
        return await self._revisions.cite(session, compiled)

    def path_questions(
        self, workspace: Workspace, field: PathField, *, ignores_case: bool = False
    ) -> list[PathQuestions]:
        """One for the operator's Rego and one for the workspace's, if they can see such paths."""
        runtimes = self._runtimes(workspace)
        return [
            PathQuestions(each, field, ignores_case) for each in runtimes if each.path_rules[field]
        ]

    async def change_findings(
        self, session: Session, compiled: CompiledSettings, facts: JsonObject
    ) -> list[JsonObject]:
        """What `policies/changes.rego` finds. Raises Unavailable."""
        question = facts | {"rules": compiled.document.id}
        rule = "callgate.changes.findings"
        answer = await self._runtime.query(
            rule, question, [compiled.document], tenant=session.tenant
        )
        return list(answer.result)

    async def judge_connection(self, session: Session, destination: Destination) -> Decision:
        known = {name: value for name, value in asdict(destination).items() if value is not None}
        return await self._decide(session, ToolCall(tool=NETWORK, input=known))

    async def judges_pushes(self, session: Session) -> bool:
        if any(self.may_read(session.workspace, (field,)) for field in SHOWING_A_PUSH):
            return True
        return bool((await self.settings_cache.for_session(session)).push_rules)

    async def judge_fetch(self, session: Session, url: str) -> Decision:
        return await self._decide(session, ToolCall(tool="WebFetch", input={"url": url}))

    async def replay(self, session: Session, call: ToolCall, evidence: JsonObject) -> Decision:
        """Judges a recorded call under this policy, with no sandbox, hook or standing approval.

        The mode, the directory, the symlinks and what hooks said are taken from the evidence.
        """
        request = await compute(
            session.tenant, PolicyRequest.from_evidence, session, call, evidence
        )
        return (
            await self.evaluate(request, await self.settings_cache.for_session(session))
        ).decision

    async def evaluate(self, request: PolicyRequest, compiled: CompiledSettings) -> Evaluation:
        """One OPA query for the settings and the mode, and one more if the call adds a label.

        Raises Unavailable.
        """

        async def judge(history: History) -> Evaluation:
            rule, asked = "callgate.main.decision", [replace(request, history=history)]
            answer, revision = await self._query(rule, asked, compiled, itemgetter(0))
            evaluation = read_evaluation(answer, request.analyses, revision)
            parts = self.history_parts(request.session)
            evaluation = replace(evaluation, history=history, history_parts=parts)
            return adding_labels(evaluation, [*answer["labels"], *request.labels])

        return await with_own_labels(judge, await self._history_of(request))

    async def objections(self, session: Session, calls: Sequence[ToolCall]) -> Objections:
        """Finds deny and ask rules for many file calls at once, with no hooks and no symlinks."""
        analyses = [analyse_call(call, session.shell) for call in calls]
        requests = [
            PolicyRequest(session, (analysis,), hook_verdict="skipped") for analysis in analyses
        ]
        return await self.objections_to(requests, [False] * len(requests))

    async def objections_to(
        self, requests: Sequence[PolicyRequest], need_allow: Sequence[bool]
    ) -> Objections:
        """Where `need_allow` is true, it is also an objection that nothing allows the request."""

        def batch(questions: list[JsonObject]) -> JsonObject:
            pairs = zip(questions, need_allow, strict=True)
            calls = [question.pop("call") | {"needs_allow": needs} for question, needs in pairs]
            return {"shared": questions[0], "calls": calls}

        compiled = await self.settings_cache.for_session(requests[0].session)
        found, revision = await self._query(
            "callgate.transfers.findings", requests, compiled, batch
        )
        return Objections([most_severe_reason(findings) for findings in found], revision)

    def rego_reads_args(self, workspace: Workspace) -> bool:
        return self.may_read(workspace, ("args",))

    def may_read(self, workspace: Workspace, path: tuple[str, ...]) -> bool:
        """Whether the Rego may read this part of `input`. When in doubt, it is True."""
        return any(runtime.mentions(*path) for runtime in self._runtimes(workspace))

    async def matching(self, request: PolicyRequest, rules: Sequence[str]) -> list[str]:
        """Those of `rules` that would stop the call if they were deny rules."""
        document, parameters = self._conditions_document(tuple(rules))
        facts = call_facts(request.analyses[0], request.resolved_paths, parameters)
        question = {"rules": document.id, "call": facts}
        answer = await self._runtime.query(
            "callgate.main.matching_rules", question, [document], tenant=request.session.tenant
        )
        return [rule for rule in rules if rule.strip() in answer.result]

    def _runtimes(self, workspace: Workspace) -> tuple[OpaRuntime, ...]:
        own = self._found.runtime_for(workspace)
        return (self._runtime, own) if own else (self._runtime,)

    async def _query(
        self,
        rule: str,
        requests: Sequence[PolicyRequest],
        compiled: CompiledSettings,
        as_input: Callable[[list[JsonObject]], JsonObject],
    ) -> tuple[Any, str]:
        """The answer and its policy revision. The requests share a session and its grants."""
        documents = [compiled.document]
        if grants := requests[0].grants:
            documents.append(self._grants_document(grants))
        tenant, large = requests[0].session.tenant, sum(map(_size, requests)) > _INLINE_PARTS

        def questions_about() -> list[JsonObject]:
            return [question_about(each, compiled, documents, self._runtime) for each in requests]

        while True:
            asked_under, main = self.revision_with(compiled), self._runtime.revision
            questions = await compute_if(large, tenant, questions_about)
            history = await self._history_of(requests[0])
            if seen := self.history_for(self._runtime, history):
                questions[0]["history"] = seen
            await self._add_workspace_answers(requests, questions, history, compiled)
            answer = await self._runtime.query(rule, as_input(questions), documents, tenant=tenant)
            # What a question holds depends on the Rego, so ask again if that changed meanwhile.
            if answer.revision == main and self.revision_with(compiled) == asked_under:
                return answer.result, await self.cite(requests[0].session, compiled)

    async def _history_of(self, request: PolicyRequest) -> History:
        return request.history or await self.histories.of(request.session)

    async def _add_workspace_answers(
        self,
        requests: Sequence[PolicyRequest],
        questions: Sequence[JsonObject],
        history: History,
        compiled: CompiledSettings,
    ) -> None:
        workspace = requests[0].session.workspace
        own = self._found.runtime_for(workspace)
        if own is None or not self._found.restricts(workspace, "deny", "ask", "labels"):
            return
        reasons, respell = own.history_reasons, own.respeller(compiled.paths.ignores_case)
        asked = [
            (
                question[name],
                operator_facts(analysis, request.resolved_paths, request.session, reasons, respell),
            )
            for request, question in zip(requests, questions, strict=True)
            for name, analysis in zip(("call", "original"), request.analyses, strict=False)
        ]
        seen = self.history_for(own, history)
        found = await self._found.answers(workspace, [facts for _, facts in asked], seen)
        for (call, _), answer in zip(asked, found, strict=True):
            call["workspace_objections"] = answer["objections"]
            call["workspace_labels"] = list(map(of_workspace, answer["labels"]))

    async def _decide(self, session: Session, call: ToolCall) -> Decision:
        """For what a running call does."""
        history = (await self.histories.of(session)).without_own_call()
        analyses = (analyse_call(call, session.shell),)
        request = PolicyRequest(session, analyses, hook_verdict="skipped", history=history)
        evaluation = await self.evaluate(request, await self.settings_cache.for_session(session))
        return evaluation.decision.model_copy(update={"basis": Basis(request, evaluation)})

    def _compile_grants(self, grants: tuple[Grant, ...]) -> Document:
        return self._runtime.document(compile_lists({"allow": list(granted_rules(grants))}, None))

    def _compile_conditions(self, texts: tuple[str, ...]) -> tuple[Document, set[str]]:
        rules = [read_rule(text, "a hook's if", restricts=True) for text in texts]
        document = self._runtime.document(compile_lists({"deny": rules}, None))
        return document, {rule.parameter for rule in rules if rule.parameter}

    def note_change(self) -> None:
        self._changed.set()

    async def tell_listeners(self) -> None:
        """Runs for as long as the policy is open."""
        while True:
            await self._changed.wait()
            self._changed.clear()
            for listener in (*self._listeners, self._revisions.record_edit):
                try:
                    await listener()
                except Exception:
                    log.exception("policy.listener_failed")


def _size(request: PolicyRequest) -> int:
    """How many commands and paths it has."""
    parts = (part for analysis in request.analyses for part in analysis.parts)
    matches = sum(map(len, request.resolved_paths.expanded.values()))
    # Each ref of a push is judged as several commands.
    call = request.analyses[0].call
    refs = (call.input.get("push") or {}).get("refs", ()) if call.tool == NETWORK else ()
    return matches + 20 * len(refs) + sum(1 + len(part.paths) for part in parts)
