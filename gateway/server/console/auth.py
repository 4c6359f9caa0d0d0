"""Checks made before every page: the Host, a form's origin and size, the cookie and CSRF token."""

import asyncio
import hmac
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Annotated
from urllib.parse import parse_qsl, urlsplit

from fastapi import Depends, Request

from gateway.core.errors import Forbidden, TooLarge
from gateway.core.hosts import split_host_port
from gateway.core.identity import Principal, Role
from gateway.server.api.auth import in_process_client
from gateway.server.api.hosts import require_own_host
from gateway.server.api.reservations import reservation_of
from gateway.server.api.services import Services, services_of
from gateway.server.console.own_api import OwnApi
from gateway.server.console.sign_ins import SignIns

ROOT = "/console"
MAX_FORM_BYTES = 1024 * 1024
# Before anyone has signed in, a form holds only a token and the page to go to.
_MAX_ANONYMOUS_FORM_BYTES = 16 * 1024
# A page of staged work has a checkbox for each of up to 5,000 files.
_MAX_FORM_FIELDS = 6000


@dataclass(frozen=True, slots=True)
class Visitor:
    principal: Principal
    services: Services
    api: OwnApi
    csrf_token: str

    def has_role(self, *roles: str) -> bool:
        """Only for hiding what the API would refuse. The API does the enforcing."""
        return self.principal.role in (Role.ADMIN, *roles)


async def validate_request(request: Request) -> None:
    """Checks the Host, and a form's origin and size, before any of the body is read."""
    require_own_host(services_of(request).config, request.headers.get("host", ""))
    if request.method == "GET":
        return
    if not _from_our_page(request):
        raise Forbidden("This form was sent from another site, so nothing was done.")
    length = int(request.headers.get("content-length", 0))
    if length > MAX_FORM_BYTES or "transfer-encoding" in request.headers:
        raise TooLarge("A form must state its length, and may hold at most 1 MiB.")


def _from_our_page(request: Request) -> bool:
    """A CSRF check. Ports must match, since another local port may serve a page a model wrote."""
    if site := request.headers.get("sec-fetch-site"):
        return site == "same-origin"
    origin = request.headers.get("origin")
    if origin is None:
        return True
    public = urlsplit(services_of(request).config.public_url or "")
    return origin.partition("://")[2] in {request.headers["host"], public.netloc} - {""}


def cookie_name(request: Request) -> str:
    """Includes the port: browsers share cookies across ports, and each gateway needs its own."""
    port = split_host_port(request.headers["host"])[1]
    return "callgate_console" if port is None else f"callgate_console_{port}"


def sign_ins_of(request: Request) -> SignIns:
    services = services_of(request)
    return SignIns(services.database, services.tokens, services.sso)


async def _authenticate(request: Request) -> AsyncIterator[Visitor]:
    secret = request.cookies.get(cookie_name(request), "")
    principal = await sign_ins_of(request).holder(secret)
    await reservation_of(request).belongs_to(principal)
    csrf_token = hmac.new(secret.encode(), b"csrf", "sha256").hexdigest()
    async with in_process_client(request.app.state.gateway, principal, request) as client:
        visitor = Visitor(principal, services_of(request), OwnApi(client), csrf_token)
        request.state.visitor = visitor
        if request.method != "GET":
            sent = (await read_form(request)).get("csrf", "")
            if not hmac.compare_digest(sent.encode(), csrf_token.encode()):
                raise Forbidden("This form is out of date, so nothing was done. Load it again.")
        yield visitor


async def read_form(request: Request) -> dict[str, str]:
    """Turns the CRLF that browsers send into LF, since a CR changes a shell command's meaning."""
    return {name: value.replace("\r\n", "\n") for name, value in await form_fields(request)}


async def form_fields(request: Request) -> list[tuple[str, str]]:
    if not hasattr(request.state, "fields"):
        limit = MAX_FORM_BYTES if hasattr(request.state, "visitor") else _MAX_ANONYMOUS_FORM_BYTES
        body = await reservation_of(request).read(request, limit, is_json=False)
        request.state.fields = await asyncio.to_thread(_fields_in, body)
    fields: list[tuple[str, str]] = request.state.fields
    return fields


def _fields_in(body: bytes) -> list[tuple[str, str]]:
    if body.count(b"&") >= _MAX_FORM_FIELDS:
        raise TooLarge(f"A form may have at most {_MAX_FORM_FIELDS:,} fields.")
    return parse_qsl(body.decode(errors="replace"), keep_blank_values=True)


SignedIn = Annotated[Visitor, Depends(_authenticate)]
Fields = Annotated[dict[str, str], Depends(read_form)]
