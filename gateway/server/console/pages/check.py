"""The "Try a call" page, which checks a call against the current policy without running it."""

import json
import re

import pydantic_core
from fastapi import APIRouter, Request, Response

from gateway.core.api_models import SessionView
from gateway.core.calls import Call
from gateway.core.decisions import Decision
from gateway.core.identity import Role
from gateway.core.json_limits import MAX_VALUES, too_many_values
from gateway.core.tools.builtin import TOOLS
from gateway.core.tools.spec import Action
from gateway.core.values import Page
from gateway.server.api.auth import ID_PATTERN, require_role
from gateway.server.api.bodies import IdFilter, NewCall
from gateway.server.console.auth import Fields, SignedIn, Visitor
from gateway.server.console.own_api import ApiError
from gateway.server.console.rendering import render

router = APIRouter()
_WHOLE_CALL = "json"
# The form has one text box, so it offers only the tools whose decision depends on one field.
_BY_ONE_FIELD = (Action.SHELL, Action.READ, Action.EDIT, Action.FETCH, Action.OPEN_HOST)
_TOOLS = {
    name: spec for name, spec in TOOLS.items() if spec.action in _BY_ONE_FIELD and not spec.searches
}


@router.get("/try")
async def check_form(
    request: Request, visitor: SignedIn, session: IdFilter = None, call: IdFilter = None
) -> Response:
    form = {"session": session or "", "tool": "Bash", "text": ""}
    if call:
        past = await visitor.api.get(Call, f"/calls/{call}")
        form["session"] = past.session_id
        if past.tool == "Bash" and past.input["command"].replace("\n", "").isprintable():
            form["text"] = past.input["command"]
        else:
            whole = json.dumps({"tool": past.tool, "input": past.input}, indent=2)
            form |= {"tool": _WHOLE_CALL, "text": whole}
    return await _page(request, visitor, form)


@router.post("/try")
async def check(request: Request, visitor: SignedIn, sent: Fields) -> Response:
    form = {name: sent.get(name, "") for name in ("session", "tool", "text")}
    try:
        call = _call(form["tool"], form["text"])
        decision = await _check(visitor, form["session"], call)
    except ApiError as refusal:
        return await _page(request, visitor, form, refusal.status, problem=refusal.detail)
    return await _page(request, visitor, form, call=call, decision=decision)


def _call(tool: str, text: str) -> NewCall:
    if spec := _TOOLS.get(tool):
        # Other required fields get their own names as placeholders.
        given = {name: name for name, each in spec.input.model_fields.items() if each.is_required()}
        given[str(spec.main_field)] = text if spec.action is Action.SHELL else text.strip()
        return NewCall(tool=tool, input=given)
    if too_many_values(text):
        raise ApiError(413, f"A call may hold at most {MAX_VALUES:,} JSON values.")
    try:
        return NewCall.model_validate(pydantic_core.from_json(text, allow_inf_nan=False))
    except pydantic_core.ValidationError:
        raise ApiError(422, 'Expected {"tool": "…", "input": {…}}.') from None
    except ValueError as error:
        raise ApiError(422, f"That is not valid JSON: {error}.") from None


async def _check(visitor: Visitor, session_id: str, call: NewCall) -> Decision:
    if re.fullmatch(ID_PATTERN, session_id):
        return await visitor.api.post(Decision, f"/sessions/{session_id}/check", call.model_dump())
    fresh = await visitor.api.post(SessionView, "/sessions", {})
    try:
        return await _check(visitor, fresh.id, call)
    finally:
        await visitor.api.delete(f"/sessions/{fresh.id}")


async def _page(
    request: Request, visitor: Visitor, form: dict[str, str], status: int = 200, **outcome: object
) -> Response:
    require_role(visitor.principal, Role.AGENT, Role.APPROVER)
    sessions = await visitor.api.get(Page[SessionView], "/sessions", newest_first=True, limit=200)
    values = {"problem": None, "decision": None, **outcome}
    return await render(
        request, "check", status, form=form, sessions=sessions.items, tools=_TOOLS, **values
    )
