"""Resolves an allowed host once, checks its addresses, and connects to one of them.

Connecting only to an address that was checked prevents SSRF through DNS rebinding.
"""

import asyncio
import os
import socket
import ssl
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

import h11

from gateway.core.hosts import join_host_port
from gateway.core.network import ByteStream
from gateway.sandboxes.egress.addresses import internal_kind, is_address
from gateway.sandboxes.egress.config import EgressConfig
from gateway.sandboxes.egress.errors import Refused, Unreachable
from gateway.sandboxes.egress.peer import Headers, Peer, without
from gateway.sandboxes.egress.streams import ByteCounts, TcpStream, TlsStream
from gateway.sandboxes.egress.targets import Origin
from gateway.sandboxes.egress.upstream_proxy import UpstreamProxy, Upstreams

Resolver = Callable[[str], Awaitable[Sequence[str]]]

# The connection timeout for one address, when there are others left to try.
_ATTEMPT_TIMEOUT_S = 4
_RESOLVES_HINT = "if the upstream proxy must be given names, set egress.upstream_resolves"


@dataclass(frozen=True, slots=True)
class Route:
    host: str
    port: int
    # Each is public, or pinned in `egress.hosts`. Empty only if the upstream proxy resolves the
    # name.
    addresses: tuple[str, ...]
    proxy: UpstreamProxy | None
    # Plain HTTP requests go to the upstream proxy in absolute form, with no CONNECT tunnel.
    relayed: bool = False

    def request(self, method: bytes, origin: Origin, path: str, headers: Headers) -> h11.Request:
        headers = [(b"Host", origin.authority.encode()), *without(headers, [b"host"])]
        if self.relayed and self.proxy:
            path, headers = f"http://{origin.authority}{path}", headers + self.proxy.headers
        return h11.Request(method=method, target=path, headers=headers)


async def system_resolver(host: str) -> Sequence[str]:
    answers = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return [str(answer[4][0]) for answer in answers]


class Dialer:
    def __init__(
        self, config: EgressConfig, tls: ssl.SSLContext, resolver: Resolver = system_resolver
    ) -> None:
        self._config = config
        self._tls = tls
        self._resolver = resolver
        self._upstreams = Upstreams(config)

    async def route(self, host: str, port: int, *, plain: bool = False) -> Route:
        """Resolves and checks the host's addresses, without connecting.

        Call it only for an allowed host, because a DNS lookup can itself leak data.
        """
        proxy = self._upstreams.choose(host, port, plain=plain)
        if pinned := self._config.hosts.get(host):
            return Route(host, port, (pinned,), proxy)
        if is_address(host):
            addresses = [host]
        elif f".{host}".endswith(".localhost"):
            addresses = ["127.0.0.1"]
        elif proxy and self._config.upstream_resolves:
            return Route(host, port, (), proxy, relayed=plain)
        else:
            addresses = await self._resolve(host, proxy)
        for address in addresses:
            if kind := internal_kind(address):
                raise Refused(
                    f"it leads to an internal address ({kind}), "
                    "which only the operator can open, with egress.hosts"
                )
        return Route(host, port, tuple(addresses), proxy)

    async def connect(self, route: Route, traffic: ByteCounts, *, tls: bool = False) -> ByteStream:
        """With `tls`, the server's certificate is verified for `route.host` before this returns."""
        try:
            async with asyncio.timeout(self._config.connect_timeout_s):
                stream = await self._first_to_answer(route, traffic)
                return await self._secure(stream, route.host) if tls else stream
        except OSError as error:
            place = join_host_port(route.host, route.port)
            through = " through the upstream proxy" if route.proxy else ""
            raise Unreachable(f"could not connect to {place}{through}: {_cause(error)}") from None

    async def _resolve(self, host: str, proxy: UpstreamProxy | None) -> list[str]:
        try:
            async with asyncio.timeout(self._config.connect_timeout_s):
                answers = await self._resolver(host)
        except OSError:
            answers = ()
        if not answers:
            hint = f"; {_RESOLVES_HINT}" if proxy else ""
            raise Unreachable(f"the name {host} does not resolve{hint}")
        # IPv4 first: where IPv6 is broken it usually hangs instead of failing.
        return sorted(dict.fromkeys(answers), key=lambda address: ":" in address)

    async def _first_to_answer(self, route: Route, traffic: ByteCounts) -> ByteStream:
        *earlier, last = route.addresses or (route.host,)
        for address in earlier:
            try:
                async with asyncio.timeout(_ATTEMPT_TIMEOUT_S):
                    return await self._open(route, address, traffic)
            except OSError:
                continue
        return await self._open(route, last, traffic)

    async def _open(self, route: Route, address: str, traffic: ByteCounts) -> ByteStream:
        traffic.address = address if route.addresses else None
        if (proxy := route.proxy) is None:
            return await TcpStream.open(address, route.port, traffic)
        stream: ByteStream = await TcpStream.open(proxy.host, proxy.port, traffic)
        if proxy.tls:
            stream = await self._secure(stream, proxy.host)
        if route.relayed:
            return stream
        try:
            return await _tunnel(stream, proxy, address, route)
        except BaseException:
            stream.close()
            raise

    async def _secure(self, stream: ByteStream, host: str) -> ByteStream:
        try:
            secured = TlsStream(stream, self._tls, host)
            await secured.handshake()
        except BaseException:
            stream.close()
            raise
        return secured


async def _tunnel(stream: ByteStream, proxy: UpstreamProxy, to: str, route: Route) -> ByteStream:
    peer = Peer(stream, h11.CLIENT)
    target = join_host_port(to, route.port).encode()
    request = h11.Request(
        method="CONNECT", target=target, headers=[(b"Host", target), *proxy.headers]
    )
    await peer.send(request, h11.EndOfMessage())
    status = (await peer.response()).status_code
    if status >= 300:
        hint = f"; {_RESOLVES_HINT}" if status == 403 and route.addresses else ""
        raise ConnectionError(f"it answered {status}{hint}")
    return peer.detach()


def _cause(error: OSError) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return (
            f"its certificate is not trusted ({error.verify_message}); "
            "a private CA belongs in egress.ca_bundle"
        )
    if isinstance(error, ssl.SSLError):
        return f"TLS failed ({error.reason})"
    if isinstance(error, TimeoutError):
        return "timed out"
    if isinstance(error, socket.gaierror):
        return "the proxy's name does not resolve"
    return os.strerror(error.errno) if error.errno else str(error)
