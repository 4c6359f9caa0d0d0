"""MCP over HTTP. It is stateless, so any replica can serve any request."""

import asyncio
from typing import TYPE_CHECKING

from fastapi import Request
from pydantic import ValidationError
from starlette.routing import Route
from starlette.types import Message, Receive, Scope, Send

from gateway.core.errors import InvalidInput
from gateway.core.identity import Role
from gateway.server.api.auth import authenticate, in_process_client, require_role
from gateway.server.api.hosts import require_own_host, require_own_origin
from gateway.server.api.reservations import MAX_BODY_BYTES, reservation_of
from gateway.server.api.services import services_of
from gateway.server.mcp.routes import Choices, Routes

if TYPE_CHECKING:
    from gateway.server.mcp.transports import HttpTransport


class _Endpoint:
    _transport: "HttpTransport | None" = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        config = services_of(request).config
        require_own_host(config, request.headers.get("host", ""))
        require_own_origin(config, request.headers.get("origin"))
        principal = await authenticate(request)
        require_role(principal, Role.AGENT)
        choices = _choices(request)
        await reservation_of(request).belongs_to(principal)
        body = await reservation_of(request).read(request, MAX_BODY_BYTES, is_json=True)
        if self._transport is None:
            loaded = await asyncio.to_thread(_load_transport)
            self._transport = self._transport or loaded
        public_url = config.public_url or str(request.base_url).rstrip("/")
        # Left open: it holds no connection, and a call is stopped after its request has ended.
        routes = Routes(in_process_client(request.app, principal, request), choices, public_url)
        await self._transport.answer(routes, principal, scope, _replaying(body, receive), send)


def _replaying(body: bytes, receive: Receive) -> Receive:
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    return replay


def _load_transport() -> "HttpTransport":
    """The MCP SDK is slow to import, so it is loaded on the first MCP request."""
    from gateway.server.mcp.transports import HttpTransport

    return HttpTransport(MAX_BODY_BYTES)


def _choices(request: Request) -> Choices:
    given = {name: request.headers.get(f"callgate-{name}") for name in Choices.model_fields}
    if given["session"] and given["workspace"]:
        raise InvalidInput("Callgate-Workspace", "a session has its workspace; send only one")
    if given["session"] and given["staged"]:
        raise InvalidInput("Callgate-Staged", "a session is staged or not from its start")
    try:
        return Choices.model_validate({name: text for name, text in given.items() if text})
    except ValidationError as error:
        first = error.errors()[0]
        raise InvalidInput(f"Callgate-{str(first['loc'][0]).title()}", first["msg"]) from None


route = Route("/mcp", _Endpoint(), methods=["POST"], include_in_schema=False)
