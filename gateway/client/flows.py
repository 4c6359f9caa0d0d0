"""The SDK's operations, written once as generators (see `wire`) that both clients run."""

import json
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from gateway.client import formats
from gateway.client.wire import Flow, Notify, Wire, change_path, outcome_unknown, path_of
from gateway.core.api_models import Answer, Approval, SessionContext, SessionView
from gateway.core.calls import Call, CallStatus
from gateway.core.decisions import Decision
from gateway.core.effects import Diff, Undone
from gateway.core.errors import (
    CallgateError,
    InvalidInput,
    NotFound,
    OutcomeUnknown,
    OverCapacity,
    TooLarge,
    Unavailable,
)
from gateway.core.staging import Reviewed, StagedDiff
from gateway.core.values import JsonObject, new_id

OnApproval = Callable[[Call], object]
ToolFormat = Literal["anthropic", "openai", "openai-responses", "mcp"]
Scope = Literal["once", "session", "workspace"]

KEY_HEADER = "Idempotency-Key"
# Shorter than the idle timeouts of common proxies.
_POLL_S = 25
# Short, because a long poll does not return when a call, or what it changed, starts to wait for
# approval.
_WATCHING_POLL_S = 1


def bash_input(command: str, timeout_s: float | None) -> JsonObject:
    timeout_ms = None if timeout_s is None else math.ceil(timeout_s * 1000)
    return {"command": command, "timeout": timeout_ms}


def open_session(wire: Wire, **body: Any) -> Flow[SessionView]:
    return SessionView.model_validate((yield from wire.request("POST", path_of("sessions"), body)))


def get_session(wire: Wire, session_id: str) -> Flow[SessionView]:
    reply = yield from wire.request("GET", path_of("sessions", session_id))
    return SessionView.model_validate(reply)


def get_call(wire: Wire, call_id: str, wait_s: float = 0) -> Flow[Call]:
    reply = yield from wire.request("GET", path_of("calls", call_id), params={"wait": wait_s})
    return Call.model_validate(reply)


def find_call(wire: Wire, key: str) -> Flow[Call | None]:
    wanted = {"key": json.dumps(key), "newest_first": True, "limit": 1}
    page = yield from wire.request("GET", path_of("calls"), params=wanted)
    call = next(map(Call.model_validate, page["items"]), None)
    return (yield from get_call(wire, call.id)) if call and call.cut else call


def cancel(wire: Wire, call_id: str) -> Flow[Call]:
    reply = yield from wire.request("POST", path_of("calls", call_id, "cancel"))
    return Call.model_validate(reply)


def diff(wire: Wire, of: Call | Undone | Reviewed | str) -> Flow[Diff]:
    reply = yield from wire.request("GET", change_path(_id_of(of), "diff"))
    return (StagedDiff if "revision" in reply else Diff).model_validate(reply)


def staged_sessions(wire: Wire) -> Flow[list[SessionView]]:
    items = yield from every_item(wire, path_of("sessions"), staged=True)
    return [SessionView.model_validate(item) for item in items]


def review(
    wire: Wire,
    action: Literal["apply", "discard"],
    session_id: str,
    paths: Sequence[str] | None,
    revision: str | None,
) -> Flow[Reviewed]:
    body = {"paths": paths, "revision": revision}
    reply = yield from wire.request("POST", path_of("sessions", session_id, action), body)
    return Reviewed.model_validate(reply)


def undo(
    wire: Wire, of: Call | Undone | Reviewed | str, to: Call | str | None, skip_changed: bool
) -> Flow[Undone]:
    body = {"skip_changed": skip_changed, **({} if to is None else {"to": _id_of(to)})}
    reply = yield from wire.request("POST", change_path(_id_of(of), "undo"), body)
    return Undone.model_validate(reply)


def _id_of(item: Call | Undone | Reviewed | str) -> str:
    return item if isinstance(item, str) else item.id


def wait(wire: Wire, call: Call, on_approval: OnApproval | None) -> Flow[Call]:
    replayed, announced = call.replayed, set[str]()
    try:
        while not call.ended:
            for approval_id in call.pending_approvals:
                if on_approval and approval_id not in announced:
                    announced.add(approval_id)
                    waiting = call.model_copy(update={"approval_id": approval_id})
                    yield Notify(partial(on_approval, waiting))
            call = yield from _poll(wire, call, watching=on_approval is not None)
    except GeneratorExit:
        raise
    except BaseException as error:
        # The caller has stopped waiting, so cancel the call before a late approval can run it.
        if call.status is CallStatus.PENDING_APPROVAL and not isinstance(error, OutcomeUnknown):
            with suppress(CallgateError):
                yield from cancel(wire, call.id)
        raise
    return call.model_copy(update={"replayed": replayed})


def _poll(wire: Wire, call: Call, *, watching: bool) -> Flow[Call]:
    wait_s = _WATCHING_POLL_S if watching or call.status is CallStatus.QUEUED else _POLL_S
    try:
        return (yield from get_call(wire, call.id, wait_s))
    except (Unavailable, OverCapacity) as error:
        raise outcome_unknown(error, key=call.key, call_id=call.id) from error


def every_item(wire: Wire, path: str, **params: Any) -> Flow[list[JsonObject]]:
    items: list[JsonObject] = []
    after = None
    while True:
        page = yield from wire.request("GET", path, params={**params, "after": after})
        items += page["items"]
        if (after := page["next"]) is None:
            return items


def pending_approvals(wire: Wire, session_id: str | None, mine: bool) -> Flow[list[Approval]]:
    items = yield from every_item(wire, path_of("approvals"), session_id=session_id, mine=mine)
    found = []
    for approval in map(Approval.model_validate, items):
        # A program may decide on what it reads here, so it gets the whole.
        found.append((yield from get_approval(wire, approval)) if approval.cut else approval)
    return found


def get_approval(wire: Wire, about: Call | Approval | str) -> Flow[Approval]:
    return Approval.model_validate((yield from wire.request("GET", _approval_path(about))))


def answer(wire: Wire, about: Call | Approval | str, given: Answer) -> Flow[Approval]:
    body = given.model_dump(exclude_defaults=True)
    return Approval.model_validate((yield from wire.request("POST", _approval_path(about), body)))


def _approval_path(about: Call | Approval | str) -> str:
    if not isinstance(about, Call):
        return path_of("approvals", about if isinstance(about, str) else about.id)
    if about.approval_id is None:
        raise NotFound(f"{about.id} has not asked for approval.")
    return path_of("approvals", about.approval_id)


@dataclass(frozen=True, slots=True)
class SessionFlows:
    wire: Wire
    id: str
    on_approval: OnApproval | None

    def submit(
        self, tool: str, tool_input: Mapping[str, Any], key: str | None, wait_s: float
    ) -> Flow[Call]:
        key = new_id("key") if key is None else key
        if not (key.isascii() and key.isprintable()):
            raise InvalidInput(KEY_HEADER, "a key is printable ASCII; percent-encode anything else")
        reply = yield from self.wire.request(
            "POST",
            self._path("calls"),
            {"tool": tool, "input": dict(tool_input)},
            params={"wait": wait_s},
            # Quoted, so that leading and trailing spaces or quotes stay part of the key.
            headers={KEY_HEADER: json.dumps(key)},
        )
        return Call.model_validate(reply)

    def call(self, tool: str, tool_input: Mapping[str, Any], key: str | None) -> Flow[Call]:
        sent = yield from self.submit(tool, tool_input, key, _POLL_S)
        return (yield from wait(self.wire, sent, self.on_approval))

    def attempt(self, tool: str, tool_input: object, key: str | None) -> Flow[formats.CallOutcome]:
        """Like `call`, but invalid input becomes an error result that the model can read."""
        try:
            call = yield from self.call(tool, formats.parse_arguments(tool_input), key)
        except (InvalidInput, TooLarge) as error:
            if error.context.get("field") == KEY_HEADER:
                raise
            return formats.CallOutcome.refused(error.detail)
        assert call.result is not None
        return formats.CallOutcome(call.status, call.result)

    def respond(self, block: object, key: str | None) -> Flow[JsonObject]:
        request = formats.read_request(block)
        outcomes: list[formats.CallOutcome] = []
        for index, (tool, tool_input) in enumerate(request.calls):
            # Skip the rest, since a command may depend on an earlier one, such as a denied `cd`.
            if outcomes and outcomes[-1].status is not CallStatus.COMPLETED:
                outcomes.append(formats.CallOutcome.refused("An earlier command did not complete."))
                continue
            own_key = f"{key}/{index}" if key and index else key
            outcomes.append((yield from self.attempt(tool, tool_input, own_key)))
        return request.reply(outcomes)

    def respond_all(self, blocks: Iterable[object] | None) -> Flow[list[JsonObject]]:
        replies = []
        for block in filter(formats.is_tool_call, blocks or ()):
            replies.append((yield from self.respond(block, None)))
        return replies

    def check(self, tool: str, tool_input: Mapping[str, Any]) -> Flow[Decision]:
        body = {"tool": tool, "input": dict(tool_input)}
        reply = yield from self.wire.request("POST", self._path("check"), body)
        return Decision.model_validate(reply)

    def tools(self, format: ToolFormat, include: Sequence[str] = ()) -> Flow[list[JsonObject]]:
        if format != "openai-responses":
            query = {"format": format, "include": list(include) or None}
            return (yield from every_item(self.wire, self._path("tools"), **query))
        nested = yield from self.tools("openai", include)
        # The Responses API defaults to strict mode, which makes every optional field required.
        return [{"type": "function", **tool["function"], "strict": False} for tool in nested]

    def context(self) -> Flow[SessionContext]:
        return SessionContext.model_validate(
            (yield from self.wire.request("GET", self._path("context")))
        )

    def set_mode(self, mode: str) -> Flow[SessionView]:
        reply = yield from self.wire.request("PATCH", self._path(), {"mode": mode})
        return SessionView.model_validate(reply)

    def end(self) -> Flow[None]:
        with suppress(NotFound):
            yield from self.wire.request("DELETE", self._path())

    def _path(self, *rest: str) -> str:
        return path_of("sessions", self.id, *rest)
