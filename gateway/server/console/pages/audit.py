"""The audit log page and its search."""

import asyncio
from collections.abc import Iterator
from typing import Any

from fastapi import APIRouter, Request, Response

from gateway.audit.chain import RecordedEvent
from gateway.audit.pages import AuditPage, PathChange
from gateway.core.values import Page
from gateway.server.console.auth import SignedIn, Visitor
from gateway.server.console.own_api import ApiError
from gateway.server.console.rendering import render

router = APIRouter()
_FILTERS = (
    "event",
    "principal",
    "decided_by",
    "session_id",
    "call_id",
    "tenant",
    "since",
    "until",
    "path",
)
_PAGE = 50
# Event text is not indexed, so a search scans a limited number of events and offers to continue.
_SCAN_BATCH = 250
_SCAN_BATCHES = 20


@router.get("/record")
async def audit_log(request: Request, visitor: SignedIn, after: str | None = None) -> Response:
    query = {name: request.query_params.get(name, "").strip() for name in ("text", *_FILTERS)}
    try:
        page = await _search(visitor, after, **query)
    except ApiError as refusal:
        if refusal.status == 403:
            raise
        return await render(
            request, "audit", refusal.status, query=query, page=None, problem=refusal.detail
        )
    return await render(request, "audit", query=query, page=page, problem=None)


async def events_for(visitor: Visitor, **query: Any) -> Page[RecordedEvent]:
    """Audit events for other pages. Empty for an agent, which may not read the audit log."""
    if not visitor.has_role("approver", "auditor"):
        return Page(items=[])
    return await visitor.api.get(Page[RecordedEvent], "/audit", **query)


async def _search(visitor: Visitor, after: str | None, text: str, **filters: str) -> AuditPage:
    found: list[RecordedEvent] = []
    changes: list[PathChange] = []
    limit = _SCAN_BATCH if text else _PAGE
    for _ in range(_SCAN_BATCHES):
        batch = await visitor.api.get(
            AuditPage, "/audit", after=after, limit=limit, newest_first=True, **filters
        )
        found += await asyncio.to_thread(_containing, text.casefold(), batch.items)
        changes += (each for each in batch.changes if _mentions(text.casefold(), each.model_dump()))
        after = batch.next
        if after is None or max(len(found), len(changes)) >= _PAGE:
            break
    return AuditPage(items=found, changes=changes, next=after)


def _containing(text: str, events: list[RecordedEvent]) -> list[RecordedEvent]:
    def contains(event: RecordedEvent) -> bool:
        names = [event.event, event.principal, event.decided_by, event.session_id, event.call_id]
        return _mentions(text, [*names, event.details])

    return list(filter(contains, events))


def _mentions(text: str, value: Any) -> bool:
    return any(text in each.casefold() for each in _strings(value))


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)
