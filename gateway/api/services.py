"""What the routes call. `gateway.app` fills it in."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from starlette.requests import HTTPConnection

from gateway.access.tokens import Tokens
from gateway.api.relay import Relay
from gateway.approvals.grants import Grants
from gateway.approvals.service import Approvals
from gateway.audit.journal import Journal
from gateway.audit.metrics import Metrics
from gateway.calls.closing import SessionCloser
from gateway.calls.service import Calls
from gateway.config import Config
from gateway.context.service import Contexts
from gateway.core.health import Finding
from gateway.core.permissions import Judge, SessionPolicy
from gateway.sessions.service import Sessions
from gateway.store.database import Database
from gateway.toolbox.service import Toolbox
from gateway.workspaces.catalogue import Catalogue
from gateway.workspaces.transfers import Transfers


@dataclass(frozen=True, slots=True)
class Services:
    config: Config
    database: Database
    # None on SQLite, where one gateway owns every session.
    relay: Relay | None
    journal: Journal
    metrics: Metrics
    tokens: Tokens
    sessions: Sessions
    toolbox: Toolbox
    contexts: Contexts
    closer: SessionCloser
    workspaces: Catalogue
    transfers: Transfers
    calls: Calls
    approvals: Approvals
    grants: Grants
    judge: Judge
    policy: SessionPolicy
    # Quick enough for a readiness probe.
    findings: Callable[[], Awaitable[list[Finding]]]
    # Also what needs a sandbox to find out.
    diagnose: Callable[[], Awaitable[list[Finding]]]


def services_of(connection: HTTPConnection) -> Services:
    services: Services = connection.app.state.services
    return services
