"""Parses and normalises a request's target, so that what is checked is what is sent."""

import re
import string
from dataclasses import dataclass
from urllib.parse import unquote

import h11

from gateway.core.hosts import join_host_port, split_host_port, url_host_port
from gateway.sandboxes.egress.errors import BadRequest, Refused

_ABSOLUTE_FORM = re.compile(r"(https?://[^/?#]*)(.*)", re.IGNORECASE)
_ESCAPE = re.compile(r"%([0-9A-Fa-f]{2})?")
_UNRESERVED = frozenset(string.ascii_letters + string.digits + "-._~")
# Matches decoded paths that some servers would resolve differently from the path that was checked.
_AMBIGUOUS = re.compile(r"[\\\x00-\x1f]|/\.\.?(?:[/;]|$)")


@dataclass(frozen=True, slots=True)
class Origin:
    host: str
    port: int
    tls: bool

    @property
    def default_port(self) -> int:
        return 443 if self.tls else 80

    @property
    def authority(self) -> str:
        return join_host_port(self.host, None if self.port == self.default_port else self.port)

    @classmethod
    def of(cls, url: str) -> "Origin":
        return cls(*url_host_port(url), tls=url.lower().startswith("https:"))


def connect_target(request: h11.Request) -> tuple[str, int]:
    try:
        host, port = split_host_port(request.target.decode())
    except ValueError as error:
        raise BadRequest(f"CONNECT needs host:port ({error})") from None
    if port is None:
        raise BadRequest("CONNECT needs host:port")
    return host, port


def request_target(request: h11.Request, tunnel: Origin | None) -> tuple[Origin, str]:
    """The origin that the request line names, and the path with its query."""
    target = request.target.decode()
    if tunnel and target.startswith("/"):
        return tunnel, target
    if not (absolute := _ABSOLUTE_FORM.fullmatch(target)):
        raise BadRequest("this is an HTTP proxy: send CONNECT, or an absolute http:// URL")
    try:
        origin = Origin.of(absolute[1])
    except ValueError as error:
        raise BadRequest(f"the URL has no usable host ({error})") from None
    return origin, absolute[2] if absolute[2].startswith("/") else f"/{absolute[2]}"


def require_same_host(request: h11.Request, origin: Origin) -> None:
    """Refuses a Host header for another host, since one address often serves many hosts."""
    for name, value in request.headers:
        if name != b"host":
            continue
        try:
            host, port = split_host_port(value.decode("ascii"))
        except ValueError:
            raise Refused("its Host header is not a host") from None
        if host != origin.host or port not in (None, origin.port):
            raise Refused(f"its Host header names another host, {join_host_port(host, port)}")


def normalise_path(target: str) -> str:
    """RFC 3986's normal form with repeated slashes merged, so a rule needs only one spelling."""
    path, mark, query = _ESCAPE.sub(_normalise_escape, target).partition("?")
    kept: list[str] = []
    for segment in path.split("/"):
        if segment == "..":
            del kept[-1:]
        elif segment not in ("", "."):
            kept.append(segment)
    if path.endswith(("/", "/.", "/..")):
        kept.append("")
    path = "/" + "/".join(kept)
    if "#" in target or _AMBIGUOUS.search(unquote(unquote(path))):
        raise Refused("servers disagree on what its path means")
    return path + mark + query


def _normalise_escape(escape: re.Match[str]) -> str:
    if escape[1] is None:
        return "%25"
    character = chr(int(escape[1], 16))
    return character if character in _UNRESERVED else escape[0].upper()
