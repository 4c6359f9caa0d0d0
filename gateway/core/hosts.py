"""The canonical form of a host, which rules, the proxy and the audit log all use."""

import ipaddress
import re
import socket
from urllib.parse import urlsplit

import idna

_NAME = re.compile(r"[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*")
_NUMERIC_LABEL = re.compile(r"[0-9]+|0x[0-9a-f]*")
_MAX_NAME_LENGTH = 253
_DEFAULT_PORTS = {"http": 80, "https": 443}


def normalise_host(text: str) -> str:
    """Lower-case ASCII with no trailing dot or brackets; an address in its shortest form.

    Raises ValueError for anything that is not a host.
    """
    if ":" in text:
        return _normalise_ipv6(text.removeprefix("[").removesuffix("]"))
    name = text.lower() if text.isascii() else idna.encode(text, uts46=True).decode()
    name = name.removesuffix(".")
    if len(name) > _MAX_NAME_LENGTH or not _NAME.fullmatch(name):
        raise ValueError("not a host name")
    if not _NUMERIC_LABEL.fullmatch(name.rpartition(".")[2]):
        return name
    try:
        # Resolvers read 2130706433, 0x7f.1 and 0177.0.0.1 as addresses, so rules must too.
        return socket.inet_ntoa(socket.inet_aton(name))
    except OSError:
        raise ValueError("not an IPv4 address") from None


def _normalise_ipv6(text: str) -> str:
    address = ipaddress.IPv6Address(text)
    if address.scope_id:
        raise ValueError("an address with a zone is not a host")
    return str(address.ipv4_mapped or address)


def split_host_port(text: str) -> tuple[str, int | None]:
    """Reads `host`, `host:port`, `[v6]:port` or a bare IPv6 address. Raises ValueError."""
    host, colon, port = text.rpartition(":")
    if not colon or (":" in host and not host.endswith("]")):
        return normalise_host(text), None
    if not (port.isascii() and port.isdigit() and 0 < int(port) < 65536):
        raise ValueError("the port must be a number from 1 to 65535")
    return normalise_host(host), int(port)


def join_host_port(host: str, port: int | None) -> str:
    bracketed = f"[{host}]" if ":" in host else host
    return bracketed if port is None else f"{bracketed}:{port}"


def url_host_port(url: str) -> tuple[str, int]:
    """Where an http or https URL leads. Raises ValueError if parsers could disagree on that."""
    if re.search(r"[\x00-\x1f\x7f]", url):
        raise ValueError("a URL cannot hold control characters")
    parts = urlsplit(url)
    if parts.scheme not in _DEFAULT_PORTS:
        raise ValueError("the URL must start with http:// or https://")
    host, port = split_host_port(parts.netloc.rpartition("@")[2])
    if "\\" in parts.netloc:
        raise ValueError("a URL's host cannot hold a backslash")
    return host, port or _DEFAULT_PORTS[parts.scheme]
