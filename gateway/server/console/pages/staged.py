"""Sessions whose work is staged, and the page on which it is applied or discarded."""

from urllib.parse import unquote

from fastapi import APIRouter, Request, Response

from gateway.core.api_models import SessionView
from gateway.core.errors import InvalidInput, NotFound
from gateway.core.staging import Reviewed, StagedDiff
from gateway.core.values import JsonObject, Page
from gateway.server.api.bodies import Id, IdFilter
from gateway.server.console.auth import Fields, SignedIn, Visitor, form_fields
from gateway.server.console.own_api import ApiError
from gateway.server.console.rendering import render

router = APIRouter()
_PAGE = 50
_NONE_TICKED = "Nothing was done, because no file is ticked."


@router.get("/staged")
async def waiting(request: Request, visitor: SignedIn, after: IdFilter = None) -> Response:
    page = await visitor.api.get(
        Page[SessionView], "/sessions", staged=True, after=after, limit=_PAGE
    )
    return await render(request, "staged", page=page)


@router.get("/staged/{session_id}")
async def work(request: Request, visitor: SignedIn, session_id: Id) -> Response:
    return await _page(request, visitor, session_id, 200)


@router.post("/staged/{session_id}")
async def review(request: Request, visitor: SignedIn, session_id: Id, form: Fields) -> Response:
    verb, _, extent = form.get("action", "").partition(" ")
    if verb not in ("apply", "discard") or extent not in ("all", "ticked"):
        raise InvalidInput("action", "expected apply or discard, of all or of what is ticked")
    if not form.get("revision"):
        raise InvalidInput("revision", "expected the revision that the page showed")
    body: JsonObject = {"revision": form["revision"]}
    # One box can stand for both names of a renamed file. Each is percent-encoded, since a form
    # would alter a name that holds a line break.
    ticked = {value for name, value in await form_fields(request) if name == "path"}
    if extent == "ticked":
        body["paths"] = sorted(unquote(name) for each in ticked for name in each.split())
    try:
        if body.get("paths") == []:
            raise ApiError(422, _NONE_TICKED)
        done = await visitor.api.post(Reviewed, f"/sessions/{session_id}/{verb}", body)
    except ApiError as refusal:
        values = {"refusal": refusal, "ticked": ticked}
        return await _page(request, visitor, session_id, refusal.status, **values)
    return await _page(request, visitor, session_id, 200, done=done, verb=verb)


async def _page(
    request: Request, visitor: Visitor, session_id: str, status: int, **values: object
) -> Response:
    # The API describes only open sessions. The registry applies the same access check.
    session = await visitor.services.sessions.registry.view(visitor.principal, session_id)
    if not session.staged:
        raise NotFound(f"The session {session_id} is not staged.")
    diff = await visitor.api.get(StagedDiff, f"/sessions/{session_id}/diff")
    values = {"refusal": None, "done": None, "ticked": (), **values}
    return await render(request, "staged_work", status, session=session, diff=diff, **values)
