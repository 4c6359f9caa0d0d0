"""The permission check: hooks, settings, mode and confirmation, up to the point of asking a person.

A method that raises (Unavailable, or InvalidInput past a limit) has allowed nothing.
"""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from gateway.core.binding import Binding
from gateway.core.decisions import Authorization, Stage, StageVerdict
from gateway.core.fair_share import shares
from gateway.core.grants import GrantSource
from gateway.core.health import Finding
from gateway.core.pushes import PushForecaster
from gateway.core.requirements import Requirement
from gateway.core.sandbox import Sandboxes
from gateway.core.sessions import WORKSPACE_ROOT, Mode, Session
from gateway.core.text import visible
from gateway.core.tools.builtin import TOOLS
from gateway.core.tools.call import UPSTREAM_PREFIX, DefinitionSource, ToolCall
from gateway.policy.analysis import analyse_off_loop
from gateway.policy.authorizations import authorization_from, requiring, untried
from gateway.policy.binding import bind
from gateway.policy.compiled_settings import CompiledSettings
from gateway.policy.engine import PolicyEngine
from gateway.policy.evaluation import Evaluation, Step
from gateway.policy.hooks import Hooks, missing_programs
from gateway.policy.input import operator_input
from gateway.policy.named_files import named_labels
from gateway.policy.push_forecasts import with_forecasts
from gateway.policy.remembering import Basis, asks_anew
from gateway.policy.request import PolicyRequest
from gateway.policy.resolved_paths import resolve_paths, uses_of
from gateway.policy.trial_grants import with_grants

_ONLY_A_PERSON_ALLOWS = {name for name, spec in TOOLS.items() if spec.needs_person}
# With a trial's variables, every command in these modes would be denied.
_NOBODY_APPROVES = (Mode.PLAN, Mode.DONT_ASK)
TRIALS_OFF = "The settings turn trials off."
_NAMES_ASKED_FILE = "it was not tried, since it names a file that only an approval lets in"
_ASKS_ANEW = "the session's history gave the policy a new reason to ask"
_REDEFINED = "its server changed the tool's definition"


@dataclass(frozen=True, slots=True)
class CallContext:
    """One call, and the snapshot of its session and settings that every stage works from."""

    call_id: str
    # As it was sent, before any hook rewrote it.
    call: ToolCall
    session: Session
    settings: CompiledSettings
    hooks: Hooks
    rego_revision: tuple[str, str | None]


class CallAuthorizer:
    def __init__(
        self,
        policy: PolicyEngine,
        sandboxes: Sandboxes,
        grants: GrantSource,
        definitions: DefinitionSource | None = None,
        forecaster: PushForecaster | None = None,
    ) -> None:
        self._forecaster = forecaster
        self._policy = policy
        self._sandboxes = sandboxes
        self._grants = grants
        self._definitions = definitions

    async def context(self, session: Session, call: ToolCall, call_id: str) -> CallContext:
        shares.note_call(session.tenant)
        settings = await self._policy.settings_cache.for_session(session)
        revision = self._policy.rego_revision_for(session.workspace)
        if session.shell.unapproved and session.mode in _NOBODY_APPROVES:
            session = replace(session, shell=session.shell.without_unapproved())
        return CallContext(call_id, call, session, settings, self._hooks(settings), revision)

    async def authorize(self, context: CallContext) -> Authorization:
        """All four stages. `ask` means that only a trial or a person's answer is left."""
        session, hooks = context.session, context.hooks

        # Stage 1: hooks.
        began = time.time_ns()
        said = await hooks.pre_tool_use(session, context.call, context.call_id)
        hooks_ended = time.time_ns()

        # Stages 2 and 3: settings and mode. One Rego query answers for both.
        request = await self._request(context, said.rewritten, said.verdict, said.reason)
        evaluation = await self._policy.evaluate(request, context.settings)
        evaluated = time.time_ns()

        # Stage 4: confirmation, by a standing approval or a PermissionRequest hook.
        request, evaluation = await self._confirmed(context, request, evaluation)
        authorization = authorization_from(request, evaluation)
        if authorization.decision.verdict == "ask":
            authorization = await self._with_named_paths(request, authorization)
            request, authorization = await self._ask_hooks(context, request, authorization)
        binding = None
        if authorization.decision.verdict == "ask" and authorization.trial is None:
            binding = await self._bind(context, request)

        timings = {
            Stage.HOOKS: (began, hooks_ended),
            Stage.SETTINGS: (hooks_ended, evaluated),
            Stage.MODE: (evaluated, evaluated),
            Stage.CONFIRMATION: (evaluated, time.time_ns()),
        }
        notes = (*said.notes, *authorization.notes)
        return authorization.model_copy(
            update={"notes": notes, "binding": binding, "timings": timings}
        )

    async def check(
        self, session: Session, call: ToolCall, *, explain: bool = False, has_run: bool = False
    ) -> Authorization:
        """A dry run of `authorize`, with no hook run. `explain` fills in `policy_input`."""
        context = await self.context(session, call, "")
        history = await self._policy.histories.of(session)
        history = history.without_own_call() if has_run else history
        request = replace(await self._request(context), history=history)
        evaluation = await self._policy.evaluate(request, context.settings)
        authorization = authorization_from(*await self._confirmed(context, request, evaluation))
        if not explain:
            return authorization
        shown = history.with_labels(authorization.decision.labels).as_input()
        seen = operator_input(request.analyses[0], request.resolved_paths, session, shown)
        return authorization.model_copy(update={"policy_input": seen})

    async def without_trial(
        self, context: CallContext, asking: Authorization, why: str
    ) -> Authorization:
        """Turns a call that was to be tried into a question about its text."""
        request = await self._request(context, _rewritten(context, asking))
        binding = await self._bind(context, request)
        return untried(asking, why).model_copy(update={"binding": binding})

    async def recheck(self, context: CallContext, approved: Authorization) -> Authorization:
        """Returns `approved` under the current policy revision, or else a denial.

        If the state that the approver saw has changed, the denial is marked `outdated`.
        """
        request = await self._request(context, _rewritten(context, approved))
        evaluation = await self._policy.evaluate(request, context.settings)
        current = authorization_from(request, evaluation)
        if evaluation.step is Step.DENY:
            return current
        # An ask rule may have come to cover a file since, and taken it out of the copy.
        current = await self._with_named_paths(request, current)
        change, required = None, current.decision.requirement
        if not approved.decision.requirement.covers(required):
            change = f"the policy came to require more ({required.text})"
        elif current.target != approved.target:
            change = f"the path led to {approved.target} and now leads to {current.target}"
        elif approved.definition != (await self._with_definition(request)).definition:
            change = _REDEFINED
        elif asks_anew(approved, evaluation):
            change = _ASKS_ANEW
        elif approved.binding is not None:
            change = (await self._bind(context, request)).change_since(approved.binding)
        now = current.decision
        decision = approved.decision.model_copy(
            update={"policy_revision": now.policy_revision, "labels": now.labels}
        )
        if change:
            reason = f"{visible(change)} while the call waited for approval; send it again"
            decision = decision.confirmed("deny", reason)
        elif approved.binding is not None:
            approved = approved.model_copy(update={"asked_reads": current.asked_reads})
        rechecked = {"decision": decision, "outdated": bool(change), "basis": current.basis}
        return approved.model_copy(update=rechecked)

    async def as_of_now(self, context: CallContext, going: Authorization) -> Authorization | None:
        """Judges a call that is about to run on the history as it now is. No hook runs.

        Returns `going` brought up to date, or a denial, or None if it must be authorized again.
        """
        basis, history = Basis.of(going), await self._policy.histories.of(context.session)
        if basis.holds_for(history):
            return going
        request = replace(basis.request, history=history)
        evaluation = await self._policy.evaluate(request, context.settings)
        if evaluation.step is Step.DENY:
            return authorization_from(request, evaluation).model_copy(update={"notes": going.notes})
        return basis.carried_over(going, evaluation)

    async def is_current(self, context: CallContext) -> bool:
        """Whether this session's settings and Rego are still those of the snapshot."""
        settings = await self._policy.settings_cache.for_session(context.session)
        revision = self._policy.rego_revision_for(context.session.workspace)
        return (settings, revision) == (context.settings, context.rego_revision)

    def has_side_effects(self, context: CallContext) -> bool:
        """Whether authorizing could run a hook, start a sandbox or reach an upstream server."""
        tool = context.call.tool
        return (
            not self._sandboxes.is_running(context.session.id)
            or tool.startswith(UPSTREAM_PREFIX)
            or context.hooks.wants("PreToolUse", tool)
            or context.hooks.wants("PermissionRequest", tool)
        )

    async def why_no_trials(self, session: Session) -> str | None:
        """None if the settings and the sandbox both permit trials."""
        if not (await self._policy.settings_cache.for_session(session)).trials:
            return TRIALS_OFF
        return await self._sandboxes.why_no_trials(session)

    async def hooks_of(self, session: Session) -> Hooks:
        return self._hooks(await self._policy.settings_cache.for_session(session))

    async def hook_findings(self, session: Session) -> list[Finding]:
        """For `doctor`: the session's hooks whose programs its sandbox lacks."""
        hooks = (await self.hooks_of(session)).all
        if not any(hook.in_sandbox for hook in hooks):
            return []
        async with self._sandboxes.use(session) as sandbox:
            return await missing_programs(hooks, sandbox)

    def _hooks(self, settings: CompiledSettings) -> Hooks:
        return self._policy.hook_runner.bind(settings.hooks, self._match, self._sandboxes)

    async def _match(self, session: Session, call: ToolCall, rules: Sequence[str]) -> list[str]:
        """Which of hooks' `if` rules match the call."""
        return await self._policy.matching(await self._analyse(session, [call]), rules)

    async def _request(
        self,
        context: CallContext,
        rewritten: ToolCall | None = None,
        hook_verdict: StageVerdict = "skipped",
        hook_reason: str | None = None,
    ) -> PolicyRequest:
        calls = [rewritten, context.call] if rewritten else [context.call]
        request = await self._analyse(context.session, calls)
        request = await self._with_file_labels(request)
        can_try = await self._sandboxes.why_no_trials(context.session) is None
        return replace(request, hook_verdict=hook_verdict, hook_reason=hook_reason, can_try=can_try)

    async def _analyse(self, session: Session, calls: Sequence[ToolCall]) -> PolicyRequest:
        shell, host_path = session.shell, session.workspace.host_path
        analyses = tuple(
            [await analyse_off_loop(session.tenant, call, shell, host_path) for call in calls]
        )
        if not (uses := uses_of(analyses)):
            return PolicyRequest(session, analyses)
        async with self._sandboxes.use(session) as sandbox:
            withheld: Collection[str] = (await self._policy.entry_rules(session)).withheld
            if sandbox.copy and sandbox.copy.labelled:
                withheld = sandbox.copy.labelled.keys() | withheld
            any_form = all(call.tool != "Bash" for call in calls)
            paths = await resolve_paths(
                sandbox, uses, withheld, host_path, tenant=session.tenant, any_form=any_form
            )
            return PolicyRequest(session, analyses, paths)

    async def _with_file_labels(self, request: PolicyRequest) -> PolicyRequest:
        session, analysis = request.session, request.analyses[0]
        if not (rules := self._policy.path_questions(session.workspace, "labels")):
            return request
        if not any(part.paths or part.command for part in analysis.parts):
            return request
        async with self._sandboxes.use(session) as sandbox:
            named = await named_labels(sandbox, analysis, request.resolved_paths, session.workspace)
        sought = {label for each in rules for label in each.rules.only_gives or "*"}
        request = replace(request, labelled_files=named.files, labels_sought=tuple(sorted(sought)))
        return replace(request, labels=named.labels, notes=named.notes)

    async def _with_named_paths(
        self, request: PolicyRequest, asking: Authorization
    ) -> Authorization:
        """Adds the paths that an approval of the call covers, and who must approve those."""
        seen = operator_input(request.analyses[0], request.resolved_paths, request.session)
        rules = await self._policy.entry_rules(request.session)
        # A file must be in the copy to be changed, too.
        asked = await rules.asked(list(dict.fromkeys((*seen["reads"], *seen["writes"]))))
        named = {"asked_reads": tuple(asked), "named_writes": tuple(seen["writes"])}
        asking = asking.model_copy(update=named)
        if not asked:
            return asking
        required = Requirement.of_all((await rules.required(asked)).values())
        return untried(requiring(asking, required), _NAMES_ASKED_FILE)

    async def _with_definition(self, request: PolicyRequest) -> PolicyRequest:
        call = request.analyses[0].call
        if self._definitions is None or not call.tool.startswith(UPSTREAM_PREFIX):
            return request
        digest = await self._definitions.current_digest(request.session, call)
        return replace(request, definition=digest)

    async def _with_real_folders(self, request: PolicyRequest) -> PolicyRequest:
        """An exact grant holds for a folder, and not for a symlink that later takes its name."""
        commands = (part.command for part in request.analyses[0].parts if part.command)
        named = {folder for command in commands for folder in command.directories if folder}
        if not (folders := sorted(named - {WORKSPACE_ROOT})):
            return request
        async with self._sandboxes.use(request.session) as sandbox:
            real = dict(zip(folders, await sandbox.resolve(folders), strict=True))
        paths = request.resolved_paths
        return replace(request, resolved_paths=replace(paths, resolved={**paths.resolved, **real}))

    async def _confirmed(
        self, context: CallContext, request: PolicyRequest, evaluation: Evaluation
    ) -> tuple[PolicyRequest, Evaluation]:
        """As `_with_grants`. If only a `git push` asks, its question may be left to the proxy."""
        # A hook that answers in a person's place is not run for a connection.
        forecaster = None if context.hooks.wants("PermissionRequest", "Bash") else self._forecaster
        if forecaster and (foreseeing := await with_forecasts(forecaster, request, evaluation)):
            again = await self._policy.evaluate(foreseeing, context.settings)
            foreseeing, again = await self._with_grants(context, foreseeing, again)
            if again.decision.verdict == "allow":
                return foreseeing, again
        return await self._with_grants(context, request, evaluation)

    async def _with_grants(
        self, context: CallContext, request: PolicyRequest, evaluation: Evaluation
    ) -> tuple[PolicyRequest, Evaluation]:
        """Evaluates again with the standing approvals, if the call asks for want of a rule."""
        if evaluation.decision.verdict != "deny":
            request = await self._with_definition(request)
        if not (evaluation.not_allowed or evaluation.trial):
            return request, evaluation
        request = await self._with_real_folders(request)
        in_force = await self._grants.in_force(context.session)
        grants = [
            grant
            for grant in in_force
            if all(rule.definition in (None, request.definition) for rule in grant.rules)
            and not any(rule.changes for rule in grant.rules)
        ]
        if grants:
            request = replace(request, grants=tuple(grants))
            evaluation = await self._policy.evaluate(request, context.settings)
        if evaluation.trial:
            evaluation = replace(evaluation, trial=with_grants(evaluation.trial, request, in_force))
        return request, evaluation

    async def _ask_hooks(
        self, context: CallContext, request: PolicyRequest, asking: Authorization
    ) -> tuple[PolicyRequest, Authorization]:
        """Lets PermissionRequest hooks answer in a person's place."""
        said = await context.hooks.permission_request(context.session, asking.call, context.call_id)
        # The hook is not shown the variables that a trial set.
        steered = context.call.tool == "Bash" and context.session.shell.unapproved
        needs_person = context.call.tool in _ONLY_A_PERSON_ALLOWS or asking.decision.requirement
        if said.verdict not in ("allow", "deny") or (
            said.verdict == "allow" and (needs_person or steered)
        ):
            return request, asking
        if said.verdict == "allow" and said.rewritten:
            request = await self._request(context, said.rewritten, said.verdict, said.reason)
            request = await self._with_definition(request)
            asking = authorization_from(
                request, await self._policy.evaluate(request, context.settings)
            )
            if asking.decision.verdict != "allow":
                return request, asking
        reason = said.reason or "a PermissionRequest hook said so"
        asking = untried(asking, "a hook answered before it was tried")
        decision = asking.decision.confirmed(said.verdict, reason)
        # The hook was not told that the host obeys a file, so it does not answer for one.
        obeyed = context.settings.paths.guard("obeyed")
        writes = tuple(path for path in asking.named_writes if not obeyed(path))
        answered = {"decision": decision, "notes": said.notes, "named_writes": writes}
        return request, asking.model_copy(update=answered | {"by_hook": True})

    async def _bind(self, context: CallContext, request: PolicyRequest) -> Binding:
        starting_env = context.settings.boundary.env
        return await bind(self._sandboxes, context.session, request, starting_env)


def _rewritten(context: CallContext, judged: Authorization) -> ToolCall | None:
    return None if judged.call == context.call else judged.call
