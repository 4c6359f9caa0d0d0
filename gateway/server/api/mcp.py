"""MCP over HTTP. It is stateless, so any replica can serve any request."""

import asyncio
from collections.abc import Awaitable, Callable

from fastapi import Request
from pydantic import ValidationError
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from gateway.core.errors import InvalidInput
from gateway.core.identity import Role
from gateway.server.api.auth import MAX_BODY_BYTES, authenticate, in_process_client, require_role
from gateway.server.api.hosts import require_own_host, require_own_origin
from gateway.server.api.services import services_of
from gateway.server.mcp.routes import Choices, Routes

_Answer = Callable[[Routes, int, Scope, Receive, Send], Awaitable[None]]


class _Endpoint:
    _answer: _Answer | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        config = services_of(request).config
        require_own_host(config, request.headers.get("host", ""))
        require_own_origin(config, request.headers.get("origin"))
        principal = await authenticate(request)
        require_role(principal, Role.AGENT)
        choices = _choices(request)
        self._answer = self._answer or await asyncio.to_thread(_load_server)
        async with in_process_client(request.app, principal) as http:
            await self._answer(Routes(http, choices), MAX_BODY_BYTES, scope, receive, send)


def _load_server() -> _Answer:
    """The MCP SDK is slow to import, so it is loaded on the first MCP request."""
    from gateway.server.mcp.server import answer_http

    return answer_http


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
