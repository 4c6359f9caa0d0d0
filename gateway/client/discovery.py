"""Finds the gateway and a token for it."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import httpx
from platformdirs import user_state_path

from gateway.core.errors import InvalidInput, Unauthenticated, Unavailable

LocalRole = Literal["agent", "approver", "admin"]


@dataclass(frozen=True, slots=True)
class Address:
    url: str
    token: str = field(repr=False)
    # A gateway on this machine is never reached through the environment's proxy.
    local: bool


def find_gateway(
    url: str | None, token: str | None, role: LocalRole, state_dir: str | Path | None
) -> Address:
    """A token from the state directory is sent only to the gateway that uses that directory."""
    state = Path(state_dir or os.environ.get("CALLGATE_STATE_DIR") or user_state_path("callgate"))
    served = _read(state / "url")
    url = (url or os.environ.get("CALLGATE_URL") or served or "").strip().rstrip("/")
    if not url:
        raise Unavailable(
            f"No gateway is serving from {state}. Start one with `callgate serve`, or name it "
            "with `url` or CALLGATE_URL."
        )
    local = _host_of(url) in ("localhost", "127.0.0.1", "::1") or url == served
    token = token or os.environ.get(f"CALLGATE_{role.upper()}_TOKEN")
    if not token and role == "agent":
        token = os.environ.get("CALLGATE_TOKEN")
    if not token and url == served:
        token = _read(state / f"{role}_token")
    if not token:
        raise Unauthenticated(f"{url} needs `token`, or CALLGATE_{role.upper()}_TOKEN.")
    token = token.strip()
    if not (token.isascii() and token.isprintable()):
        raise InvalidInput("token", "a token is one line of ASCII")
    return Address(url, token, local)


def _host_of(url: str) -> str:
    try:
        parsed = httpx.URL(url)
    except httpx.InvalidURL as error:
        raise InvalidInput("url", str(error)) from None
    if parsed.scheme not in ("http", "https") or not parsed.host:
        raise InvalidInput("url", "it must start with http:// or https:// and name a host")
    return parsed.host


def _read(file: Path) -> str | None:
    try:
        return file.read_text(encoding="utf-8-sig").strip()
    except OSError:
        return None
