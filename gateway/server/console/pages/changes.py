"""The diff of a call, an undo or a session, and the form that undoes it."""

from dataclasses import dataclass

from fastapi import APIRouter, Request, Response

from gateway.client.wire import change_path
from gateway.core.calls import Call
from gateway.core.effects import ChangeSetView, Diff, Effects, Undone
from gateway.core.values import Page
from gateway.server.api.bodies import Id
from gateway.server.console.auth import Fields, SignedIn, Visitor
from gateway.server.console.own_api import ApiError
from gateway.server.console.rendering import render, see

router = APIRouter()


@dataclass(frozen=True, slots=True)
class Changer:
    """Whatever made the changes on the page."""

    id: str
    kind: str
    session_id: str | None
    effects: Effects | None = None
    call: Call | None = None

    @property
    def can_be_undone(self) -> bool:
        return self.effects.state == "applied" if self.effects else self.kind == "session"


@router.get("/changes/{changer_id}")
async def changes(
    request: Request,
    visitor: SignedIn,
    changer_id: Id,
    brief: bool = False,
    done: bool = False,
    skipped: int = 0,
    path: str | None = None,
) -> Response:
    """Other pages load the `brief` diff."""
    if changer_id.startswith("ses_") and path is None:
        session = await visitor.services.sessions.registry.view(visitor.principal, changer_id)
        if session.staged:
            return see(f"/staged/{changer_id}")
    values = {"brief": brief, "done": done, "skipped": skipped}
    return await _page(request, visitor, changer_id, 200, path, **values)


@router.post("/changes/{changer_id}")
async def undo(request: Request, visitor: SignedIn, changer_id: Id, form: Fields) -> Response:
    body = {"skip_changed": "skip_changed" in form}
    try:
        undone = await visitor.api.post(Undone, _route(changer_id, "undo"), body)
    except ApiError as refusal:
        return await _page(request, visitor, changer_id, refusal.status, refusal=refusal)
    if undone.effects is None:
        return await _page(request, visitor, changer_id, 200, unchanged=undone)
    return see(f"/changes/{undone.id}", done=1, skipped=len(undone.skipped))


async def _page(
    request: Request,
    visitor: Visitor,
    changer_id: str,
    status: int,
    path: str | None = None,
    **values: object,
) -> Response:
    diff = await visitor.api.get(Diff, _route(changer_id, "diff"), path=path)
    changer = await _changer(visitor, changer_id)
    return await render(request, "changes", status, changer=changer, diff=diff, path=path, **values)


async def _changer(visitor: Visitor, changer_id: str) -> Changer:
    if changer_id.startswith("ses_"):
        return Changer(changer_id, "session", changer_id)
    if changer_id.startswith("call_"):
        call = await visitor.api.get(Call, f"/calls/{changer_id}")
        return Changer(call.id, "call", call.session_id, call.effects, call)
    # The list goes by id, newest first, so this page starts at the set itself.
    page = await visitor.api.get(Page[ChangeSetView], "/changes", after=f"{changer_id}0", limit=1)
    for each in page.items:
        if each.id == changer_id:
            kind = "undo" if each.undoes else "change set"
            return Changer(each.id, kind, each.session_id, each.effects)
    return Changer(changer_id, "change set", None)


def _route(changer_id: str, action: str) -> str:
    return change_path(changer_id, action).removeprefix("/v1")
