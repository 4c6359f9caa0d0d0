"""Signing in and out."""

import re
from urllib.parse import urlsplit

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from gateway.core.errors import Unauthenticated
from gateway.server.api.services import services_of
from gateway.server.console.auth import ROOT, Fields, SignedIn, cookie_name, sign_ins_of
from gateway.server.console.rendering import render, see
from gateway.server.console.sign_ins import LIFETIME

router = APIRouter()
# Allowed targets after sign-in, so that `next` is not an open redirect.
_OUR_PAGE = re.compile(rf"{ROOT}/(?!sign-|pulse)[\w/-]*(\?[!-~]*)?", re.ASCII)


@router.get("/")
async def home(visitor: SignedIn) -> Response:
    return see("/approvals" if visitor.has_role("approver") else "/sessions")


@router.get("/sign-in")
async def sign_in_form(request: Request, next: str = "") -> Response:
    return await render(request, "sign_in", next=next, problem=None)


@router.post("/sign-in")
async def sign_in(request: Request, form: Fields) -> Response:
    wanted = form.get("next", "")
    try:
        secret = await sign_ins_of(request).begin(form.get("token", "").strip())
    except Unauthenticated as error:
        return await render(request, "sign_in", 403, next=wanted, problem=error.detail)
    response = RedirectResponse(wanted if _OUR_PAGE.fullmatch(wanted) else f"{ROOT}/", 303)
    response.set_cookie(
        cookie_name(request),
        secret,
        max_age=int(LIFETIME.total_seconds()),
        path=ROOT,
        secure=_over_tls(request),
        httponly=True,
        # With `strict`, every link from a chat would need a new sign-in. `lax` is safe because no
        # GET changes anything.
        samesite="lax",
    )
    return response


def _over_tls(request: Request) -> bool:
    """TLS ends at a proxy, so infer it from the browser's Origin or from `public_url`."""
    if origin := request.headers.get("origin"):
        return origin.startswith("https:")
    public = urlsplit(services_of(request).config.public_url or "")
    return (public.scheme, public.netloc) == ("https", request.headers["host"])


@router.post("/sign-out")
async def sign_out(request: Request, visitor: SignedIn) -> Response:
    name = cookie_name(request)
    await sign_ins_of(request).end(visitor.principal, request.cookies[name])
    response = see("/sign-in")
    response.delete_cookie(name, ROOT)
    return response
