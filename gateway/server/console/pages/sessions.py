"""Sessions, and the timeline of one."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from fastapi import APIRouter, Request, Response

from gateway.core.api_models import SessionView
from gateway.core.calls import Call
from gateway.core.effects import ChangeSetView
from gateway.core.values import Page
from gateway.server.api.bodies import Id, IdFilter
from gateway.server.console.auth import SignedIn, Visitor
from gateway.server.console.own_api import ApiError
from gateway.server.console.pages.audit import events_for
from gateway.server.console.rendering import render, see
from gateway.server.console.traffic import Contact, contacts, contacts_of

router = APIRouter()
_PAGE = 50


@dataclass(frozen=True, slots=True)
class Traffic:
    by_call: dict[str, list[Contact]]
    # Every connection in the period, including those of background jobs.
    overall: list[Contact]
    complete: bool


@router.get("/sessions")
async def sessions(
    request: Request, visitor: SignedIn, ended: bool = False, after: IdFilter = None
) -> Response:
    page = await visitor.api.get(
        Page[SessionView], "/sessions", ended=ended, after=after, limit=_PAGE, newest_first=True
    )
    return await render(request, "sessions", page=page, ended=ended)


@router.get("/sessions/{session_id}")
async def timeline(
    request: Request, visitor: SignedIn, session_id: Id, after: IdFilter = None
) -> Response:
    # The API describes only open sessions. The registry applies the same access check.
    session = await visitor.services.sessions.registry.view(visitor.principal, session_id)
    if session.ended_at is None:
        # Describing fails if the sandbox is broken, which is when the timeline is needed most.
        with suppress(ApiError):
            session = await visitor.api.get(SessionView, f"/sessions/{session_id}")
    page = await visitor.api.get(
        Page[Call], "/calls", session_id=session_id, after=after, limit=_PAGE, newest_first=True
    )
    traffic = await read_traffic(visitor, page.items)
    sets = await _sets_without_a_call(visitor, session_id, page, after)
    entries: list[Call | ChangeSetView] = [*page.items, *sets]
    entries.sort(key=lambda entry: entry.created_at, reverse=True)
    values = {"page": page, "entries": entries}
    return await render(request, "timeline", session=session, traffic=traffic, **values)


@router.post("/sessions/{session_id}")
async def stop(visitor: SignedIn, session_id: Id) -> Response:
    await visitor.api.delete(f"/sessions/{session_id}")
    return see(f"/sessions/{session_id}")


async def _sets_without_a_call(
    visitor: Visitor, session_id: str, calls: Page[Call], after: str | None
) -> list[ChangeSetView]:
    """Those of the page's period, such as undos."""
    # After its prefix, every id sorts by age.
    start = after and f"chg_{after.partition('_')[2]}"
    page = await visitor.api.get(
        Page[ChangeSetView], "/changes", session_id=session_id, after=start, limit=4 * _PAGE
    )
    return [
        each
        for each in page.items
        if each.call_id is None
        and (calls.next is None or each.created_at >= calls.items[-1].created_at)
    ]


async def read_traffic(visitor: Visitor, calls: Sequence[Call]) -> Traffic:
    """The hosts that `calls` contacted. They must all belong to one session."""
    if not calls:
        return Traffic({}, [], complete=True)
    since = min(call.created_at for call in calls).isoformat()
    span = {"session_id": calls[0].session_id, "since": since, "limit": 1000}
    starts = await events_for(visitor, event="call.started", **span)
    asks = await events_for(visitor, event="approval.requested", **span)
    connections = await events_for(visitor, event="network.connection", **span)
    return Traffic(
        {call.id: contacts_of(call, starts.items, asks.items, connections.items) for call in calls},
        contacts(connections.items),
        complete=connections.next is None,
    )
