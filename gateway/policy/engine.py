"""The settings and the Rego in force, and every question that needs no sandbox."""

import asyncio
import hashlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import asdict
from functools import lru_cache
from operator import itemgetter
from typing import Any

import structlog

from gateway.core.boundary import BoundaryRules
from gateway.core.decisions import Decision
from gateway.core.errors import ConfigError
from gateway.core.grants import Grant
from gateway.core.health import Finding
from gateway.core.hosts import split_host_port
from gateway.core.network import Destination
from gateway.core.operator_files import OperatorFiles
from gateway.core.sessions import Mode, Session, Workspace
from gateway.core.tools.call import ToolCall
from gateway.core.values import JsonObject
from gateway.core.workspaces import Objections
from gateway.policy.analysis import NETWORK, outline_call, tool_names
from gateway.policy.config import HooksConfig, OpaConfig
from gateway.policy.evaluation import Ruling, read_ruling, weightiest_reason
from gateway.policy.grants import exact_command, exact_key, granted_rules
from gateway.policy.hooks import HookRunner, open_hooks
from gateway.policy.input import call_facts, operator_facts
from gateway.policy.opa import Document, Engine, open_engine
from gateway.policy.opa.lint.linter import Vetter
from gateway.policy.request import Case
from gateway.policy.rules.domains import host_subject
from gateway.policy.rules.grammar import read_rule
from gateway.policy.rules.lists import compile_lists
from gateway.policy.settings.document import BrokenSettings
from gateway.policy.settings.files import load_settings, stamp_settings
from gateway.policy.settings.layer import check_conditions
from gateway.policy.settings.session_layer import read_session_layer, require_restrictions_only
from gateway.policy.settings_cache import Compiled, Rulebook
from gateway.policy.workspace_rego import WorkspaceRego, open_workspace_rego

_DOCUMENTS_KEPT = 256

log = structlog.get_logger()


class Policy:
    """Implements SessionPolicy, BoundarySource and NetworkJudge."""

    def __init__(
        self, engine: Engine, found: WorkspaceRego, rulebook: Rulebook, hook_runner: HookRunner
    ) -> None:
        self.rulebook = rulebook
        self.hook_runner = hook_runner
        self._engine = engine
        self._found = found
        self._listeners: list[Callable[[], Awaitable[object]]] = []
        self._changed = asyncio.Event()
        self._grants_document = lru_cache(_DOCUMENTS_KEPT)(self._compile_grants)
        self._conditions_document = lru_cache(_DOCUMENTS_KEPT)(self._compile_conditions)

    @property
    def revision(self) -> str:
        """Changes with any settings file or Rego, and is the same for the same contents."""
        return _revision(self._rego_revision, self.rulebook.settings.digest)

    @property
    def _rego_revision(self) -> str:
        return f"{self._engine.revision} {self._found.revision}".rstrip()

    def on_change(self, listener: Callable[[], Awaitable[object]]) -> None:
        """Awaits `listener` after each live change of the settings or the Rego."""
        self._listeners.append(listener)

    async def findings(self) -> list[Finding]:
        settings = self.rulebook.settings
        refused = [f"{each}; its last good contents stay in force" for each in settings.problems]
        messages = [*refused, *self.rulebook.warnings(), *self.hook_runner.warnings]
        return [
            *await self._engine.findings(),
            *await self._found.findings(),
            *(Finding(part="settings", level="warning", message=each) for each in messages),
        ]

    def check_layer(self, layer: JsonObject, *, trusted: bool) -> None:
        if not trusted:
            require_restrictions_only(layer)
        read_session_layer(layer)

    async def default_mode(
        self, workspace: Workspace, layer: JsonObject | None, profile: str | None
    ) -> Mode:
        return (await self.rulebook.compiled(workspace, layer, profile)).rules.default_mode

    async def permits_mode(self, session: Session, mode: Mode) -> bool:
        compiled = await self.rulebook.for_session(session)
        return not (mode is Mode.BYPASS_PERMISSIONS and compiled.rules.disables_bypass)

    async def offered_tools(self, session: Session, tools: Iterable[str]) -> list[str]:
        document = (await self.rulebook.for_session(session)).document
        names = {tool: tool_names(tool)["deny"] for tool in tools}
        question = {"rules": document.id, "tools": names}
        answer = await self._engine.query("callgate.main.withheld_tools", question, [document])
        return [tool for tool in names if tool not in answer.result]

    async def boundary_rules(self, session: Session) -> BoundaryRules:
        compiled = await self.rulebook.for_session(session)
        own = self._found.restricts(session.workspace, "deny")
        rego_denies = own or "deny" in self._engine.custom_rules
        return compiled.boundary(planning=session.mode is Mode.PLAN, rego_denies=rego_denies)

    async def judge_connection(self, session: Session, destination: Destination) -> Decision:
        """`ask` means that the host is merely unlisted, so RequestNetwork could open it."""
        known = {name: value for name, value in asdict(destination).items() if value is not None}
        return await self._decide(session, ToolCall(tool=NETWORK, input=known))

    async def judge_fetch(self, session: Session, url: str) -> Decision:
        return await self._decide(session, ToolCall(tool="WebFetch", input={"url": url}))

    async def replay(self, session: Session, call: ToolCall, evidence: JsonObject) -> Decision:
        """Judges a recorded call under this policy, with no sandbox, hook or standing approval.

        The mode, the directory, the symlinks and what hooks said are taken from the evidence.
        """
        case = await asyncio.to_thread(Case.from_evidence, session, call, evidence)
        return (await self.rule(case, await self.rulebook.for_session(session))).decision

    async def rule(self, case: Case, compiled: Compiled) -> Ruling:
        """One query. Raises Unavailable."""
        only = itemgetter(0)
        answer, revision = await self._evaluate("callgate.main.decision", [case], compiled, only)
        return read_ruling(answer, case.outlines, revision)

    async def objections(self, session: Session, calls: Sequence[ToolCall]) -> Objections:
        """Steps 1 and 2 for many file calls at once, with no hook run and no link followed."""
        outlines = [outline_call(call, session.shell) for call in calls]
        cases = [Case(session, (outline,), hook_verdict="skipped") for outline in outlines]
        return await self.objections_to(cases, [False] * len(cases))

    async def objections_to(self, cases: Sequence[Case], need_cover: Sequence[bool]) -> Objections:
        """For a case that needs cover, having none is an objection too."""

        def batch(questions: list[JsonObject]) -> JsonObject:
            pairs = zip(questions, need_cover, strict=True)
            calls = [question.pop("call") | {"needs_cover": needs} for question, needs in pairs]
            return {"shared": questions[0], "calls": calls}

        compiled = await self.rulebook.for_session(cases[0].session)
        found, revision = await self._evaluate("callgate.transfers.grounds", cases, compiled, batch)
        return Objections([weightiest_reason(grounds) for grounds in found], revision)

    def rego_reads_args(self, workspace: Workspace) -> bool:
        engines = (self._engine, self._found.engine_for(workspace))
        return any(engine and engine.mentions("args") for engine in engines)

    async def matching(self, case: Case, rules: Sequence[str]) -> list[str]:
        """Those of `rules` that would stop the call if they were deny rules."""
        document, parameters = self._conditions_document(tuple(rules))
        facts = call_facts(case.outlines[0], case.links, parameters)
        question = {"rules": document.id, "call": facts}
        answer = await self._engine.query("callgate.main.matching_rules", question, [document])
        return [rule for rule in rules if rule.strip() in answer.result]

    async def _evaluate(
        self,
        rule: str,
        cases: Sequence[Case],
        compiled: Compiled,
        as_input: Callable[[list[JsonObject]], JsonObject],
    ) -> tuple[Any, str]:
        """The answer and its revision. The cases share a session and its grants."""
        documents = [compiled.document]
        if grants := cases[0].grants:
            documents.append(self._grants_document(grants))
        while True:
            asked_under, main = self._rego_revision, self._engine.revision
            questions = [self._question(case, compiled, documents) for case in cases]
            await self._add_workspace_objections(cases, questions)
            answer = await self._engine.query(rule, as_input(questions), documents)
            # The question holds the operator's input only if their Rego of the time needed it.
            if answer.revision == main and self._rego_revision == asked_under:
                return answer.result, _revision(asked_under, compiled.digest)

    async def _add_workspace_objections(
        self, cases: Sequence[Case], questions: Sequence[JsonObject]
    ) -> None:
        workspace = cases[0].session.workspace
        if not self._found.restricts(workspace, "deny", "ask"):
            return
        asked = [
            (question[name], operator_facts(outline, case.links, case.session))
            for case, question in zip(cases, questions, strict=True)
            for name, outline in zip(("call", "original"), case.outlines, strict=False)
        ]
        found = await self._found.objections(workspace, [facts for _, facts in asked])
        for (call, _), grounds in zip(asked, found, strict=True):
            call["workspace_objections"] = grounds

    def _question(self, case: Case, compiled: Compiled, documents: list[Document]) -> JsonObject:
        session = case.session
        question: JsonObject = {
            **{name: each.id for name, each in zip(("rules", "grants"), documents, strict=False)},
            "mode": session.mode.value,
            "hook": {"verdict": case.hook_verdict, "reason": case.hook_reason or "a hook said so"},
            "opened_hosts": [host_subject(*split_host_port(each)) for each in session.opened_hosts],
        }
        for name, outline in zip(("call", "original"), case.outlines, strict=False):
            question[name] = call_facts(outline, case.links, compiled.rules.parameters)
            if self._engine.custom_rules:
                question[name]["operator"] = operator_facts(outline, case.links, session)
        if case.grants:
            for part, facts in zip(case.outlines[0].parts, question["call"]["parts"], strict=True):
                if part.command:
                    exact = filter(None, [exact_command(part.command, case)])
                    facts["facts"] = facts["facts"] | {"exact": list(map(exact_key, exact))}
        return question

    async def _decide(self, session: Session, call: ToolCall) -> Decision:
        case = Case(session, (outline_call(call, session.shell),), hook_verdict="skipped")
        return (await self.rule(case, await self.rulebook.for_session(session))).decision

    def _compile_grants(self, grants: tuple[Grant, ...]) -> Document:
        return self._engine.document(compile_lists({"allow": list(granted_rules(grants))}, None))

    def _compile_conditions(self, texts: tuple[str, ...]) -> tuple[Document, set[str]]:
        rules = [read_rule(text, "a hook's if", restricts=True) for text in texts]
        document = self._engine.document(compile_lists({"deny": rules}, None))
        return document, {rule.parameter for rule in rules if rule.parameter}

    async def _tell_listeners(self) -> None:
        while True:
            await self._changed.wait()
            self._changed.clear()
            for listener in self._listeners:
                try:
                    await listener()
                except Exception:
                    log.exception("policy.listener_failed")


@lru_cache(16)
def _revision(rego: str, settings: str) -> str:
    return hashlib.sha256(f"{rego} {settings}".encode()).hexdigest()[:16]


@asynccontextmanager
async def open_policy(
    files: OperatorFiles, opa: OpaConfig, hooks: HooksConfig, *, outside_data: bool = False
) -> AsyncIterator[Policy]:
    """Raises ConfigError for broken settings, hooks or Rego, and Unavailable without OPA."""
    stamps = await asyncio.to_thread(stamp_settings, files)
    settings = await asyncio.to_thread(load_settings, files)
    outside_data = outside_data or bool(opa.url)
    vetter = Vetter(opa.allow_builtins, files.state_dir, outside_data=outside_data)
    async with (
        open_hooks(hooks) as hook_runner,
        open_engine(opa, files.state_dir, files.policies, vetter) as engine,
        open_workspace_rego(files, opa) as found,
    ):
        try:
            check_conditions(hook_runner.host_hooks)
        except BrokenSettings as error:
            raise ConfigError(f"{files.config_file}: {error}") from None
        rulebook = Rulebook(settings, engine)
        for warning in rulebook.warnings():
            log.warning("settings.warning", problem=warning)
        policy = Policy(engine, found, rulebook, hook_runner)
        for each in (engine, *found.engines.values()):
            each.on_change(policy._changed.set)
        tasks = [
            asyncio.create_task(rulebook.follow_edits(stamps, policy._changed.set)),
            asyncio.create_task(policy._tell_listeners()),
        ]
        try:
            yield policy
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
