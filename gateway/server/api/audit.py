"""Routes for the audit log, and for the metrics that are counted from its events."""

from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from sqlalchemy import func, select

from gateway.audit.filters import EventFilter, parse_moment
from gateway.audit.pages import AuditPage
from gateway.audit.report.builder import ReportBuilder
from gateway.audit.report.model import DEFAULT_LIMIT, AuditReport
from gateway.audit.revisions.reading import list_revisions, read_revision
from gateway.audit.search import search
from gateway.audit.telemetry.metrics import CONTENT_TYPE
from gateway.core.calls import OPEN, UNCERTAIN
from gateway.core.errors import Unavailable
from gateway.core.revisions import RevisionSummary, RevisionText
from gateway.core.values import Page
from gateway.server.api.auth import AsApproverOrAuditor, Moment, Paging, guarded_router
from gateway.server.api.problems import documented
from gateway.server.api.services import services_of
from gateway.store.tables import calls

router = guarded_router("Audit log")
scrapes = APIRouter(tags=["Health"])

_Text = Annotated[str | None, Query(max_length=200)]
_Glob = Annotated[
    str | None,
    Query(max_length=4096, description="A glob, such as `src/**`: who changed those files."),
]
# The reply is built in memory. The command line, on the database, may list more.
_MAX_LISTED = 10_000
_UNSETTLED = sorted(OPEN | UNCERTAIN)
_COUNT_UNSETTLED = (
    select(calls.c.status, func.count())
    .where(calls.c.status.in_(_UNSETTLED))
    .group_by(calls.c.status)
)


@router.get("/audit", response_model=AuditPage)
async def list_events(
    caller: AsApproverOrAuditor,
    window: Paging,
    call_id: _Text = None,
    session_id: _Text = None,
    principal: _Text = None,
    decided_by: _Text = None,
    event: _Text = None,
    tenant: _Text = None,
    since: Moment = None,
    until: Moment = None,
    path: _Glob = None,
) -> Response:
    """Oldest first. `event` may end in `*`. `since` is inclusive and `until` is not."""
    wanted = EventFilter(
        event=event,
        tenant=caller.tenant_filter(tenant),
        principal=principal,
        session_id=session_id,
        call_id=call_id,
        decided_by=decided_by,
        since=parse_moment("since", since),
        until=parse_moment("until", until),
        path=path,
    )
    await caller.make_room_for_page()
    body = await caller.services.database.read(
        lambda connection: search(connection, wanted, window).as_json()
    )
    return Response(body, media_type="application/json")


@router.get("/audit/report", response_model=AuditReport)
async def audit_report(
    request: Request,
    caller: AsApproverOrAuditor,
    session_id: _Text = None,
    principal: _Text = None,
    tenant: _Text = None,
    since: Moment = None,
    until: Moment = None,
    limit: Annotated[
        int, Query(ge=1, le=_MAX_LISTED, description="For each list.")
    ] = DEFAULT_LIMIT,
) -> Response:
    """Files changed, approvals, hosts and denials. The filters combine."""
    wanted = EventFilter(
        tenant=caller.tenant_filter(tenant),
        principal=principal,
        session_id=session_id,
        since=parse_moment("since", since),
        until=parse_moment("until", until),
    )
    await caller.make_room_for_page()
    database = caller.services.database
    builder = ReportBuilder(caller.services.audit_log.keyring, wanted, limit)
    while await database.read(builder.advance):
        if await request.is_disconnected():
            raise Unavailable("The request was cut off.")
    body = await database.read(lambda connection: builder.finish(connection).model_dump_json())
    return Response(body, media_type="application/json")


@router.get("/policy/revisions")
async def list_policy_revisions(
    caller: AsApproverOrAuditor, window: Paging
) -> Page[RevisionSummary]:
    """Those that the tenant's sessions were judged by, in the order of their latest events."""
    keyring, tenant = caller.services.audit_log.keyring, caller.principal.visible_tenant
    return await caller.services.database.read(
        lambda connection: list_revisions(connection, keyring, tenant, window)
    )


@router.get("/policy/revisions/{revision}", responses=documented(409))
async def get_policy_revision(caller: AsApproverOrAuditor, revision: str) -> RevisionText:
    """Its files as they were loaded, with secrets redacted. A unique prefix is enough."""
    keyring, tenant = caller.services.audit_log.keyring, caller.principal.visible_tenant
    return await caller.services.database.read(
        lambda connection: read_revision(connection, keyring, revision, tenant)
    )


@scrapes.get("/metrics", response_class=Response)
async def metrics(request: Request) -> Response:
    """Prometheus metrics. They need no token, and contain no tenant, principal or input."""
    services = services_of(request)
    unsettled: dict[str, int] = {}
    # Still answer when the database is down, which is when the counters matter most.
    with suppress(Unavailable):
        counted = {row[0]: row[1] for row in await services.database.rows(_COUNT_UNSETTLED)}
        unsettled = {status.value: counted.get(status, 0) for status in _UNSETTLED}
    body = services.metrics.render(len(services.sessions.registry.open), unsettled)
    return Response(body, media_type=CONTENT_TYPE)
