"""Routes to send a tool call, and to read, follow, cancel or resolve it."""

from collections.abc import AsyncIterator
from typing import Annotated, Any

from fastapi import Depends, Header, Query, Response
from fastapi.sse import EventSourceResponse, ServerSentEvent
from pydantic_core import to_json

from gateway.calls.idempotency import KEY_FIELD, parse_key
from gateway.core.calls import Call, CallStatus
from gateway.core.values import Page
from gateway.server.api.auth import (
    AsAgent,
    AsAgentOrApprover,
    AsAnyone,
    AsApprover,
    Paging,
    guarded_router,
)
from gateway.server.api.bodies import Id, IdFilter, NewCall, NewResolution, Wait
from gateway.server.api.problems import documented

router = guarded_router("Calls")
_NOT_ENDED: dict[int | str, dict[str, Any]] = {
    202: {"model": Call, "description": "The call has not ended."}
}
_KEY_HELP = "Makes the call run at most once in the tenant. Up to 255 ASCII characters."
_HELD_HELP = "Also stop waiting when the call needs a person's approval."
_JOIN_HELP = "With no key: if the same call is still open in this session, wait for that one."


def _reply(call: Call) -> Response:
    headers = {} if call.ended else {"Location": f"/v1/calls/{call.id}"}
    if call.replayed:
        headers["Idempotent-Replayed"] = "true"
    status = 200 if call.ended else 202
    return Response(to_json(call), status, headers, "application/json")


@router.post(
    "/sessions/{session_id}/calls", response_model=Call, responses=_NOT_ENDED | documented(429)
)
async def send_call(
    caller: AsAgent,
    session_id: Id,
    body: NewCall,
    wait: Wait = 30,
    join: Annotated[bool, Query(description=_JOIN_HELP)] = False,
    key: Annotated[str | None, Header(alias=KEY_FIELD, description=_KEY_HELP)] = None,
    traceparent: Annotated[str | None, Header()] = None,
) -> Response:
    """Checks a tool call and runs it. A denial returns 200. Disconnecting does not cancel it."""
    session = await caller.services.sessions.find_for_calls(caller.principal, session_id)
    call = await caller.services.calls.submit(
        caller.principal,
        session,
        await caller.services.session_tools.validate(session, body.tool, body.input),
        caller.make_room,
        key=None if key is None else parse_key(key),
        join=join,
        wait_s=wait,
        traceparent=traceparent,
    )
    return _reply(call)


@router.get("/calls")
async def list_calls(
    caller: AsAnyone,
    window: Paging,
    key: str | None = None,
    status: Annotated[list[CallStatus] | None, Query()] = None,
    session_id: IdFilter = None,
) -> Page[Call]:
    """Large inputs and results are cut short, and named in `cut`."""
    await caller.make_room_for_page()
    return await caller.services.calls.list(
        caller.principal,
        window,
        key=parse_key(key) if key else None,
        statuses=status or (),
        session_id=session_id,
    )


@router.get("/calls/{call_id}", response_model=Call, responses=_NOT_ENDED)
async def get_call(
    caller: AsAnyone,
    call_id: Id,
    wait: Wait = 0,
    until_held: Annotated[bool, Query(description=_HELD_HELP)] = False,
) -> Response:
    calls, make_room = caller.services.calls, caller.make_room
    return _reply(
        await calls.get(caller.principal, call_id, make_room, wait, until_held=until_held)
    )


@router.post("/calls/{call_id}/cancel", response_model=Call, responses=_NOT_ENDED)
async def cancel_call(caller: AsAgentOrApprover, call_id: Id) -> Response:
    """A call that has not started ends `cancelled`; a running one is killed and `interrupted`."""
    return _reply(await caller.services.calls.cancel(caller.principal, call_id, caller.make_room))


@router.post("/calls/{call_id}/resolve", responses=documented(409))
async def resolve_call(caller: AsApprover, call_id: Id, body: NewResolution) -> Call:
    """Records the outcome of an uncertain call. `retry` has it checked and run again."""
    return await caller.services.calls.resolve(
        caller.principal, call_id, body.outcome, body.note, caller.make_room
    )


async def _visible_call(caller: AsAnyone, call_id: Id) -> Call:
    """A dependency, so that a 404 comes before the stream starts."""
    return await caller.services.calls.transitions.ledger.peek(call_id, caller.principal)


@router.get("/calls/{call_id}/output", response_class=EventSourceResponse)
async def follow_output(
    caller: AsAnyone, call: Annotated[Call, Depends(_visible_call)]
) -> AsyncIterator[ServerSentEvent]:
    """Events `stdout` and `stderr` with `{text, skipped}`, then `end` with the call."""
    async for chunk in caller.services.calls.follow(caller.principal, call.id, caller.make_room):
        data = {"text": chunk.text, "skipped": chunk.skipped}
        yield ServerSentEvent(event=chunk.stream, data=data)
    last = await caller.services.calls.get(caller.principal, call.id, caller.make_room)
    if last.ended:
        yield ServerSentEvent(event="end", data=last)
