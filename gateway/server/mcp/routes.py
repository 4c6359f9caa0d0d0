"""Translates MCP requests into requests to the /v1 routes. It keeps no state between them."""

import asyncio
import time
from dataclasses import dataclass
from typing import Annotated, Any

import httpx
from pydantic import Field

from gateway.core.calls import Call
from gateway.core.errors import CallgateError, OutcomeUnknown, Unavailable
from gateway.core.identity import NAME_PATTERN
from gateway.core.values import Frozen, JsonObject

# Clients give up on a request after 30 or 60 seconds.
DEFAULT_WAIT_S = 25.0
MAX_WAIT_S = 3600
# Restricted, because an id is used as one segment of a URL path.
Id = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,100}$")]


class Choices(Frozen):
    """Where a client's calls run, and how long it can wait for an answer."""

    session: Id | None = None
    workspace: Annotated[str, Field(pattern=NAME_PATTERN)] | None = None
    staged: bool = False
    wait: float = Field(DEFAULT_WAIT_S, ge=0, le=MAX_WAIT_S)


@dataclass(frozen=True, slots=True)
class Routes:
    """Every method reports failure as a CallgateError, worded so that a model can act on it."""

    http: httpx.AsyncClient
    choices: Choices

    async def tools(self) -> list[JsonObject]:
        page = await self._request("GET", f"{await self._session()}/tools", {"format": "mcp"})
        return list(page["items"])

    async def send(self, tool: str, tool_input: JsonObject, headers: dict[str, str]) -> Call:
        deadline = time.monotonic() + self.choices.wait
        path = f"{await self._session()}/calls"
        # With no idempotency key, `join` recognises a resent call by its input.
        params = {"wait": self.choices.wait, "join": "Idempotency-Key" not in headers}
        body = {"tool": tool, "input": tool_input}
        call = Call(**await self._request("POST", path, params, json=body, headers=headers))
        if call.ended:
            return call
        try:
            return await self._get(call.id, max(0, deadline - time.monotonic()))
        except CallgateError:
            # The call was accepted, and the model needs its id to wait for it later.
            return call

    async def wait_for(self, call_id: str) -> Call:
        return await self._get(call_id, self.choices.wait)

    async def cancel(self, call_id: str) -> Call:
        return Call(**await self._request("POST", f"/v1/calls/{call_id}/cancel"))

    async def _get(self, call_id: str, wait_s: float) -> Call:
        return Call(**await self._request("GET", f"/v1/calls/{call_id}", {"wait": wait_s}))

    async def _session(self) -> str:
        session_id, workspace = self.choices.session, self.choices.workspace
        if session_id is None:
            staged = self.choices.staged
            name = _session_name(workspace, staged=staged)
            body = {"name": name, "workspace": workspace, "staged": staged}
            session_id = (await self._request("POST", "/v1/sessions", json=body))["id"]
        return f"/v1/sessions/{session_id}"

    async def _request(
        self, method: str, path: str, params: JsonObject | None = None, **options: Any
    ) -> Any:
        sending = self.http.request(method, path, params=params, **options)
        try:
            # Shielded, so that a client's disconnect cannot cancel an in-process route half way.
            reply = await asyncio.shield(sending)
        except (httpx.ConnectError, httpx.ConnectTimeout):
            raise Unavailable(f"The gateway at {self.http.base_url} is not answering.") from None
        except httpx.TransportError:
            raise _no_answer("The connection to the gateway was lost") from None
        if reply.is_success:
            return reply.json()
        if reply.headers.get("content-type") != "application/problem+json":
            raise _no_answer(f"Something in front of the gateway answered {reply.status_code}")
        raise CallgateError(reply.json()["detail"])


def _session_name(workspace: str | None, *, staged: bool) -> str:
    kind = "mcp-staged" if staged else "mcp"
    return f"{kind}:{workspace}" if workspace else kind


def _no_answer(cause: str) -> OutcomeUnknown:
    return OutcomeUnknown(
        f"{cause}. A call that was sent may have run: check before you repeat it, "
        "unless it had an idempotency_key."
    )
