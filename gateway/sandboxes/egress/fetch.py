"""The WebFetch tool. It fetches one page, with the same address checks as the proxy.

A loopback host is the session's own sandbox, and never this machine.
"""

import asyncio
import ssl
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

import h11
import httpx
import structlog

from gateway.core.decisions import Decision, Stage
from gateway.core.errors import CallgateError, Forbidden
from gateway.core.fair_share import Slots
from gateway.core.network import ByteStream, Destination
from gateway.core.ports import SandboxPorts, is_loopback
from gateway.core.sessions import Session
from gateway.core.text import shorten, visible
from gateway.core.tools.call import ToolResult
from gateway.sandboxes.egress.caller import identify
from gateway.sandboxes.egress.codings import inflate, is_compressed
from gateway.sandboxes.egress.config import EgressConfig
from gateway.sandboxes.egress.connections import ConnectionRecord, require_allowed
from gateway.sandboxes.egress.dialer import Dialer, Route
from gateway.sandboxes.egress.errors import EgressError, Overloaded, Refused, Unreachable
from gateway.sandboxes.egress.gate import GateDeps
from gateway.sandboxes.egress.metering import Meter, label_session
from gateway.sandboxes.egress.notices import explain
from gateway.sandboxes.egress.pages import page_text
from gateway.sandboxes.egress.peer import Peer
from gateway.sandboxes.egress.streams import CountedStream, TlsStream
from gateway.sandboxes.egress.targets import Origin

log = structlog.get_logger()

MAX_REDIRECTS = 10
# Limits concurrent fetches, since each holds a body in memory and may start a converter process.
# For each tenant.
_MAX_AT_ONCE = 16
_HEADERS = {
    "User-Agent": "Callgate-WebFetch",
    "Accept": "text/markdown, text/html;q=0.9, text/plain;q=0.8, */*;q=0.5",
    "Accept-Encoding": "gzip",
    "Connection": "close",
}


class Fetcher:
    def __init__(self, config: EgressConfig, dialer: Dialer, deps: GateDeps) -> None:
        self._config = config
        self._dialer = dialer
        self._deps = deps
        self._slots = Slots(_MAX_AT_ONCE)
        self._in_flight: dict[str, set[_CheckedTransport]] = {}

    async def fetch(
        self, session: Session, url: str, call_id: str, ports: SandboxPorts
    ) -> ToolResult:
        caller = await identify(session, call_id, self._deps.senders)
        session = session.as_seen_by(caller.principals[0])
        transport = _CheckedTransport(self._dialer, ports, self._deps, session, call_id)
        in_flight = self._in_flight.setdefault(session.id, set())
        in_flight.add(transport)
        try:
            timeout_s = self._config.fetch_timeout_s
            slot = self._slots.of(session.tenant)
            async with transport.open(url), slot, asyncio.timeout(timeout_s):
                return await self._read(transport, url, session.tenant)
        except Refused as refusal:
            return transport.refusal_result(refusal)
        except Exception as error:
            problem = visible(shorten(self._describe(error), 500))
            return ToolResult(content=f"Could not fetch the page: {problem}.", is_error=True)
        finally:
            in_flight.remove(transport)
            if not in_flight:
                del self._in_flight[session.id]

    async def rejudge(self, session_id: str) -> None:
        """Stops the session's fetches that a new label denies."""
        await asyncio.gather(*(each.rejudge() for each in self._in_flight.get(session_id, ())))

    async def _read(self, transport: "_CheckedTransport", url: str, tenant: str) -> ToolResult:
        transport.approved = Origin.of(url)
        async with httpx.AsyncClient(
            transport=transport, headers=_HEADERS, trust_env=False
        ) as client:
            response = await client.send(client.build_request("GET", url), stream=True)
            redirects = 0
            # Redirects are followed here because httpx would read each one's whole body.
            while response.next_request:
                if (redirects := redirects + 1) > MAX_REDIRECTS:
                    raise Unreachable(f"it redirects more than {MAX_REDIRECTS} times")
                response = await client.send(response.next_request, stream=True)
            body, cut = await self._body(response)
        limit = self._config.fetch_max_chars
        text = await page_text(response, body, limit, tenant)
        return _result(response, text[:limit], cut or len(text) > limit, redirected=redirects > 0)

    async def _body(self, response: httpx.Response) -> tuple[bytes, bool]:
        """The body up to the size limit, and whether it was truncated."""
        limit = self._config.fetch_max_bytes
        chunks = response.aiter_raw()
        body = bytearray()
        async for chunk in inflate(chunks) if is_compressed(response.headers.raw) else chunks:
            body += chunk
            if len(body) > limit or response.num_bytes_downloaded > limit:
                return bytes(body[:limit]), True
        return bytes(body), False

    def _describe(self, error: Exception) -> str:
        if isinstance(error, TimeoutError):
            return f"it took longer than {self._config.fetch_timeout_s:g} s"
        if isinstance(error, CallgateError):
            return error.detail.rstrip(".")
        if isinstance(error, OSError):
            return "the connection was lost"
        if isinstance(error, httpx.InvalidURL | httpx.RemoteProtocolError | ValueError):
            return f"its URL, or one that it redirects to, cannot be used ({error})"
        log.error("WebFetch failed", exc_info=error)
        return "the gateway hit an internal error"


def _result(response: httpx.Response, text: str, cut: bool, *, redirected: bool) -> ToolResult:
    failed = not response.is_success
    heading = []
    if redirected:
        heading.append(f"Redirected to {shorten(str(response.url), 500)}")
    if failed:
        phrase = httpx.codes.get_reason_phrase(response.status_code)
        heading.append(f"HTTP {response.status_code} {phrase}".strip())
    content = "\n\n".join([*heading, text]).rstrip() or "(The page is empty.)"
    result = ToolResult(content=content, is_error=failed, truncated=cut)
    return result.with_notes("[Truncated: the page continues.]") if cut else result


class _Body(httpx.AsyncByteStream):
    def __init__(self, server: Peer) -> None:
        self._server = server

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._server.body()


class _CheckedTransport(httpx.AsyncBaseTransport):
    """Checks and sends the requests of one fetch: the approved URL, then its redirects.

    Each request has its own connection, which is closed and logged when the next begins.
    """

    approved: Origin

    def __init__(
        self, dialer: Dialer, ports: SandboxPorts, deps: GateDeps, session: Session, call_id: str
    ) -> None:
        self._dialer = dialer
        self._ports = ports
        self._deps = deps
        self._session = session
        self._call_id = call_id
        self._hops: list[tuple[httpx.URL, Destination]] = []
        self._connection: ConnectionRecord | None = None
        self._held = AsyncExitStack()
        self._url = ""
        # The session's labels when it was last judged.
        self._labels: tuple[str, ...] = ()
        self._scope: asyncio.Timeout | None = None
        self._stopped_by: Refused | None = None

    @asynccontextmanager
    async def open(self, url: str) -> AsyncIterator[None]:
        """Wraps the fetch. Raises Refused if `rejudge` stops it."""
        self._url, self._labels = url, await self._labels_now()
        try:
            async with asyncio.timeout(None) as self._scope:
                yield
        except TimeoutError as error:
            raise self._stopped_by or error from None
        finally:
            self._scope = None

    async def rejudge(self) -> None:
        """Only for a new label: `recent` has this very call, so a limit on it would stop itself."""
        try:
            if self._scope and (labels := await self._labels_now()) != self._labels:
                await self._require_not_denied()
                self._labels = labels
        except CallgateError as error:
            if scope := self._scope:
                self._scope, self._stopped_by = None, Refused(error.detail)
                if self._connection:
                    self._connection.closed_by = f"no longer allowed: {error.detail}"
                scope.reschedule(0)

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        await self.aclose()
        origin = Origin.of(str(request.url))
        connection = self._connection = ConnectionRecord(
            self._session, Destination(origin.host, origin.port)
        )
        self._url = str(request.url)
        self._hops.append((request.url, connection.destination))
        try:
            await self._admit(connection, origin)
            await label_session(self._deps.histories, connection, self._call_id)
            if self._deps.histories:
                meter = Meter(self._deps.histories, self._session, self._require_not_denied)
                connection.traffic.spend = meter.spend
            return await self._exchange(connection, origin, request)
        except EgressError as error:
            connection.failure = error
            raise

    async def aclose(self) -> None:
        await self._held.aclose()
        if self._connection:
            details = self._connection.details() | {"tool": "WebFetch"}
            self._deps.recorder.add(self._session, details, self._call_id)
        self._connection = None

    def refusal_result(self, refusal: Refused) -> ToolResult:
        if not self._hops:
            return ToolResult(
                content=f"The page was not fetched: {visible(refusal.detail)}.", is_error=True
            )
        url, destination = self._hops[-1]
        text = explain(destination, refusal)
        if refusal.askable:
            text = "That URL needs approval, so it was not fetched. To ask, call WebFetch with it."
        if len(self._hops) > 1:
            text = f"The page redirects to {shorten(str(url), 2000)}\n{text}"
        return ToolResult(content=text, is_error=True, blocked_hosts=(destination.host,))

    async def _admit(self, connection: ConnectionRecord, origin: Origin) -> None:
        if self._deps.recorder.overwhelmed:
            raise Overloaded("the gateway cannot write its audit record")
        approved = self.approved
        if len(self._hops) == 1:
            if origin != approved:
                raise Refused("URL parsers disagree on where it leads")
            connection.allowed_for = "the WebFetch call was allowed"
            return
        decision = connection.decision = await self._authorize()
        upgraded = approved.port == 80 and origin == Origin(approved.host, 443, tls=True)
        in_host = origin == approved or upgraded
        self._deps.on_judged(decision, "redirect_in_host" if in_host else "redirect", self._call_id)
        # A redirect within the approved host needs no new approval if the host is merely not on the
        # allowlist. It does if an ask rule or the operator's Rego singles out the new URL.
        only_off_allowlist = decision.verdict == "ask" and decision.stage is not Stage.SETTINGS
        if only_off_allowlist and in_host:
            connection.allowed_for = "a redirect within the host of an allowed WebFetch call"
        else:
            require_allowed(decision)
            connection.allowed_for = decision.reason

    async def _labels_now(self) -> tuple[str, ...]:
        histories = self._deps.histories
        return (await histories.of(self._session)).labels if histories else ()

    async def _require_not_denied(self) -> None:
        """The session may have gained a label, or spent its budget, since this was allowed."""
        decision = await self._authorize()
        # dontAsk mode denies what would ask, but a hook has answered that for this call.
        if decision.verdict == "deny" and decision.stage is not Stage.MODE:
            raise Refused(decision.reason)

    async def _authorize(self) -> Decision:
        session = await self._deps.sessions.current(self._session.id)
        session = session.as_seen_by(self._session.principal)
        return await self._deps.authorizer.judge_fetch(session, self._url)

    async def _exchange(
        self, connection: ConnectionRecord, origin: Origin, request: httpx.Request
    ) -> httpx.Response:
        if is_loopback(origin.host):
            route = Route(origin.host, origin.port, addresses=(), proxy=None)
            stream = await self._into_sandbox(connection, origin)
        else:
            route = await self._dialer.route(origin.host, origin.port, plain=not origin.tls)
            stream = await self._dialer.connect(route, connection.traffic, tls=origin.tls)
            self._held.callback(stream.close)
        server = Peer(stream, h11.CLIENT)
        outgoing = route.request(b"GET", origin, request.url.raw_path.decode(), request.headers.raw)
        await server.send(outgoing, h11.EndOfMessage())
        head = await server.response()
        return httpx.Response(
            head.status_code, headers=head.headers.raw_items(), stream=_Body(server)
        )

    async def _into_sandbox(self, connection: ConnectionRecord, origin: Origin) -> ByteStream:
        connection.traffic.address = "sandbox"
        dial = self._ports.connect(self._session.id, origin.host, origin.port, as_call=True)
        try:
            stream = CountedStream(await self._held.enter_async_context(dial), connection.traffic)
        except Forbidden as error:
            raise Refused(error.detail) from None
        except CallgateError as error:
            raise Unreachable(error.detail) from None
        if not origin.tls:
            return stream
        # A certificate would prove nothing: no network is crossed, and the sandbox is untrusted.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        secured = TlsStream(stream, context, origin.host)
        try:
            await secured.handshake()
        except OSError:
            raise Unreachable("the server in the sandbox does not speak TLS; try http://") from None
        return secured
