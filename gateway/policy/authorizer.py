"""Takes a call through hooks, settings, mode and confirmation, short of asking a person."""

import time
from collections.abc import Sequence
from dataclasses import replace

import structlog

from gateway.core.authorizer import Gate
from gateway.core.binding import Binding
from gateway.core.decisions import Judgement, Stage
from gateway.core.grants import GrantSource
from gateway.core.health import Finding
from gateway.core.sandbox import Sandboxes
from gateway.core.sessions import WORKSPACE_ROOT, Session
from gateway.core.text import visible
from gateway.core.tools.call import OUTSIDE_PREFIX, DefinitionSource, ToolCall, ToolResult
from gateway.policy.analysis import outline_aside
from gateway.policy.binding import bind
from gateway.policy.engine import Policy
from gateway.policy.evaluation import Ruling
from gateway.policy.grants import offer_grants
from gateway.policy.hooks import HookOutcome, Hooks, missing_programs
from gateway.policy.input import operator_input
from gateway.policy.request import Case
from gateway.policy.resolved_paths import Links, follow_links, uses_of
from gateway.policy.settings_cache import Compiled

_ONLY_A_PERSON_ALLOWS = ("ExitPlanMode", "RequestNetwork", "ConnectServer")
_REDEFINED = "its server changed the tool's definition"

log = structlog.get_logger()


class Permissions:
    """Implements `core.permissions.Judge`."""

    def __init__(
        self,
        policy: Policy,
        sandboxes: Sandboxes,
        grants: GrantSource,
        definitions: DefinitionSource | None = None,
    ) -> None:
        self._policy = policy
        self._sandboxes = sandboxes
        self._grants = grants
        self._definitions = definitions

    async def judge(
        self, session: Session, call: ToolCall, call_id: str, until_claimed: Gate | None = None
    ) -> Judgement:
        compiled = await self._policy.rulebook.for_session(session)
        hooks = self._hooks(compiled)
        if until_claimed and not self._only_reads(hooks, session, call):
            await until_claimed()
            return await self.judge(session, call, call_id)
        began = time.time_ns()
        said = await hooks.pre_tool_use(session, call, call_id)
        hooks_ended = time.time_ns()
        case = await self._case_after(said, session, call)
        ruling = await self._policy.rule(case, compiled)
        ruled = time.time_ns()
        # One query answers for the settings and the mode together.
        timings = {
            Stage.HOOKS: (began, hooks_ended),
            Stage.SETTINGS: (hooks_ended, ruled),
            Stage.MODE: (ruled, ruled),
        }
        judgement = _judgement(*await self._with_grants(case, ruling, compiled))
        if judgement.decision.verdict == "ask":
            answer = await hooks.permission_request(session, judgement.call, call_id)
            judgement = await self._answered(judgement, answer, session, call, compiled)
        if judgement.decision.verdict == "ask":
            binding = await self._bind(session, judgement.call, compiled)
            judgement = judgement.model_copy(update={"binding": binding})
        timings[Stage.CONFIRMATION] = (ruled, time.time_ns())
        notes = (*said.notes, *judgement.notes)
        return judgement.model_copy(update={"notes": notes, "timings": timings})

    async def check(self, session: Session, call: ToolCall, *, explain: bool = False) -> Judgement:
        compiled = await self._policy.rulebook.for_session(session)
        case = replace(await self._case(session, [call]), hook_verdict="skipped")
        ruling = await self._policy.rule(case, compiled)
        judgement = _judgement(*await self._with_grants(case, ruling, compiled))
        if not explain:
            return judgement
        seen = operator_input(case.outlines[0], case.links, session)
        return judgement.model_copy(update={"policy_input": seen})

    async def recheck(self, session: Session, approved: Judgement, original: ToolCall) -> Judgement:
        calls = [approved.call] if approved.call == original else [approved.call, original]
        case = replace(await self._case(session, calls), hook_verdict="skipped")
        compiled = await self._policy.rulebook.for_session(session)
        ruling = await self._policy.rule(case, compiled)
        today = _judgement(case, ruling)
        if ruling.step == 1:
            return today
        change = None
        if today.target != approved.target:
            change = f"the path led to {approved.target} and now leads to {today.target}"
        elif approved.definition != (await self._with_definition(case)).definition:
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
        self, session: Session, judgement: Judgement, call_id: str, result: ToolResult, ms: float
    ) -> ToolResult:
        hooks = await self._hooks_if_possible(session)
        if hooks is None:
            return result
        return await hooks.after_call(session, judgement.call, call_id, result, ms)

    async def announce(self, session: Session, judgement: Judgement) -> None:
        if hooks := await self._hooks_if_possible(session):
            message = f"{judgement.call.tool} needs your approval: {judgement.decision.reason}"
            await hooks.notify(session, message)

    async def hook_findings(self, session: Session) -> list[Finding]:
        """For `doctor`: the session's hooks whose programs its sandbox lacks."""
        hooks = (await self.hooks_of(session)).all
        if not any(hook.in_sandbox for hook in hooks):
            return []
        async with self._sandboxes.use(session) as sandbox:
            return await missing_programs(hooks, sandbox)

    async def hooks_of(self, session: Session) -> Hooks:
        return self._hooks(await self._policy.rulebook.for_session(session))

    async def _bind(self, session: Session, call: ToolCall, compiled: Compiled) -> Binding:
        outline = await outline_aside(call, session.shell)
        return await bind(self._sandboxes, session, outline, compiled.rules.boundary.env)

    def _only_reads(self, hooks: Hooks, session: Session, call: ToolCall) -> bool:
        """Judging it would run no hook, start no sandbox and reach no outside server."""
        return (
            self._sandboxes.is_running(session.id)
            and not call.tool.startswith(OUTSIDE_PREFIX)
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
        return await self._policy.matching(await self._case(session, [call]), rules)

    async def _case_after(self, said: HookOutcome, session: Session, sent: ToolCall) -> Case:
        calls = [said.rewritten, sent] if said.rewritten else [sent]
        case = await self._case(session, calls)
        return replace(case, hook_verdict=said.verdict, hook_reason=said.reason)

    async def _case(self, session: Session, calls: Sequence[ToolCall]) -> Case:
        outlines = tuple([await outline_aside(call, session.shell) for call in calls])
        if not (uses := uses_of(outlines)):
            return Case(session, outlines, Links())
        async with self._sandboxes.use(session) as sandbox:
            return Case(session, outlines, await follow_links(sandbox, uses))

    async def _with_definition(self, case: Case) -> Case:
        call = case.outlines[0].call
        if self._definitions is None or not call.tool.startswith(OUTSIDE_PREFIX):
            return case
        return replace(case, definition=await self._definitions.current_digest(case.session, call))

    async def _with_real_folders(self, case: Case) -> Case:
        """An exact grant holds for a folder, and not for a link that later takes its name."""
        commands = (part.command for part in case.outlines[0].parts if part.command)
        named = {folder for command in commands for folder in command.directories if folder}
        if not (folders := sorted(named - {WORKSPACE_ROOT})):
            return case
        async with self._sandboxes.use(case.session) as sandbox:
            real = dict(zip(folders, await sandbox.resolve(folders), strict=True))
        return replace(case, links=replace(case.links, resolved={**case.links.resolved, **real}))

    async def _with_grants(
        self, case: Case, ruling: Ruling, compiled: Compiled
    ) -> tuple[Case, Ruling]:
        if ruling.decision.verdict != "deny":
            case = await self._with_definition(case)
        if not ruling.uncovered:
            return case, ruling
        case = await self._with_real_folders(case)
        grants = [
            grant
            for grant in await self._grants.in_force(case.session)
            if all(rule.definition in (None, case.definition) for rule in grant.rules)
        ]
        if not grants:
            return case, ruling
        case = replace(case, grants=tuple(grants))
        return case, await self._policy.rule(case, compiled)

    async def _answered(
        self,
        asking: Judgement,
        answer: HookOutcome,
        session: Session,
        sent: ToolCall,
        compiled: Compiled,
    ) -> Judgement:
        """Applies what PermissionRequest hooks said about an ask."""
        if answer.verdict not in ("allow", "deny") or (
            answer.verdict == "allow" and sent.tool in _ONLY_A_PERSON_ALLOWS
        ):
            return asking
        if answer.verdict == "allow" and answer.rewritten:
            case = await self._with_definition(await self._case_after(answer, session, sent))
            asking = _judgement(case, await self._policy.rule(case, compiled))
            if asking.decision.verdict != "allow":
                return asking
        reason = answer.reason or "a PermissionRequest hook said so"
        decision = asking.decision.confirmed(answer.verdict, reason)
        return asking.model_copy(update={"decision": decision, "notes": answer.notes})


def _judgement(case: Case, ruling: Ruling) -> Judgement:
    outline, decision = case.outlines[0], ruling.decision
    asking = [outline.parts[each] for each in ruling.uncovered if decision.verdict == "ask"]
    exact, wider = offer_grants(case, asking)
    return Judgement(
        decision=decision,
        call=outline.call,
        target=outline.target and case.links.real(outline.target),
        definition=case.definition,
        confine_to_reading=ruling.confine_to_reading,
        exact_grant=exact,
        wider_grant=wider,
        evidence=case.evidence(ruling.decisive_paths),
    )
