"""Requests, retries and error replies, with no I/O.

A flow is a generator that yields steps. The blocking and the async client each carry the steps
out, and send back the reply or throw in the error, so both behave alike.
"""

import json
import random
import time
from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import quote

import httpx

from gateway.client.discovery import Address
from gateway.core import errors
from gateway.core.values import JsonObject

Value = TypeVar("Value")

CONNECT_TIMEOUT_S = 10
# Added to a request's own `wait`. It also limits how long a dead connection goes unnoticed.
REPLY_TIMEOUT_S = 60
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.1, 3.0
_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout)
_TRANSIENT_STATUSES = (429, 502, 503, 504)
_ERRORS: dict[int, type[errors.CallgateError]] = {
    401: errors.Unauthenticated,
    403: errors.Forbidden,
    404: errors.NotFound,
    409: errors.Conflict,
    413: errors.TooLarge,
    429: errors.OverCapacity,
    503: errors.Unavailable,
}
_STANDARD_MEMBERS = ("type", "title", "status", "detail")


@dataclass(frozen=True, slots=True)
class Pause:
    seconds: float


@dataclass(frozen=True, slots=True)
class Notify:
    """The user's callback, which may return an awaitable."""

    callback: Callable[[], object]


Step = httpx.Request | Pause | Notify
Flow = Generator[Step, Any, Value]


def path_of(*segments: str) -> str:
    """Escapes each segment, so that an id with `/` or `..` cannot change the route."""
    return "/v1/" + "/".join(quote(each, safe="").replace(".", "%2E") for each in segments)


def change_path(changer_id: str, action: str) -> str:
    """The diff or undo route of a session, a call or an undo."""
    return path_of("sessions" if changer_id.startswith("ses_") else "calls", changer_id, action)


class Wire:
    def __init__(self, address: Address, retry_s: float) -> None:
        self.address = address
        self._retry_s = retry_s
        self._answered_once = False

    def build(
        self,
        method: str,
        path: str,
        *,
        params: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        content: Any = None,
    ) -> httpx.Request:
        params = {name: value for name, value in (params or {}).items() if value is not None}
        timeout = httpx.Timeout(REPLY_TIMEOUT_S + params.get("wait", 0), connect=CONNECT_TIMEOUT_S)
        return httpx.Request(
            method,
            self.address.url + path,
            params=params,
            headers={"Authorization": f"Bearer {self.address.token}", **(headers or {})},
            content=content,
            extensions={"timeout": timeout.as_dict()},
        )

    def request(
        self,
        method: str,
        path: str,
        body: JsonObject | None = None,
        *,
        params: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Flow[Any]:
        """The reply's JSON, if it has any."""
        # Escaped to ASCII, so that a lone surrogate is refused by the gateway instead of raising an
        # encoding error here.
        content = None if body is None else json.dumps(body)
        headers = {"Content-Type": "application/json", **(headers or {})}
        reply = yield from self.exchange(
            self.build(method, path, params=params, headers=headers, content=content)
        )
        try:
            return reply.json() if reply.content else None
        except ValueError:
            raise error_in(reply) from None

    def exchange(self, request: httpx.Request) -> Flow[httpx.Response]:
        """Retries transient failures with backoff, for up to `retry_s` after the first one."""
        deadline, pause_s, may_have_arrived = None, _FIRST_PAUSE_S, False
        while True:
            try:
                reply: httpx.Response = yield request
            except httpx.TransportError as cause:
                may_have_arrived |= not isinstance(cause, _NEVER_SENT)
                why = str(cause) or type(cause).__name__
                error: errors.CallgateError = errors.Unavailable(
                    f"The gateway at {self.address.url} does not answer: {why}"
                )
                if not (self._answered_once or may_have_arrived):
                    # The gateway never answered, so a wrong address is likelier than a restart.
                    raise error from cause
            else:
                self._answered_once = True
                if reply.is_success:
                    return reply
                error = error_in(reply)
                # The gateway recorded this call as failed, so it is not retried.
                if "call_id" in error.context:
                    raise error
                may_have_arrived |= reply.status_code in (500, 502, 504)
                if reply.status_code not in _TRANSIENT_STATUSES:
                    raise _final_error(error, request, may_have_arrived and reply.is_server_error)
                pause_s = max(pause_s, error.context.get("retry_after_s", 0))
            deadline = deadline or time.monotonic() + self._retry_s
            if time.monotonic() + pause_s > deadline:
                raise _final_error(error, request, may_have_arrived)
            yield Pause(pause_s * random.uniform(1, 1.25))
            pause_s = min(pause_s * 2, _LONGEST_PAUSE_S)


def _final_error(
    error: errors.CallgateError, request: httpx.Request, may_have_arrived: bool
) -> errors.CallgateError:
    key = request.headers.get("Idempotency-Key")
    return outcome_unknown(error, key=json.loads(key)) if key and may_have_arrived else error


def outcome_unknown(cause: errors.CallgateError, **context: Any) -> errors.OutcomeUnknown:
    advice = "The call may have run. Sending it again with the same key is safe."
    return errors.OutcomeUnknown(f"{cause.detail.rstrip('.')}. {advice}", **context)


def error_in(reply: httpx.Response) -> errors.CallgateError:
    if reply.headers.get("content-type") != "application/problem+json":
        place = reply.url.copy_with(query=None)
        kind = errors.Unavailable if reply.is_server_error else errors.CallgateError
        return kind(f"{place} answered {reply.status_code}, and not as a Callgate gateway does.")
    problem = reply.json()
    detail = problem["detail"]
    context = {name: value for name, value in problem.items() if name not in _STANDARD_MEMBERS}
    if reply.status_code == 422:
        field = context.pop("field", "request")
        return errors.InvalidInput(field, detail.removeprefix(f"{field}: "), **context)
    return _ERRORS.get(reply.status_code, errors.CallgateError)(detail, **context)
