"""Who a sign-in comes from, as far as that can be told before the provider has vouched for it."""

import ipaddress
import secrets

from fastapi import Request, Response

from gateway.server.api.services import services_of
from gateway.server.auth.attempts import CALLBACK_PATH

_COOKIE = "callgate_browser"
_YEAR_S = 365 * 24 * 3600


def source_of(request: Request) -> str:
    browser, _, signature = request.cookies.get(_COOKIE, "").partition(".")
    if services_of(request).audit_log.keyring.signed(_signed_text(browser), signature):
        return f"browser {browser}"
    host = request.client.host if request.client else ""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return "unknown"
    if isinstance(address, ipaddress.IPv4Address):
        return host
    # One subscriber has a whole IPv6 network.
    return str(address.ipv4_mapped or ipaddress.IPv6Network((int(address), 64), strict=False))


def remember_browser(request: Request, response: Response, *, secure: bool) -> None:
    """The cookie grants nothing but a place of its own in the queue of sign-ins."""
    browser = secrets.token_hex(8)
    signature = services_of(request).audit_log.keyring.sign(_signed_text(browser))
    response.set_cookie(
        _COOKIE,
        f"{browser}.{signature}",
        max_age=_YEAR_S,
        path=CALLBACK_PATH,
        secure=secure,
        httponly=True,
        samesite="lax",
    )


def _signed_text(browser: str) -> str:
    """The prefix keeps this distinct from everything else that the audit key signs."""
    return f"browser:{browser}"
