"""Our own routes, called from inside the process.

Another way in that goes through them gets the same roles, limits and relaying as any client.
"""

import httpx
from starlette.types import ASGIApp, Receive, Scope, Send

from gateway.core.identity import Principal

# No request from outside can set a key of the ASGI scope.
IN_PROCESS_PRINCIPAL = "callgate.inward_principal"


def inward_client(app: ASGIApp, principal: Principal) -> httpx.AsyncClient:
    """`principal` has been authenticated already. Replies come whole, not streamed."""

    async def as_principal(scope: Scope, receive: Receive, send: Send) -> None:
        await app({**scope, IN_PROCESS_PRINCIPAL: principal}, receive, send)

    transport = httpx.ASGITransport(as_principal, raise_app_exceptions=False)
    return httpx.AsyncClient(transport=transport, base_url="http://localhost", trust_env=False)
