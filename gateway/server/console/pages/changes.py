"""The diff of a call, an undo or a session, and the form that undoes it."""

from fastapi import APIRouter, Request, Response

from gateway.client.wire import change_path
from gateway.core.calls import Call
from gateway.core.effects import Diff, Undone
from gateway.server.api.bodies import Id, IdFilter
from gateway.server.console.auth import Fields, SignedIn, Visitor
from gateway.server.console.own_api import ApiError
from gateway.server.console.rendering import render, see

router = APIRouter()
_KINDS = {"ses": "session", "call": "call", "undo": "undo"}


@router.get("/changes/{changer_id}")
async def changes(
    request: Request,
    visitor: SignedIn,
    changer_id: Id,
    session: IdFilter = None,
    brief: bool = False,
    done: bool = False,
    skipped: int = 0,
) -> Response:
    """`session` is the way back from an undo's page. Other pages load the `brief` diff."""
    values = await _subject(visitor, changer_id, session)
    return await render(request, "changes", brief=brief, done=done, skipped=skipped, **values)


@router.post("/changes/{changer_id}")
async def undo(
    request: Request, visitor: SignedIn, changer_id: Id, form: Fields, session: IdFilter = None
) -> Response:
    body = {"skip_changed": "skip_changed" in form}
    try:
        undone = await visitor.api.post(Undone, _route(changer_id, "undo"), body)
    except ApiError as refusal:
        values = await _subject(visitor, changer_id, session)
        return await render(request, "changes", refusal.status, refusal=refusal, **values)
    if undone.effects is None:
        values = await _subject(visitor, changer_id, session)
        return await render(request, "changes", unchanged=undone, **values)
    return see(f"/changes/{undone.id}", session=session, done=1, skipped=len(undone.skipped))


async def _subject(visitor: Visitor, changer_id: str, session: str | None) -> dict[str, object]:
    kind = _KINDS.get(changer_id.partition("_")[0], "change set")
    diff = await visitor.api.get(Diff, _route(changer_id, "diff"))
    call = await visitor.api.get(Call, f"/calls/{changer_id}") if kind == "call" else None
    session = call.session_id if call else changer_id if kind == "session" else session
    return {"id": changer_id, "kind": kind, "diff": diff, "call": call, "session_id": session}


def _route(changer_id: str, action: str) -> str:
    return change_path(changer_id, action).removeprefix("/v1")
