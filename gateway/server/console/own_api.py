"""Calls the gateway's /v1 routes as the signed-in user, so the API enforces roles and tenants."""

from collections.abc import Sequence
from typing import Any, TypeVar

import httpx
from pydantic import BaseModel

from gateway.core.values import JsonObject

View = TypeVar("View", bound=BaseModel)


class ApiError(Exception):
    """The API returned an error response."""

    def __init__(self, status: int, detail: str, paths: Sequence[str] = ()) -> None:
        super().__init__(detail)
        self.status = status
        self.detail = detail
        # What stands in the way of an undo or an apply.
        self.paths = paths


class OwnApi:
    def __init__(self, client: httpx.AsyncClient) -> None:
        self._client = client

    async def get(self, view: type[View], path: str, /, **query: Any) -> View:
        """A parameter that is None or empty is left out."""
        given = {name: value for name, value in query.items() if value not in (None, "")}
        return view.model_validate_json(await self._send("GET", path, params=given))

    async def post(self, view: type[View], path: str, body: JsonObject) -> View:
        return view.model_validate_json(await self._send("POST", path, json=body))

    async def delete(self, path: str) -> None:
        await self._send("DELETE", path)

    async def _send(self, method: str, path: str, **options: Any) -> bytes:
        reply = await self._client.request(method, f"/v1{path}", **options)
        if reply.is_error:
            problem = reply.json()
            raise ApiError(reply.status_code, problem["detail"], problem.get("paths", ()))
        return reply.content
