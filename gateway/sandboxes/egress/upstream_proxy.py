"""The operator's upstream HTTP proxy, and which destinations go through it."""

import base64
import ipaddress
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies_environment

from gateway.core.errors import ConfigError
from gateway.core.hosts import split_host_port, url_host_port
from gateway.sandboxes.egress.config import EgressConfig
from gateway.sandboxes.egress.peer import Headers


@dataclass(frozen=True, slots=True)
class UpstreamProxy:
    host: str
    port: int
    tls: bool
    headers: Headers = field(repr=False)


class Upstreams:
    def __init__(self, config: EgressConfig) -> None:
        self._bypass = list(config.no_proxy)
        self._direct: frozenset[str] = frozenset()
        if config.upstream_proxy is not None:
            url = config.upstream_proxy.get_secret_value()
            self._secure = self._plain = _parse(url, "egress.upstream_proxy")
            return
        found = getproxies_environment()
        self._secure = _parse(found.get("https", ""), "https_proxy")
        self._plain = _parse(found.get("http", ""), "http_proxy")
        self._bypass += found.get("no", "").replace(",", " ").split()
        # Hosts pinned in `egress.hosts` are internal, so they bypass a machine-wide proxy.
        self._direct = frozenset(config.hosts)

    def choose(self, host: str, port: int, *, plain: bool) -> UpstreamProxy | None:
        proxy = self._plain if plain else self._secure
        if proxy is None or host in self._direct:
            return None
        return (
            None if any(_matches_no_proxy(entry, host, port) for entry in self._bypass) else proxy
        )


def _parse(url: str, source: str) -> UpstreamProxy | None:
    if not (url := url.strip()):
        return None
    if "://" not in url:
        url = f"http://{url}"
    try:
        host, port = url_host_port(url)
    except ValueError:
        # The URL may hold a password, so it is not quoted.
        raise ConfigError(
            f"{source} must be an http:// or https:// URL. "
            'To use no proxy, set egress.upstream_proxy = "".'
        ) from None
    parts = urlsplit(url)
    headers: Headers = []
    if parts.username:
        login = unquote(f"{parts.username}:{parts.password or ''}").encode()
        headers.append((b"Proxy-Authorization", b"Basic " + base64.b64encode(login)))
    return UpstreamProxy(host, port, parts.scheme == "https", headers)


def _matches_no_proxy(entry: str, host: str, port: int) -> bool:
    """Matches one `no_proxy` entry: `*`, a network, or a domain with an optional port."""
    with suppress(ValueError):
        if "/" in entry:
            return ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False)
        domain, only_port = split_host_port(entry.lstrip("*."))
        return only_port in (None, port) and f".{host}".endswith(f".{domain}")
    return entry == "*"
