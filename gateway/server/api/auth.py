"""What every /v1 route shares: authentication, role checks, the body limit and paging.

`in_process_client` lets the console and the MCP endpoint call those routes as a principal that they
have already authenticated.
"""

import re
import time
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

import httpx
import pydantic_core
from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Receive, Scope, Send

from gateway.core.errors import Forbidden, InvalidInput, NotFound, Unauthenticated
from gateway.core.identity import Principal, Role, is_a_persons
from gateway.core.json_limits import MAX_FIELDS
from gateway.core.values import MakeRoom
from gateway.server.api.forwarding import RELAY_HEADER
from gateway.server.api.problems import documented
from gateway.server.api.protected_resource import MCP_PATH
from gateway.server.api.reservations import MAX_BODY_BYTES, RESERVATION, reservation_of
from gateway.server.api.services import Services, services_of
from gateway.store.paging import Window

ID_PATTERN = r"^[A-Za-z0-9_.-]{1,100}$"
_RECHECK_AFTER_S = 1
# A key of the ASGI scope, which no request from the network can set.
_IN_PROCESS_PRINCIPAL = "callgate.in_process_principal"
# A JSON object in base64, and two more parts.
_JWT = re.compile(r"e[wy][^.]*\.[^.]*\.")


@dataclass(frozen=True, slots=True)
class Caller:
    principal: Principal
    services: Services
    make_room: MakeRoom
    make_room_for_page: Callable[[], Awaitable[None]]

    def tenant_filter(self, wanted: str | None) -> str | None:
        """The tenant that a list is limited to. None means every tenant."""
        if wanted is not None and not self.principal.sees(wanted):
            raise NotFound("There is no such tenant.")
        return self.principal.visible_tenant or wanted


async def authenticate(connection: HTTPConnection, *, accept_forwarded: bool = False) -> Principal:
    in_process: Principal | None = connection.scope.get(_IN_PROCESS_PRINCIPAL)
    if in_process is not None:
        return in_process
    forwarder = services_of(connection).forwarder
    if forwarder is not None and RELAY_HEADER in connection.headers:
        if not accept_forwarded:
            raise Unauthenticated("No replica relays this route. Send a token.")
        return forwarder.forwarded_principal(connection)
    scheme, _, token = connection.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not token.strip():
        raise Unauthenticated("Send the header `Authorization: Bearer TOKEN`.")
    services, token = services_of(connection), token.strip()
    if services.sso is not None and _JWT.match(token):
        return await services.sso.bearer(token, at_mcp=connection.scope["path"] == MCP_PATH)
    try:
        return await services.tokens.authenticate(token)
    except Unauthenticated as error:
        if services.sso is None or token.startswith("cg_"):
            raise
        raise Unauthenticated(f"{error.detail} The provider's tokens must be JWTs.") from None


def require_role(principal: Principal, *roles: Role) -> None:
    if principal.role is not Role.ADMIN and principal.role not in roles:
        needed = " or ".join((*roles, Role.ADMIN))
        problem = f"This needs the role {needed}; the token's role is {principal.role}."
        if principal.role is Role.AGENT and is_a_persons(principal.token_id):
            problem += (
                " A JWT has its person's own role only if oidc.trusted_clients has its client."
            )
        raise Forbidden(problem)


class _RequiresRole(HTTPBearer):
    """Checks the caller's role. It extends HTTPBearer so that OpenAPI shows a token is needed."""

    def __init__(self, *roles: Role) -> None:
        super().__init__(scheme_name="token")
        self.roles = roles

    async def __call__(self, request: HTTPConnection) -> Any:
        principal: Principal = request.scope["principal"]
        require_role(principal, *self.roles)
        room = reservation_of(request)
        return Caller(principal, services_of(request), room.make_room, room.make_room_for_page)


AsAdmin = Annotated[Caller, Depends(_RequiresRole())]
AsAgent = Annotated[Caller, Depends(_RequiresRole(Role.AGENT))]
AsApprover = Annotated[Caller, Depends(_RequiresRole(Role.APPROVER))]
AsAgentOrApprover = Annotated[Caller, Depends(_RequiresRole(Role.AGENT, Role.APPROVER))]
AsApproverOrAuditor = Annotated[Caller, Depends(_RequiresRole(Role.APPROVER, Role.AUDITOR))]
AsAnyone = Annotated[Caller, Depends(_RequiresRole(*Role))]


class _JsonRequest(Request):
    """Reads the body as JSON whatever its Content-Type says, as `curl -d` needs."""

    @classmethod
    async def read_from(cls, request: Request) -> Request:
        others = [pair for pair in request.scope["headers"] if pair[0] != b"content-type"]
        request.scope["headers"] = [*others, (b"content-type", b"application/json")]
        json_request = cls(request.scope, request.receive)
        await json_request._load()
        return json_request

    async def _load(self) -> None:
        self._body = await reservation_of(self).read(self, MAX_BODY_BYTES, is_json=True)
        if self._body:
            self._json = _parse(self._body)


def _parse(body: bytes) -> Any:
    try:
        # Unlike the standard parser, this bounds nesting and refuses lone surrogates. It holds the
        # interpreter's lock throughout, so a thread would not spare the event loop.
        parsed = pydantic_core.from_json(body.removeprefix(b"\xef\xbb\xbf"), allow_inf_nan=False)
    except ValueError as error:
        raise InvalidInput("body", f"not valid JSON: {error}") from None
    if isinstance(parsed, dict) and len(parsed) > MAX_FIELDS:
        raise InvalidInput("body", f"it has {len(parsed):,} fields, which no request takes")
    return parsed


class _GuardedRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle: Callable[[Request], Awaitable[Response]] = super().get_route_handler()
        # These routes need the replica that owns the session. Waiting for a call does not: any
        # replica can do that, even while the session moves to a new owner.
        needs_owner = self.path.startswith(("/v1/sessions/{session_id}", "/v1/calls/{call_id}/"))

        async def guarded(request: Request) -> Response:
            # Authenticate first, so that an anonymous client cannot make the gateway read a body.
            principal = request.scope["principal"] = await authenticate(
                request, accept_forwarded=needs_owner
            )
            await reservation_of(request).belongs_to(
                principal, relayed=RELAY_HEADER in request.headers
            )
            recheck = partial(_authenticate_again, request, time.monotonic())
            # A PUT is a file upload, which is streamed instead of being read here.
            body = None if request.method == "PUT" else b""
            if self.body_field is not None:
                request = await _JsonRequest.read_from(request)
                body = await request.body()
                await recheck()
            forwarder = services_of(request).forwarder
            if (
                forwarder
                and needs_owner
                and (reply := await forwarder.forward_to_owner(request, principal, body))
            ):
                return reply
            reply = await handle(request)
            if request.method == "GET":
                await recheck()
            return reply

        return guarded


async def _authenticate_again(request: Request, since: float) -> None:
    """So that a slow body or a long poll does not outlast the token's revocation."""
    if time.monotonic() - since >= _RECHECK_AFTER_S and RELAY_HEADER not in request.headers:
        await authenticate(request)


def guarded_router(tag: str) -> APIRouter:
    return APIRouter(
        prefix="/v1",
        tags=[tag],
        route_class=_GuardedRoute,
        responses=documented(401, 403, 404, 408, 413, 422, 429, 503),
    )


async def _window(
    after: Annotated[str | None, Query(pattern=ID_PATTERN, description="A page's `next`.")] = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    newest_first: bool = False,
) -> Window:
    return Window(after, limit, newest_first)


Paging = Annotated[Window, Depends(_window)]
Moment = Annotated[
    str | None, Query(max_length=50, description="An ISO 8601 time, or an age such as `7d`.")
]


def in_process_client(app: ASGIApp, principal: Principal, cause: Request) -> httpx.AsyncClient:
    """A client that calls `app` directly as `principal`, who must already be authenticated.

    Replies are buffered, not streamed.
    """

    given = {_IN_PROCESS_PRINCIPAL: principal, RESERVATION: reservation_of(cause)}

    async def as_principal(scope: Scope, receive: Receive, send: Send) -> None:
        await app({**scope, **given}, receive, send)

    transport = httpx.ASGITransport(as_principal, raise_app_exceptions=False)
    return httpx.AsyncClient(transport=transport, base_url="http://localhost", trust_env=False)
