"""Signing in, with a token or through the OpenID provider, and signing out."""

import re
from datetime import timedelta
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from gateway.core.errors import CallgateError, Forbidden, NotFound, Unauthenticated, Unavailable
from gateway.server.api.services import services_of
from gateway.server.auth.attempts import ATTEMPT_LIFETIME_S, CALLBACK_PATH, Attempt
from gateway.server.console.auth import ROOT, Fields, SignedIn, cookie_name, sign_ins_of
from gateway.server.console.rendering import render, see
from gateway.server.console.sign_ins import LIFETIME
from gateway.server.console.sources import remember_browser, source_of

if TYPE_CHECKING:
    from gateway.server.auth.oidc.service import SingleSignOn

router = APIRouter()
# Allowed targets after sign-in, so that `next` is not an open redirect.
_OUR_PAGE = re.compile(rf"{ROOT}/(?!sign-|pulse)[\w/-]*(\?[!-~]*)?", re.ASCII)
# Each tab's attempt has a cookie. Together they stay within the 8 KB that proxies allow a header.
_MAX_ATTEMPTS = 4
_MAX_ATTEMPT_PAGE = 700
_ATTEMPT_COOKIE = "callgate_attempt_"
_ATTEMPT_PATH = f"{ROOT}/sign-in/"


@router.get("/")
async def home(visitor: SignedIn) -> Response:
    return see("/approvals" if visitor.has_role("approver") else "/sessions")


@router.get("/sign-in")
async def sign_in_form(request: Request, next: str = "") -> Response:
    return await _form(request, next)


@router.post("/sign-in")
async def sign_in(request: Request, form: Fields) -> Response:
    wanted = form.get("next", "")
    try:
        secret = await sign_ins_of(request).begin(form.get("token", "").strip())
    except Unauthenticated as error:
        return await _form(request, wanted, error)
    return _signed_in(request, secret, wanted, LIFETIME, secure=_over_tls(request))


@router.get("/sign-in/start")
async def to_provider(request: Request, next: str = "", afresh: bool = False) -> Response:
    """A link and not a form, since the CSP lets no form lead to another site."""
    sso, page = _sso_of(request), _our_page(next)
    if len(page) > _MAX_ATTEMPT_PAGE:
        page = page.partition("?")[0][:_MAX_ATTEMPT_PAGE]
    attempt = Attempt.begin(page)
    try:
        response = RedirectResponse(await sso.flow.authorization_url(attempt, afresh=afresh), 303)
    except Unavailable as error:
        return await _form(request, page, error)
    # A cookie's value starts with its time, so this sorts the newest first.
    earlier = sorted(
        (name for name in request.cookies if re.fullmatch(rf"{_ATTEMPT_COOKIE}[\w-]+", name, re.A)),
        key=request.cookies.__getitem__,
        reverse=True,
    )
    for name in earlier[_MAX_ATTEMPTS - 1 :]:
        response.delete_cookie(name, _ATTEMPT_PATH)
    response.set_cookie(
        _attempt_cookie(attempt.state),
        attempt.cookie,
        max_age=ATTEMPT_LIFETIME_S,
        path=_ATTEMPT_PATH,
        secure=sso.public_url.startswith("https:"),
        httponly=True,
        # The browser comes back from the provider's site.
        samesite="lax",
    )
    return response


@router.get(CALLBACK_PATH.removeprefix(ROOT))
async def from_provider(request: Request, state: str = "") -> Response:
    sso, cookie = _sso_of(request), _attempt_cookie(state)
    attempt = Attempt.resume(request.cookies.get(cookie, ""), state)
    if attempt is None:
        stale = Unauthenticated(
            "This sign-in has been used, has expired, or began in another browser. Sign in again."
        )
        await sso.refusals.record("console", stale)
        return await _form(request, "", stale)
    lifetime = timedelta(seconds=sso.config.sign_in_lifetime_s)
    try:
        principal, claims = await sso.sign_in(attempt, request.query_params, source_of(request))
        secret = await sign_ins_of(request).begin_for_person(principal, claims, attempt, lifetime)
    except (Unauthenticated, Forbidden, Unavailable) as error:
        response = await _form(request, attempt.page, error)
    else:
        secure = sso.public_url.startswith("https:")
        response = _signed_in(request, secret, attempt.page, lifetime, secure=secure)
        remember_browser(request, response, secure=secure)
    response.delete_cookie(cookie, _ATTEMPT_PATH)
    return response


@router.post("/sign-out")
async def sign_out(request: Request, visitor: SignedIn) -> Response:
    name = cookie_name(request)
    await sign_ins_of(request).end(visitor.principal, request.cookies[name])
    response = see("/sign-in")
    response.delete_cookie(name, ROOT)
    return response


async def _form(request: Request, wanted: str, error: CallgateError | None = None) -> Response:
    status = 200 if error is None else 503 if isinstance(error, Unavailable) else 403
    sso = services_of(request).sso
    return await render(
        request,
        "sign_in",
        status,
        next=wanted,
        problem=error and error.detail,
        # The cookie must be set on the host to which the provider sends the browser back.
        sso_url=sso and sso.public_url,
        provider=sso and urlsplit(sso.config.issuer).hostname,
        # Or the provider would send the same account straight back.
        wrong_account=isinstance(error, Forbidden),
        tried_token=request.method == "POST",
    )


def _signed_in(
    request: Request, secret: str, wanted: str, lifetime: timedelta, *, secure: bool
) -> Response:
    response = RedirectResponse(_our_page(wanted), 303)
    response.set_cookie(
        cookie_name(request),
        secret,
        max_age=int(lifetime.total_seconds()),
        path=ROOT,
        secure=secure,
        httponly=True,
        # With `strict`, every link from a chat would need a new sign-in. `lax` is safe because no
        # GET acts for someone who is signed in.
        samesite="lax",
    )
    return response


def _our_page(wanted: str) -> str:
    return wanted if _OUR_PAGE.fullmatch(wanted) else f"{ROOT}/"


def _over_tls(request: Request) -> bool:
    """TLS ends at a proxy, so infer it from the browser's Origin or from `public_url`."""
    if origin := request.headers.get("origin"):
        return origin.startswith("https:")
    public = urlsplit(services_of(request).config.public_url or "")
    return (public.scheme, public.netloc) == ("https", request.headers["host"])


def _attempt_cookie(state: str) -> str:
    return _ATTEMPT_COOKIE + state[:12]


def _sso_of(request: Request) -> "SingleSignOn":
    if (sso := services_of(request).sso) is None:
        raise NotFound("This gateway has no OpenID provider. Sign in with a token.")
    return sso
