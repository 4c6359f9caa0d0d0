"""Takes a call through hooks, settings, mode and confirmation, short of asking a person."""

import time
from collections.abc import Sequence
from dataclasses import replace

import structlog

from gateway.core.authorizer import Gate
from gateway.core.binding import Binding
from gateway.core.decisions import Authorization, Stage
from gateway.core.grants import GrantSource
from gateway.core.health import Finding
from gateway.core.sandbox import Sandboxes
from gateway.core.sessions import WORKSPACE_ROOT, Session
from gateway.core.text import visible
from gateway.core.tools.builtin import TOOLS
from gateway.core.tools.call import UPSTREAM_PREFIX, DefinitionSource, ToolCall, ToolResult
from gateway.policy.analysis import analyse_off_loop
from gateway.policy.binding import bind
from gateway.policy.engine import PolicyEngine
from gateway.policy.evaluation import Evaluation
from gateway.policy.grants import offer_grants
from gateway.policy.hooks import HookOutcome, Hooks, missing_programs
from gateway.policy.input import operator_input
from gateway.policy.request import PolicyRequest
from gateway.policy.resolved_paths import ResolvedPaths, resolve_paths, uses_of
from gateway.policy.settings_cache import Compiled

_ONLY_A_PERSON_ALLOWS = {name for name, spec in TOOLS.items() if spec.needs_person}
_REDEFINED = "its server changed the tool's definition"

log = structlog.get_logger()


class CallAuthorizer:
    """Implements `core.permissions.Judge`."""

    def __init__(
        self,
        policy: PolicyEngine,
        sandboxes: Sandboxes,
        grants: GrantSource,
        definitions: DefinitionSource | None = None,
    ) -> None:
        self._policy = policy
        self._sandboxes = sandboxes
        self._grants = grants
        self._definitions = definitions

    async def authorize(
        self, session: Session, call: ToolCall, call_id: str, until_claimed: Gate | None = None
    ) -> Authorization:
        compiled = await self._policy.settings_cache.for_session(session)
        hooks = self._hooks(compiled)
        if until_claimed and not self._only_reads(hooks, session, call):
            await until_claimed()
            return await self.authorize(session, call, call_id)
        began = time.time_ns()
        said = await hooks.pre_tool_use(session, call, call_id)
        hooks_ended = time.time_ns()
        request = await self._request_after(said, session, call)
        evaluation = await self._policy.evaluate(request, compiled)
        ruled = time.time_ns()
        # One query answers for the settings and the mode together.
        timings = {
            Stage.HOOKS: (began, hooks_ended),
            Stage.SETTINGS: (hooks_ended, ruled),
            Stage.MODE: (ruled, ruled),
        }
        authorization = _authorization(*await self._with_grants(request, evaluation, compiled))
        if authorization.decision.verdict == "ask":
            answer = await hooks.permission_request(session, authorization.call, call_id)
            authorization = await self._answered(authorization, answer, session, call, compiled)
        if authorization.decision.verdict == "ask":
            binding = await self._bind(session, authorization.call, compiled)
            authorization = authorization.model_copy(update={"binding": binding})
        timings[Stage.CONFIRMATION] = (ruled, time.time_ns())
        notes = (*said.notes, *authorization.notes)
        return authorization.model_copy(update={"notes": notes, "timings": timings})

    async def check(
        self, session: Session, call: ToolCall, *, explain: bool = False
    ) -> Authorization:
        compiled = await self._policy.settings_cache.for_session(session)
        request = replace(await self._request(session, [call]), hook_verdict="skipped")
        evaluation = await self._policy.evaluate(request, compiled)
        authorization = _authorization(*await self._with_grants(request, evaluation, compiled))
        if not explain:
            return authorization
        seen = operator_input(request.analyses[0], request.resolved_paths, session)
        return authorization.model_copy(update={"policy_input": seen})

    async def recheck(
        self, session: Session, approved: Authorization, original: ToolCall
    ) -> Authorization:
        calls = [approved.call] if approved.call == original else [approved.call, original]
        request = replace(await self._request(session, calls), hook_verdict="skipped")
        compiled = await self._policy.settings_cache.for_session(session)
        evaluation = await self._policy.evaluate(request, compiled)
        today = _authorization(request, evaluation)
        if evaluation.step == 1:
            return today
        change = None
        if today.target != approved.target:
            change = f"the path led to {approved.target} and now leads to {today.target}"
        elif approved.definition != (await self._with_definition(request)).definition:
            change = _REDEFINED
        elif approved.binding is not None:
            change = (await self._bind(session, approved.call, compiled)).change_since(
                approved.binding
            )
        decision = approved.decision.model_copy(
            update={"policy_revision": today.decision.policy_revision}
        )
        if change:
            reason = f"{visible(change)} while the call waited for approval; send it again"
            decision = decision.confirmed("deny", reason)
        return approved.model_copy(update={"decision": decision, "outdated": bool(change)})

    async def after_call(
        self,
        session: Session,
        authorization: Authorization,
        call_id: str,
        result: ToolResult,
        ms: float,
    ) -> ToolResult:
        hooks = await self._hooks_if_possible(session)
        if hooks is None:
            return result
        return await hooks.after_call(session, authorization.call, call_id, result, ms)

    async def announce(self, session: Session, authorization: Authorization) -> None:
        if hooks := await self._hooks_if_possible(session):
            message = (
                f"{authorization.call.tool} needs your approval: {authorization.decision.reason}"
            )
            await hooks.notify(session, message)

    async def hook_findings(self, session: Session) -> list[Finding]:
        """For `doctor`: the session's hooks whose programs its sandbox lacks."""
        hooks = (await self.hooks_of(session)).all
        if not any(hook.in_sandbox for hook in hooks):
            return []
        async with self._sandboxes.use(session) as sandbox:
            return await missing_programs(hooks, sandbox)

    async def hooks_of(self, session: Session) -> Hooks:
        return self._hooks(await self._policy.settings_cache.for_session(session))

    async def _bind(self, session: Session, call: ToolCall, compiled: Compiled) -> Binding:
        analysis = await analyse_off_loop(call, session.shell)
        return await bind(self._sandboxes, session, analysis, compiled.rules.boundary.env)

    def _only_reads(self, hooks: Hooks, session: Session, call: ToolCall) -> bool:
        """Judging it would run no hook, start no sandbox and reach no outside server."""
        return (
            self._sandboxes.is_running(session.id)
            and not call.tool.startswith(UPSTREAM_PREFIX)
            and not hooks.wants("PreToolUse", call.tool)
            and not hooks.wants("PermissionRequest", call.tool)
        )

    def _hooks(self, compiled: Compiled) -> Hooks:
        return self._policy.hook_runner.bind(compiled.rules.hooks, self._match, self._sandboxes)

    async def _hooks_if_possible(self, session: Session) -> Hooks | None:
        try:
            return await self.hooks_of(session)
        except Exception:
            log.exception("hook.not_selected", session_id=session.id)
            return None

    async def _match(self, session: Session, call: ToolCall, rules: Sequence[str]) -> list[str]:
        return await self._policy.matching(await self._request(session, [call]), rules)

    async def _request_after(
        self, said: HookOutcome, session: Session, sent: ToolCall
    ) -> PolicyRequest:
        calls = [said.rewritten, sent] if said.rewritten else [sent]
        request = await self._request(session, calls)
        return replace(request, hook_verdict=said.verdict, hook_reason=said.reason)

    async def _request(self, session: Session, calls: Sequence[ToolCall]) -> PolicyRequest:
        analyses = tuple([await analyse_off_loop(call, session.shell) for call in calls])
        if not (uses := uses_of(analyses)):
            return PolicyRequest(session, analyses, ResolvedPaths())
        async with self._sandboxes.use(session) as sandbox:
            return PolicyRequest(session, analyses, await resolve_paths(sandbox, uses))

    async def _with_definition(self, request: PolicyRequest) -> PolicyRequest:
        call = request.analyses[0].call
        if self._definitions is None or not call.tool.startswith(UPSTREAM_PREFIX):
            return request
        return replace(
            request, definition=await self._definitions.current_digest(request.session, call)
        )

    async def _with_real_folders(self, request: PolicyRequest) -> PolicyRequest:
        """An exact grant holds for a folder, and not for a link that later takes its name."""
        commands = (part.command for part in request.analyses[0].parts if part.command)
        named = {folder for command in commands for folder in command.directories if folder}
        if not (folders := sorted(named - {WORKSPACE_ROOT})):
            return request
        async with self._sandboxes.use(request.session) as sandbox:
            real = dict(zip(folders, await sandbox.resolve(folders), strict=True))
        return replace(
            request,
            resolved_paths=replace(
                request.resolved_paths, resolved={**request.resolved_paths.resolved, **real}
            ),
        )

    async def _with_grants(
        self, request: PolicyRequest, evaluation: Evaluation, compiled: Compiled
    ) -> tuple[PolicyRequest, Evaluation]:
        if evaluation.decision.verdict != "deny":
            request = await self._with_definition(request)
        if not evaluation.not_allowed:
            return request, evaluation
        request = await self._with_real_folders(request)
        grants = [
            grant
            for grant in await self._grants.in_force(request.session)
            if all(rule.definition in (None, request.definition) for rule in grant.rules)
        ]
        if not grants:
            return request, evaluation
        request = replace(request, grants=tuple(grants))
        return request, await self._policy.evaluate(request, compiled)

    async def _answered(
        self,
        asking: Authorization,
        answer: HookOutcome,
        session: Session,
        sent: ToolCall,
        compiled: Compiled,
    ) -> Authorization:
        """Applies what PermissionRequest hooks said about an ask."""
        if answer.verdict not in ("allow", "deny") or (
            answer.verdict == "allow" and sent.tool in _ONLY_A_PERSON_ALLOWS
        ):
            return asking
        if answer.verdict == "allow" and answer.rewritten:
            request = await self._with_definition(await self._request_after(answer, session, sent))
            asking = _authorization(request, await self._policy.evaluate(request, compiled))
            if asking.decision.verdict != "allow":
                return asking
        reason = answer.reason or "a PermissionRequest hook said so"
        decision = asking.decision.confirmed(answer.verdict, reason)
        return asking.model_copy(update={"decision": decision, "notes": answer.notes})


def _authorization(request: PolicyRequest, evaluation: Evaluation) -> Authorization:
    analysis, decision = request.analyses[0], evaluation.decision
    asking = [analysis.parts[each] for each in evaluation.not_allowed if decision.verdict == "ask"]
    exact, wider = offer_grants(request, asking)
    return Authorization(
        decision=decision,
        call=analysis.call,
        target=analysis.target and request.resolved_paths.real(analysis.target),
        definition=request.definition,
        confine_to_reading=evaluation.confine_to_reading,
        exact_grant=exact,
        wider_grant=wider,
        evidence=request.evidence(evaluation.decisive_paths),
    )
