"""What the routes call. `gateway.server.wiring` fills it in."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from starlette.requests import HTTPConnection

from gateway.audit.log import AuditLog
from gateway.audit.telemetry.metrics import Metrics
from gateway.calls.approvals.grants import Grants
from gateway.calls.approvals.service import Approvals
from gateway.calls.changes.undo import Undos
from gateway.calls.closing import SessionCloser
from gateway.calls.revocations import Revocations
from gateway.calls.service import Calls
from gateway.calls.shadow.service import Shadow
from gateway.calls.staging.service import StagedWork
from gateway.core.health import Finding
from gateway.core.sessions import SessionPolicy
from gateway.policy.authorizer import CallAuthorizer
from gateway.server.api.forwarding import Forwarder
from gateway.server.auth.people import People
from gateway.server.auth.tokens import Tokens
from gateway.server.config import Config
from gateway.sessions.forwards import Forwards
from gateway.sessions.service import Sessions
from gateway.sessions.workspaces.service import Workspaces
from gateway.sessions.workspaces.transfers import Transfers
from gateway.store.database import Database
from gateway.tools.context.service import Contexts
from gateway.tools.service import SessionTools

if TYPE_CHECKING:
    from gateway.server.auth.oidc.service import SingleSignOn


@dataclass(frozen=True, slots=True)
class Services:
    config: Config
    database: Database
    # None on SQLite, where one gateway owns every session.
    forwarder: Forwarder | None
    audit_log: AuditLog
    metrics: Metrics
    tokens: Tokens
    people: People
    # None unless `[oidc]` is set.
    sso: "SingleSignOn | None"
    sessions: Sessions
    session_tools: SessionTools
    contexts: Contexts
    closer: SessionCloser
    revocations: Revocations
    workspaces: Workspaces
    transfers: Transfers
    forwards: Forwards
    calls: Calls
    undos: Undos
    staged_work: StagedWork
    approvals: Approvals
    grants: Grants
    authorizer: CallAuthorizer
    policy: SessionPolicy
    # None unless the config has one.
    shadow: Shadow | None
    # Health checks that are quick enough for a readiness probe.
    findings: Callable[[], Awaitable[list[Finding]]]
    # All health checks, including those that start a sandbox.
    diagnose: Callable[[], Awaitable[list[Finding]]]


def services_of(connection: HTTPConnection) -> Services:
    services: Services = connection.app.state.services
    return services
