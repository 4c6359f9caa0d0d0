"""Wires the packages together, and owns every resource for as long as the gateway runs."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import partial

import structlog

from gateway.access.tokens import REVOKED_TOPIC, Tokens
from gateway.api.services import Services
from gateway.approvals.grants import Grants
from gateway.approvals.service import Approvals
from gateway.audit.journal import Journal, open_journal
from gateway.audit.metrics import Metrics
from gateway.audit.pruning import prune
from gateway.audit.redaction import Redactor
from gateway.audit.tracing import open_tracer
from gateway.calls.closing import SessionCloser
from gateway.calls.ledger import Ledger
from gateway.calls.life import Parts
from gateway.calls.retention import forget_calls_ended_before
from gateway.calls.service import Calls
from gateway.calls.session_tools import session_tools
from gateway.calls.steps import Steps
from gateway.calls.supervisor import Supervisor
from gateway.calls.workers import GatewayTool, Workers
from gateway.config import Config
from gateway.core.errors import CallgateError
from gateway.core.sandbox import Attempt
from gateway.core.sessions import Session
from gateway.core.tools import ToolResult
from gateway.core.values import now
from gateway.diagnosis import Diagnosis
from gateway.egress.service import Egress, open_egress
from gateway.permissions.judge import Permissions
from gateway.permissions.policy import Policy, open_policy
from gateway.sandboxes.manager import SandboxManager, open_sandboxes
from gateway.sessions.registry import SessionRegistry
from gateway.sessions.service import Sessions
from gateway.state import BUILT_IN_ROLES, StateDirectory
from gateway.store.database import Database, open_database
from gateway.store.engine import database_location

log = structlog.get_logger()
_LONGEST_BETWEEN_PRUNINGS_S = 3600


@dataclass(frozen=True, slots=True)
class _Resources:
    journal: Journal
    database: Database
    registry: SessionRegistry
    policy: Policy
    egress: Egress
    sandboxes: SandboxManager


@asynccontextmanager
async def open_gateway(config: Config, redactor: Redactor) -> AsyncIterator[Services]:
    """Raises ConfigError or Unavailable, with the cure, if the gateway cannot start."""
    async with AsyncExitStack() as stack:
        resources = await _open_resources(stack, config, redactor)
        services = _wire(stack, config, redactor, resources)
        stack.push_async_callback(services.calls.supervisor.stop)
        await _recover(services, resources)
        retention_s = min(config.calls.retention_s, config.audit.retention_s)
        interval_s = max(1, min(_LONGEST_BETWEEN_PRUNINGS_S, retention_s / 4))
        await stack.enter_async_context(_repeating(partial(_forget_old, services), interval_s))
        yield services


async def _open_resources(stack: AsyncExitStack, config: Config, redactor: Redactor) -> _Resources:
    enter = stack.enter_async_context
    files = config.operator_files()
    journal = open_journal(config.audit, config.state_dir, redactor)
    stack.callback(journal.log_head)
    database = await enter(
        open_database(database_location(config.database, config.state_dir), journal)
    )
    registry = SessionRegistry(database)
    await registry.load()
    policy = await enter(open_policy(files, config.opa, config.hooks))
    egress = await enter(open_egress(config.egress, config.state_dir, policy, registry, database))
    redactor.add(*egress.secrets)
    installation = await database.installation_id()
    profiles = config.profile_sandboxes()
    sandboxes = await enter(
        open_sandboxes(config.sandbox, files, installation, policy, egress, profiles)
    )
    policy.on_change(sandboxes.refresh_all)
    policy.on_change(egress.rejudge)
    return _Resources(journal, database, registry, policy, egress, sandboxes)


def _wire(stack: AsyncExitStack, config: Config, redactor: Redactor, using: _Resources) -> Services:
    database, registry, sandboxes = using.database, using.registry, using.sandboxes
    tokens = _tokens(config, database, redactor)
    stack.enter_context(database.signals.listen(REVOKED_TOPIC, tokens.forget))
    sessions = _sessions(config, using)
    grants = Grants(database)
    judge = Permissions(using.policy, sandboxes, grants)
    steps = Steps(Ledger(database), Approvals(database, config.approvals), registry)
    workers = Workers(sandboxes, {"WebFetch": _web_fetch(using.egress), **session_tools(sessions)})
    tracer = stack.enter_context(open_tracer())
    supervisor = Supervisor(Parts(steps, judge, workers, using.egress.watch), tracer.call_ended)
    calls = Calls(config.calls, steps, supervisor, database.signals)
    diagnosis = Diagnosis(database, using.policy, sandboxes, sessions, lambda: supervisor.draining)
    metrics = Metrics()
    using.journal.subscribe(metrics.observe)
    return Services(
        config=config,
        database=database,
        journal=using.journal,
        metrics=metrics,
        tokens=tokens,
        sessions=sessions,
        closer=SessionCloser(registry, calls, grants, sandboxes, using.egress.close_session),
        calls=calls,
        ledger=steps.ledger,
        approvals=steps.approvals,
        grants=grants,
        judge=judge,
        policy=using.policy,
        findings=diagnosis.quick,
        diagnose=diagnosis.thorough,
    )


def _tokens(config: Config, database: Database, redactor: Redactor) -> Tokens:
    state = StateDirectory(config)
    built_in = {role: state.token(role, create=True) for role in BUILT_IN_ROLES}
    redactor.add(*built_in.values())
    return Tokens(database, built_in)


def _sessions(config: Config, using: _Resources) -> Sessions:
    credentials = config.egress.credentials.values()
    return Sessions(
        registry=using.registry,
        policy=using.policy,
        sandboxes=using.sandboxes,
        bound=config.bound_workspaces(),
        profiles={name: profile.tenants for name, profile in config.profiles.items()},
        credential_holders={name for each in credentials for name in each.principals or ()},
        take_spare=lambda session: using.sandboxes.take_session(
            session, fresh_workspace=session.workspace.fresh
        ),
        rejudge_connections=using.egress.rejudge,
    )


def _web_fetch(egress: Egress) -> GatewayTool:
    async def fetch(session: Session, attempt: Attempt) -> ToolResult:
        call_id = attempt.id.rpartition(".")[0]
        return await egress.fetch(session, attempt.call.input["url"], call_id)

    return fetch


async def _recover(services: Services, using: _Resources) -> None:
    for session in services.sessions.no_longer_offered():
        await using.registry.end(session, None)
        await services.grants.end_with(session.id)
    await using.sandboxes.sweep(using.registry.open)
    await services.calls.resume()


async def _forget_old(services: Services) -> None:
    config, database = services.config, services.database
    await forget_calls_ended_before(database, now() - timedelta(seconds=config.calls.retention_s))
    keyring = services.journal.keyring
    await prune(database, keyring, now() - timedelta(seconds=config.audit.retention_s))
    services.journal.log_head()


@asynccontextmanager
async def _repeating(chore: Callable[[], Awaitable[None]], every_s: float) -> AsyncIterator[None]:
    async def repeat() -> None:
        while True:
            try:
                await chore()
            except CallgateError as error:
                log.warning("retention.postponed", reason=error.detail)
            except Exception:
                log.exception("retention.crashed")
            await asyncio.sleep(every_s)

    task = asyncio.create_task(repeat())
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])
