"""Builds the services that the routes call, from the open resources."""

from contextlib import AsyncExitStack
from typing import Any

from gateway.audit.redaction import Redactor
from gateway.audit.telemetry.metrics import Metrics
from gateway.audit.telemetry.tracing import open_tracer
from gateway.calls.aftermath import AftermathDeps
from gateway.calls.approvals.grants import GRANTED_TOPIC, Grants
from gateway.calls.approvals.notifications import HoldNotifier
from gateway.calls.approvals.service import Approvals
from gateway.calls.changes.by_hand import ByHand
from gateway.calls.changes.history import ChangeHistory
from gateway.calls.changes.service import Changes
from gateway.calls.changes.undo import Undos
from gateway.calls.closing import SessionCloser
from gateway.calls.executors import Executors
from gateway.calls.ledger import Ledger
from gateway.calls.pipeline_deps import PipelineDeps
from gateway.calls.revocations import Revocations
from gateway.calls.service import Calls
from gateway.calls.staging.service import StagedWork
from gateway.calls.supervisor import Supervisor
from gateway.calls.transitions import Transitions
from gateway.core.calls import Call
from gateway.core.identity import BUILT_IN_ROLES
from gateway.policy.authorizer import CallAuthorizer
from gateway.policy.change_authorizer import ChangeAuthorizer
from gateway.policy.engine import PolicyEngine
from gateway.policy.transfer_authorizer import TransferAuthorizer
from gateway.sandboxes.manager import SandboxManager
from gateway.server.api.services import Services
from gateway.server.auth.tokens import REVOKED_TOPIC, Tokens
from gateway.server.config import Config
from gateway.server.health import HealthChecks
from gateway.server.resources import Resources
from gateway.server.state_dir import StateDirectory
from gateway.sessions.forwards import Forwards
from gateway.sessions.service import Sessions
from gateway.sessions.workspaces.service import Workspaces
from gateway.sessions.workspaces.transfers import Transfers
from gateway.store.database import Database
from gateway.tools.builtin import ToolDeps, gateway_tools
from gateway.tools.context.service import Contexts
from gateway.tools.service import SessionTools
from gateway.tools.skills.service import Skills
from gateway.tools.upstream.long_results import LongResults


def wire(stack: AsyncExitStack, config: Config, redactor: Redactor, using: Resources) -> Services:
    database, registry, sandboxes = using.database, using.registry, using.sandboxes
    tokens = _tokens(config, database, redactor)
    stack.enter_context(database.signals.listen(REVOKED_TOPIC, tokens.forget))
    sessions = _sessions(config, using)
    grants = Grants(database, redactor)
    stack.enter_context(database.signals.listen(GRANTED_TOPIC, grants.forget))
    forecaster = using.egress.serve_sandboxes(sandboxes, sandboxes.copy_of)
    authorizer = CallAuthorizer(using.policy, sandboxes, grants, using.upstream, forecaster)
    path_authorizer = TransferAuthorizer(using.policy, authorizer, grants)
    skills = Skills(config.skills, config.operator_files().workspaces, using.policy)
    session_tools = SessionTools(using.policy, using.upstream, skills)
    transitions = Transitions(
        Ledger(database),
        using.approvals,
        registry,
        using.histories,
        using.judgements.call_decided,
        using.senders.note,
    )
    built_in = gateway_tools(ToolDeps(sessions, session_tools, using.egress, sandboxes.ports))
    upstream_calls = LongResults(using.upstream.run, sandboxes, authorizer)
    executors = Executors(sandboxes, built_in, upstream_calls.run)
    tracer = stack.enter_context(open_tracer())
    until_owner = using.lease.until_held if using.lease else _always_owner
    changes = _changes(stack, using, transitions.approvals, authorizer)
    aftermath = AftermathDeps(transitions, authorizer, sandboxes, changes)
    deps = PipelineDeps(
        transitions, authorizer, executors, using.egress.watch, until_owner, aftermath
    )

    def call_ended(call: Call, *times: Any) -> None:
        sandboxes.room.note_result(call)
        tracer.call_ended(call, *times)

    supervisor = Supervisor(deps, call_ended)
    calls = Calls(
        config.calls,
        transitions,
        supervisor,
        database.signals,
        using.quotas,
        redactor,
        using.holds,
        sandboxes.room,
    )
    using.holds.on_hold = calls.answer_sender
    notifier = HoldNotifier(authorizer)
    stack.push_async_callback(notifier.aclose)
    using.holds.on_request = notifier.notify
    health = HealthChecks(
        database,
        using.policy,
        authorizer,
        sandboxes,
        sessions,
        session_tools,
        lambda: supervisor.draining,
        using.sso,
        using.shadow,
    )
    undos = _undos(changes, sessions, using.policy, redactor)
    closer = SessionCloser(
        registry, calls, grants, sandboxes, using.let_go_of, changes, using.lease is not None
    )
    metrics = Metrics()
    using.audit_log.subscribe(metrics.observe)
    return Services(
        config=config,
        database=database,
        forwarder=using.forwarder,
        audit_log=using.audit_log,
        metrics=metrics,
        tokens=tokens,
        people=using.people,
        sso=using.sso,
        sessions=sessions,
        session_tools=session_tools,
        contexts=Contexts(
            using.policy,
            authorizer,
            sandboxes,
            session_tools,
            config.default_sandbox(),
            config.profile_sandboxes(),
        ),
        closer=closer,
        revocations=Revocations(database, closer),
        workspaces=Workspaces(
            config.kept_workspaces, database, sessions.bound, sandboxes.delete_workspace
        ),
        transfers=Transfers(
            config.transfers,
            registry,
            sandboxes,
            path_authorizer,
            database,
            changes.background,
        ),
        forwards=Forwards(config.egress, sessions, sandboxes.ports, database),
        calls=calls,
        undos=undos,
        staged_work=_staged_work(undos, sandboxes, config),
        approvals=transitions.approvals,
        grants=grants,
        authorizer=authorizer,
        policy=using.policy,
        shadow=using.shadow,
        findings=health.quick,
        diagnose=health.thorough,
    )


def _changes(
    stack: AsyncExitStack, using: Resources, approvals: Approvals, authorizer: CallAuthorizer
) -> Changes:
    changes = Changes.assemble(
        using.database,
        using.sandboxes.change_storage,
        using.sandboxes.keepers,
        using.registry,
        using.sandboxes,
        approvals,
        authorizer,
        ChangeAuthorizer(using.policy),
        using.policy,
        using.lease.until_held if using.lease else _always_owner,
        using.histories,
        using.judgements,
    )
    stack.push_async_callback(changes.journal.tasks.aclose)
    using.sandboxes.on_changes(changes.background.noticed)
    return changes


def _undos(changes: Changes, sessions: Sessions, policy: PolicyEngine, redactor: Redactor) -> Undos:
    history = ChangeHistory(changes.journal, sessions.registry, policy, redactor)
    by_hand = ByHand(changes.lander.asking)
    return Undos(changes.journal, history, changes.lander.judge, by_hand, sessions.still_offered)


def _staged_work(undos: Undos, sandboxes: SandboxManager, config: Config) -> StagedWork:
    return StagedWork(
        undos.journal,
        undos.history,
        undos.judge,
        undos.by_hand,
        sandboxes.origins,
        undos.still_offered,
        config.undo.max_bytes,
    )


def _tokens(config: Config, database: Database, redactor: Redactor) -> Tokens:
    state = StateDirectory(config)
    built_in = {role: state.token(role, create=True) for role in BUILT_IN_ROLES}
    redactor.add(*built_in.values())
    return Tokens(database, built_in)


def _sessions(config: Config, using: Resources) -> Sessions:
    credentials = config.egress.credentials.values()
    return Sessions(
        registry=using.registry,
        policy=using.policy,
        sandboxes=using.sandboxes,
        bound=config.bound_workspaces(),
        profiles={name: profile.tenants for name, profile in config.profiles.items()},
        credential_holders={name for each in credentials for name in each.principals or ()},
        take_warm_sandbox=lambda session: using.sandboxes.take_session(
            session, fresh_workspace=session.workspace.fresh
        ),
        rejudge_connections=using.egress.rejudge,
        require_room=using.sandboxes.room.for_session,
    )


async def _always_owner() -> None:
    """On SQLite nobody can take over."""
