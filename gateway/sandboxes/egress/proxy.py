"""Speaks HTTP proxy on one connection from a sandbox."""

import asyncio
import ssl
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

import h11

from gateway.core.network import ByteStream, Destination
from gateway.sandboxes.egress.connections import ProxiedConnection
from gateway.sandboxes.egress.credentials import Credential, Credentials, inspectable
from gateway.sandboxes.egress.dialer import Dialer, Route
from gateway.sandboxes.egress.errors import BadRequest, EgressError, Refused, Unanswered
from gateway.sandboxes.egress.exchange import WEBSOCKET_HEADERS, relay
from gateway.sandboxes.egress.gate import Gate
from gateway.sandboxes.egress.peer import Headers, Peer, end_to_end, tokens
from gateway.sandboxes.egress.sni import vet_opening
from gateway.sandboxes.egress.streams import TlsStream, both_ways, pump
from gateway.sandboxes.egress.targets import (
    Origin,
    connect_target,
    normalise_path,
    request_target,
    require_same_host,
)

# For a request's head or a TLS handshake, and between requests on a kept-alive connection.
HEAD_TIMEOUT_S = 120

# The first two ask the server to repeat the request; the last, to carry unjudged ones.
_UNSAFE_METHODS = frozenset({"TRACE", "TRACK", "CONNECT"})
_REASONS = {400: "Bad Request", 403: "Blocked by Callgate", 502: "Bad Gateway", 503: "Unavailable"}


@dataclass(frozen=True, slots=True)
class Outbound:
    """How the outside is reached."""

    dialer: Dialer
    credentials: Credentials
    # For each host with a credential: the certificate that the sandbox is shown.
    server_contexts: Mapping[str, ssl.SSLContext]


async def answer_error(client: Peer, status: int, text: str) -> None:
    """Does nothing if an answer has begun: closing then shows the client that it was cut off."""
    if client.http.our_state not in (h11.IDLE, h11.SEND_RESPONSE):
        return
    body = f"{text}\n".encode()
    headers = [
        ("Content-Type", "text/plain; charset=utf-8"),
        ("Content-Length", str(len(body))),
        ("Connection", "close"),
    ]
    await client.send(h11.Response(status_code=status, headers=headers, reason=_REASONS[status]))
    # The answer to a HEAD request may have no body.
    with suppress(h11.LocalProtocolError):
        await client.send(h11.Data(body), h11.EndOfMessage())


class ProxyConnection:
    def __init__(self, stream: ByteStream, gate: Gate, outbound: Outbound) -> None:
        self._client = Peer(stream, h11.SERVER)
        self._gate = gate
        self._outbound = outbound
        # Set once a CONNECT has led to requests that the gateway reads.
        self._tunnel: Origin | None = None
        # Where the last request went.
        self._routed: tuple[Origin, Route] | None = None
        self._server: Peer | None = None

    async def run(self) -> None:
        try:
            await self._serve_requests()
        except EgressError as error:
            await answer_error(self._client, error.status, self._gate.fail(error))
        finally:
            self._drop_server()

    async def _serve_requests(self) -> None:
        while request := await self._next_request():
            if request.method == b"CONNECT" and self._tunnel is None:
                await self._connect(request)
                if self._tunnel is None:
                    return
            else:
                await self._forward(request)
                if not self._client.start_next_cycle():
                    break
        await self._client.stream.send_eof()

    async def _next_request(self) -> h11.Request | None:
        watching = self._server and asyncio.create_task(self._drop_when_closed(self._server))
        try:
            async with asyncio.timeout(HEAD_TIMEOUT_S):
                event = await self._client.next_event()
        finally:
            if watching:
                watching.cancel()
                await asyncio.wait([watching])
        return event if isinstance(event, h11.Request) else None

    async def _drop_when_closed(self, server: Peer) -> None:
        """Between requests a server has nothing to say but goodbye."""
        with suppress(OSError):
            await server.stream.receive()
        self._drop_server()

    def _drop_server(self) -> None:
        server, self._server = self._server, None
        if server:
            server.stream.close()

    async def _connect(self, request: h11.Request) -> None:
        self._drop_server()
        self._routed = None
        host, port = connect_target(request)
        connection = await self._gate.connection(host, port)
        if not isinstance(await self._client.next_event(), h11.EndOfMessage):
            raise BadRequest("CONNECT cannot have a body")
        await self._gate.admit(connection, Destination(host, port))
        route = await self._outbound.dialer.route(host, port)
        has_credential = self._outbound.credentials.find(host, port) is not None
        if not has_credential and port != 80:
            return await self._splice(connection, route)
        async with asyncio.timeout(HEAD_TIMEOUT_S):
            inside, tls = await vet_opening(await self._accept_tunnel(), host)
            if tls and not has_credential:
                raise Refused("port 80 carries plain HTTP alone")
            if tls:
                inside = secured = TlsStream(inside, self._outbound.server_contexts[host])
                await _handshake(secured)
        self._client = Peer(inside, h11.SERVER)
        self._tunnel = Origin(host, port, tls)
        self._routed = self._tunnel, route
        return None

    async def _accept_tunnel(self) -> ByteStream:
        established = h11.Response(status_code=200, headers=[], reason="Connection established")
        await self._client.send(established)
        return self._client.detach()

    async def _splice(self, connection: ProxiedConnection, route: Route) -> None:
        outside = await self._outbound.dialer.connect(route, connection.traffic)
        try:
            inside = await self._accept_tunnel()

            async def send_vetted() -> None:
                vetted, _ = await vet_opening(inside, route.host)
                await pump(vetted, outside)

            # In some protocols the server speaks first, so its side does not wait for the hello.
            await both_ways(send_vetted(), pump(outside, inside))
        finally:
            outside.close()

    async def _forward(self, request: h11.Request) -> None:
        origin, path = request_target(request, self._tunnel)
        if self._tunnel and origin != self._tunnel:
            raise Refused(f"a request inside its tunnel names another place, {origin.authority}")
        connection = await self._gate.connection(origin.host, origin.port)
        require_same_host(request, origin)
        headers = end_to_end(request)
        credential = self._outbound.credentials.find(origin.host, origin.port)
        if credential:
            path = await self._admit_request(connection, request.method.decode(), path)
            headers = inspectable(headers)
        else:
            await self._gate.admit(connection, Destination(origin.host, origin.port))
            if tokens(request.headers, b"upgrade") == [b"websocket"]:
                headers += WEBSOCKET_HEADERS
        kept_alive = self._server
        server, route = await self._reach(origin, connection)
        if credential:
            headers = _authorised(headers, credential, connection, origin)
        outgoing = route.request(request.method, origin, path, headers)
        try:
            await relay(self._client, server, outgoing, credential.scrubber if credential else None)
        except Unanswered:
            if server is kept_alive:
                # Clients try again when a kept-alive connection closes, but not after a 502.
                raise ConnectionResetError from None
            raise
        if not server.start_next_cycle() or server.http.trailing_data[0]:
            self._drop_server()

    async def _admit_request(self, connection: ProxiedConnection, method: str, target: str) -> str:
        """Returns the target that was judged, which is the one to send."""
        target = normalise_path(target)
        # Apart, or adding `?x` would slip past a rule on how the path ends.
        path, _, query = target.partition("?")
        connection.note_request(method, path)
        if method in _UNSAFE_METHODS or not (method.isalpha() and method.isupper()):
            raise Refused(f"the method {method[:20]} is never sent to a host with a credential")
        place = connection.destination
        await self._gate.admit(connection, Destination(place.host, place.port, method, path, query))
        return target

    async def _reach(self, origin: Origin, connection: ProxiedConnection) -> tuple[Peer, Route]:
        dialer = self._outbound.dialer
        if self._routed is None or self._routed[0] != origin:
            self._drop_server()
            route = await dialer.route(origin.host, origin.port, plain=not origin.tls)
            self._routed = origin, route
        route = self._routed[1]
        if self._server is None:
            stream = await dialer.connect(route, connection.traffic, tls=origin.tls)
            self._server = Peer(stream, h11.CLIENT)
        return self._server, route


def _authorised(
    headers: Headers, credential: Credential, connection: ProxiedConnection, origin: Origin
) -> Headers:
    if not credential.serves(connection.session, tls=origin.tls):
        return headers
    connection.credential_sent = True
    return credential.added_to(headers)


async def _handshake(stream: TlsStream) -> None:
    try:
        await stream.handshake()
    except ssl.SSLError as error:
        raise BadRequest(
            f"the program's TLS handshake with the gateway failed ({error.reason}); "
            "for this host it must trust the roots in $SSL_CERT_FILE"
        ) from None
