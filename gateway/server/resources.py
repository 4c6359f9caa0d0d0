"""Opens what the gateway holds while it runs: the database, OPA, the proxy and the sandboxes."""

from contextlib import AsyncExitStack, aclosing
from dataclasses import dataclass
from typing import TYPE_CHECKING

from sqlalchemy import URL

from gateway.audit.keys import Keyring
from gateway.audit.log import AuditLog, open_audit_log
from gateway.audit.redaction import Redactor
from gateway.audit.revisions.recording import RevisionLog
from gateway.calls.approvals.holds import ConnectionApprovals
from gateway.calls.approvals.service import Approvals
from gateway.calls.approvals.webhook.service import open_webhook
from gateway.calls.history.recording import JudgementRecorder
from gateway.calls.senders import CallSenders
from gateway.calls.shadow.findings import ShadowFindings
from gateway.calls.shadow.messages import Start
from gateway.calls.shadow.revisions import ShadowRevisions
from gateway.calls.shadow.service import Shadow
from gateway.core.identity import Role
from gateway.policy.engine import PolicyEngine
from gateway.policy.opening import open_policy
from gateway.sandboxes.backends.registry import OpenBackend
from gateway.sandboxes.egress.checkpoints import Checkpoints
from gateway.sandboxes.egress.service import Egress, open_egress
from gateway.sandboxes.manager import SandboxManager, open_sandboxes
from gateway.server.api.forwarding import Forwarder, open_forwarder
from gateway.server.auth.people import People
from gateway.server.auth.tokens import REVOKED_TOPIC
from gateway.server.config import Config
from gateway.server.state_dir import StateDirectory
from gateway.server.tasks import in_background
from gateway.sessions.history.service import SessionHistories
from gateway.sessions.quotas import Quotas
from gateway.sessions.registry import SessionRegistry
from gateway.store.database import Database, open_database
from gateway.store.engine import database_location, is_sqlite
from gateway.store.shared_storage import require_same_storage
from gateway.store.writer import IN_DOUBT_TOPIC
from gateway.tools.upstream.containers import Containers, ServerSessions, StdioRouter
from gateway.tools.upstream.service import UpstreamServers
from gateway.tools.upstream.transports import Transports

if TYPE_CHECKING:
    from gateway.server.auth.oidc.service import SingleSignOn
    from gateway.store.lease import Lease


@dataclass(frozen=True, slots=True)
class Resources:
    audit_log: AuditLog
    database: Database
    # Both are None on SQLite.
    lease: "Lease | None"
    forwarder: Forwarder | None
    quotas: Quotas
    registry: SessionRegistry
    histories: SessionHistories
    policy: PolicyEngine
    egress: Egress
    sandboxes: SandboxManager
    approvals: Approvals
    holds: ConnectionApprovals
    senders: CallSenders
    judgements: JudgementRecorder
    shadow: Shadow | None
    upstream: UpstreamServers
    people: People
    sso: "SingleSignOn | None"

    def let_go_of(self, session_id: str) -> None:
        """For a session that has ended, or that another replica has taken."""
        self.egress.close_session(session_id)
        self.histories.forget(session_id)


async def open_resources(
    stack: AsyncExitStack,
    config: Config,
    redactor: Redactor,
    own_url: str,
    open_backend: OpenBackend,
) -> Resources:
    enter = stack.enter_async_context
    files = config.operator_files()
    audit_log = open_audit_log(config.audit, config.state_dir, redactor)
    stack.callback(audit_log.log_head)
    location = database_location(config.database, config.state_dir)
    database = await enter(open_database(location, audit_log))
    quotas = Quotas(config.quota, config.quotas)
    registry = SessionRegistry(database, quotas)
    lease = forwarder = None
    if not is_sqlite(location):
        redactor.add(*filter(None, [location.password]))
        lease = await _hold_lease(stack, database, location, own_url, audit_log.keyring)
        admin_token = StateDirectory(config).token(Role.ADMIN, create=True)
        forwarder = await enter(open_forwarder(database, registry, lease, admin_token))
    server_sessions = ServerSessions(registry)
    histories = await enter(aclosing(SessionHistories(database, server_sessions)))
    stack.enter_context(database.signals.listen(IN_DOUBT_TOPIC, histories.doubt))
    policy = await enter(open_policy(files, config.opa, config.hooks, histories))
    keyring, retention_s = audit_log.keyring, config.audit.retention_s
    policy.settings_cache.free_when_ended(lambda session_id: session_id in registry.open)
    policy.record_revisions(RevisionLog(database, keyring, redactor, retention_s))
    public_url = config.public_url or own_url.rstrip("/")
    webhook = await enter(
        open_webhook(config.approvals, config.state_dir, public_url, redactor, database)
    )
    approvals = Approvals(database, config.approvals, webhook)
    holds = ConnectionApprovals(database, approvals, config.egress)
    senders = CallSenders(database)
    shadow = await _open_shadow(stack, config, database, keyring, redactor)
    offer = shadow.offer if shadow else None
    judgements = JudgementRecorder(database, redactor, policy.history_parts, offer)
    await enter(judgements.running())
    egress = await enter(
        open_egress(
            config.egress,
            config.state_dir,
            policy,
            server_sessions,
            database,
            holds,
            senders,
            histories,
            Checkpoints(database),
            judgements.connection_judged,
        )
    )
    histories.enforce_with(policy.history_parts, egress.rejudge)
    redactor.add(*egress.secrets)
    installation = await database.installation_id()
    profiles = config.profile_sandboxes() | config.server_sandboxes()
    sandbox, connections = config.default_sandbox(), StdioRouter(server_sessions, egress)

    def lapsed(session_id: str) -> bool:
        return lease is not None and lease.lapsed and session_id in registry.open

    sandboxes = await enter(
        open_sandboxes(
            sandbox,
            files,
            installation,
            policy,
            connections,
            profiles,
            lapsed,
            open_backend,
            config.undo.max_bytes,
            database,
        )
    )
    egress.spools.room = sandboxes.room
    if lease is not None:
        await require_same_storage(database, *sandboxes.storage_identity)
    policy.on_change(sandboxes.refresh_all)
    policy.on_change(egress.rejudge)
    transports = Transports(Containers(server_sessions, sandboxes), config.egress.ca_bundle)
    upstream = await enter(
        aclosing(UpstreamServers(config.mcp_servers, config.mcp_registry, transports))
    )
    redactor.add(*upstream.secrets)
    people, sso = People(database), None
    stack.enter_context(database.signals.listen(REVOKED_TOPIC, people.forget_cached))
    if config.oidc is not None:
        from gateway.server.auth.oidc.service import open_sso  # Others are spared the import.

        sso = await enter(open_sso(config, redactor, people, database))
    return Resources(
        audit_log,
        database,
        lease,
        forwarder,
        quotas,
        registry,
        histories,
        policy,
        egress,
        sandboxes,
        approvals,
        holds,
        senders,
        judgements,
        shadow,
        upstream,
        people,
        sso,
    )


async def _open_shadow(
    stack: AsyncExitStack, config: Config, database: Database, keyring: Keyring, redactor: Redactor
) -> Shadow | None:
    """The gateway does not wait for it, and starts whatever state its files are in."""
    if not config.shadow.enabled:
        return None
    start = Start(config.shadow.in_place_of(config.operator_files()), config.opa)
    texts = RevisionLog(database, keyring, redactor, config.audit.retention_s, shadow=True)
    findings = ShadowFindings(database, redactor)
    shadow = Shadow(start, config.shadow.max_backlog, findings, ShadowRevisions(texts))
    await stack.enter_async_context(shadow.running())
    return shadow


async def _hold_lease(
    stack: AsyncExitStack, database: Database, location: URL, own_url: str, keyring: Keyring
) -> "Lease":
    from gateway.store.lease import Lease  # Needs the `postgres` extra.

    lease = Lease(location, database.signals, own_url, keyring)
    await lease.enrol()
    stack.push_async_callback(lease.resign)
    database.fence_with(lease)
    await stack.enter_async_context(in_background(lease.keep()))
    return lease
