"""The page for one call, and the review page for calls whose outcome is unknown."""

from fastapi import APIRouter, Request, Response

from gateway.core.calls import UNCERTAIN, Call
from gateway.core.values import Page
from gateway.server.api.bodies import Id, IdFilter
from gateway.server.console.auth import Fields, SignedIn
from gateway.server.console.pages.audit import events_for
from gateway.server.console.pages.sessions import read_traffic
from gateway.server.console.rendering import render, see

router = APIRouter()
_REVIEW_PAGE = 20


@router.get("/review")
async def review(request: Request, visitor: SignedIn, after: IdFilter = None) -> Response:
    statuses = [status.value for status in UNCERTAIN]
    page = await visitor.api.get(
        Page[Call], "/calls", status=statuses, after=after, limit=_REVIEW_PAGE
    )
    return await render(request, "review", page=page)


@router.get("/calls/{call_id}")
async def call(request: Request, visitor: SignedIn, call_id: Id) -> Response:
    if call_id.startswith("chg_"):
        # The approval of changes that no call is known to have made names their change set.
        return see(f"/changes/{call_id}")
    found = await visitor.api.get(Call, f"/calls/{call_id}")
    traffic = await read_traffic(visitor, [found])
    events = await events_for(visitor, call_id=call_id, limit=100)
    return await render(request, "call", call=found, traffic=traffic, events=events.items)


@router.post("/calls/{call_id}")
async def resolve(visitor: SignedIn, call_id: Id, form: Fields) -> Response:
    body = {"outcome": form.get("outcome"), "note": form.get("note", "").strip() or None}
    await visitor.api.post(Call, f"/calls/{call_id}/resolve", body)
    return see("/review" if form.get("from") == "review" else f"/calls/{call_id}")
