"""The one place where errors become HTTP responses, as RFC 9457 problem details."""

from collections.abc import Mapping
from http import HTTPMethod, HTTPStatus
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.routing import Match

from gateway.core import errors
from gateway.core.text import shorten
from gateway.server.api.protected_resource import challenge

MEDIA_TYPE = "application/problem+json"
# An error may quote the request.
_MAX_DETAIL = 10_000
_STATUSES: dict[type[errors.CallgateError], int] = {
    errors.Unauthenticated: 401,
    errors.Forbidden: 403,
    errors.NotFound: 404,
    errors.TooSlow: 408,
    errors.Conflict: 409,
    errors.TooLarge: 413,
    errors.InvalidInput: 422,
    errors.OverCapacity: 429,
    errors.Unavailable: 503,
    errors.OutcomeUnknown: 503,
    errors.ConfigError: 503,
}


class Problem(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    detail: str
    field: str | None = Field(None, description="The part of the request that is wrong.")
    call_id: str | None = Field(None, description="The call that failed, or that holds the key.")
    paths: list[str] | None = Field(None, description="What an undo or an apply conflicts with.")


def status_of(error: errors.CallgateError) -> int:
    return next(_STATUSES[kind] for kind in type(error).__mro__ if kind in _STATUSES)


def problem(
    status: int, detail: str, headers: Mapping[str, str] | None = None, **members: Any
) -> JSONResponse:
    body = {"type": "about:blank", "title": HTTPStatus(status).phrase, "status": status}
    return JSONResponse({**members, **body, "detail": detail}, status, headers, MEDIA_TYPE)


def problem_for(connection: HTTPConnection, error: errors.CallgateError) -> JSONResponse:
    status = status_of(error)
    headers = {}
    if status == 401:
        headers["WWW-Authenticate"] = challenge(connection)
    if status in (429, 503):
        headers["Retry-After"] = str(error.context.get("retry_after_s", 1))
    if status == 408:
        headers["Connection"] = "close"
    return problem(status, shorten(error.detail, _MAX_DETAIL), headers, **error.context)


def documented(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """OpenAPI entries for these error statuses, to pass as a route's `responses`."""
    content = {MEDIA_TYPE: {"schema": Problem.model_json_schema()}}
    return {
        status: {"description": HTTPStatus(status).phrase, "content": content}
        for status in statuses
    }


def _methods_at(request: Request) -> str:
    """The Allow header for a 405. Starlette lists only the first matching route's methods."""

    def is_served(method: str) -> bool:
        scope = {**request.scope, "method": method}
        return any(route.matches(scope)[0] is Match.FULL for route in request.app.routes)

    return ", ".join(filter(is_served, HTTPMethod))


def answer_with_problems(app: FastAPI) -> None:
    @app.exception_handler(errors.CallgateError)
    async def ours(request: Request, error: errors.CallgateError) -> JSONResponse:
        return problem_for(request, error)

    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> JSONResponse:
        first = error.errors()[0]
        place, *path = first["loc"]
        field = shorten(".".join(map(str, path)) or place, 200)
        message = first["msg"].removeprefix("Value error, ")
        return problem_for(request, errors.InvalidInput(field, message))

    @app.exception_handler(HTTPException)
    async def routing(request: Request, error: HTTPException) -> JSONResponse:
        headers = {"Allow": _methods_at(request)} if error.status_code == 405 else error.headers
        return problem(error.status_code, error.detail, headers)

    @app.exception_handler(Exception)
    async def bug(request: Request, error: Exception) -> JSONResponse:
        return problem(500, "The gateway met an internal error; its log has the details.")
