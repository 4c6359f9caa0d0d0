"""Starts the gateway: opens its resources, wires them, recovers, and runs its chores."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import timedelta
from functools import partial

from gateway.audit.pruning import prune
from gateway.audit.redaction import Redactor
from gateway.audit.revisions.pruning import prune_revisions
from gateway.calls.changes.retention import UndoRetention
from gateway.calls.history.retention import forget_calls_ended_before
from gateway.calls.recovery import CLOSE_AGAIN_S, Recovery
from gateway.calls.revocations import CHECK_EVERY_S
from gateway.core.values import now
from gateway.sandboxes.backends.registry import OpenBackend, open_configured_backend
from gateway.sandboxes.egress.checkpoints import Checkpoints
from gateway.server.api.services import Services
from gateway.server.config import Config
from gateway.server.resources import Resources, open_resources
from gateway.server.tasks import in_background, repeating
from gateway.server.wiring import wire
from gateway.sessions.workspaces.service import DELETED_TOPIC

_BETWEEN_SWEEPS_S = 60
_BETWEEN_NETWORK_SWEEPS_S = 15
_LONGEST_BETWEEN_PRUNINGS_S = 3600


@asynccontextmanager
async def open_gateway(
    config: Config,
    redactor: Redactor,
    own_url: str = "",
    open_backend: OpenBackend = open_configured_backend,
) -> AsyncIterator[Services]:
    """Raises ConfigError or Unavailable, saying how to fix it, if the gateway cannot start."""
    async with AsyncExitStack() as stack:
        resources = await open_resources(stack, config, redactor, own_url, open_backend)
        services = wire(stack, config, redactor, resources)
        stack.push_async_callback(services.calls.supervisor.stop)
        await _recover(stack, services, resources)
        resources.upstream.start()
        limits_s = (config.calls.retention_s, config.audit.retention_s)
        shortest_s = min(
            *limits_s, config.sessions.idle_timeout_s, config.kept_workspaces.shortest_s
        )
        interval_s = max(1, min(_LONGEST_BETWEEN_PRUNINGS_S, shortest_s / 4))
        await stack.enter_async_context(repeating(partial(_forget_old, services), interval_s))
        retention = UndoRetention(config.undo, services.undos.journal)
        stack.enter_context(resources.database.signals.listen(DELETED_TOPIC, retention.hasten))
        await stack.enter_async_context(repeating(retention.enforce_if_due, retention.check_s))
        yield services


async def _recover(stack: AsyncExitStack, services: Services, using: Resources) -> None:
    recovery = Recovery(
        database=using.database,
        sessions=services.sessions,
        calls=services.calls,
        closer=services.closer,
        revocations=services.revocations,
        sandboxes=using.sandboxes,
        close_connections=using.let_go_of,
        changes=services.closer.changes,
    )
    connections = Checkpoints(using.database)
    if using.lease is None:
        await connections.record_all()
        await recovery.alone()
    else:
        await stack.enter_async_context(
            repeating(connections.record_lost, _BETWEEN_NETWORK_SWEEPS_S)
        )
        await stack.enter_async_context(in_background(recovery.among_replicas(using.lease)))
        await stack.enter_async_context(repeating(recovery.sweep, _BETWEEN_SWEEPS_S))
    await stack.enter_async_context(repeating(recovery.close_again, CLOSE_AGAIN_S))
    sweep_s = min(_BETWEEN_NETWORK_SWEEPS_S, max(1, services.config.approvals.timeout_s / 4))
    await stack.enter_async_context(repeating(using.holds.sweep, sweep_s))
    await stack.enter_async_context(repeating(services.revocations.begin_ending, CHECK_EVERY_S))


async def _forget_old(services: Services) -> None:
    config, database = services.config, services.database
    idle_since = now() - timedelta(seconds=config.sessions.idle_timeout_s)
    for session in await services.sessions.registry.idle_since(idle_since):
        if not services.calls.supervisor.in_session(session.id):
            await services.closer.close(session, None)
    await forget_calls_ended_before(database, now() - timedelta(seconds=config.calls.retention_s))
    keyring = services.audit_log.keyring
    kept_since = now() - timedelta(seconds=config.audit.retention_s)
    await prune(database, keyring, kept_since)
    await prune_revisions(database, keyring, kept_since)
    services.audit_log.log_head()
    await services.workspaces.delete_expired()
