"""Has a git push judged by its refs, and refuses what looks like one but cannot be read."""

import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, replace

from gateway.core.api_models import Fact
from gateway.core.errors import CallgateError
from gateway.core.keepers import KeeperLost
from gateway.core.network import Description, Destination, NetworkAuthorizer
from gateway.core.pushes import CallPushes
from gateway.core.sessions import Session
from gateway.sandboxes.egress.call_pushes import CallsThatPush, ExpectedPushes
from gateway.sandboxes.egress.codings import inflate, is_compressed
from gateway.sandboxes.egress.connections import ConnectionRecord
from gateway.sandboxes.egress.credentials import inspectable
from gateway.sandboxes.egress.errors import Overloaded, Refused
from gateway.sandboxes.egress.exchange import Amend
from gateway.sandboxes.egress.gate import Gate
from gateway.sandboxes.egress.peer import Headers, tokens, without
from gateway.sandboxes.egress.requests import ReadRequest
from gateway.sandboxes.egress.targets import normalise_path
from gateway.sandboxes.git.errors import Malformed
from gateway.sandboxes.pushes.advertisement import without_thin_packs
from gateway.sandboxes.pushes.requests import SERVICE_PATH, kind_of
from gateway.sandboxes.pushes.service import PushReader, ReadPush

# Git answers a 401 at once, unless a credential helper is slow.
_LOGIN_S = 60
# What git changes when it sends a push again with a login.
_RESENT_DIFFERENTLY = (b"authorization", b"expect", b"content-length", b"transfer-encoding")
_REFUSALS = {
    "disguised": "it looks like a git push, but is not a POST to a path that ends in "
    + SERVICE_PATH,
    "webdav": "it looks like a git push over WebDAV, which the gateway cannot judge by its refs",
}

_Body = AsyncIterator[bytes]


@dataclass(frozen=True, slots=True)
class Admitted:
    """What the proxy does with a request that has been admitted."""

    amend: Amend | None = None
    # It is not sent, and gets an empty answer.
    answered_here: bool = False


@dataclass(frozen=True, slots=True)
class _Unauthenticated:
    """An approved push that its server answered with a 401."""

    identity: object
    answered: frozenset[str]
    of_call: CallPushes | None
    until: float


class PushGate:
    def __init__(self, reader: PushReader, authorizer: NetworkAuthorizer) -> None:
        self.reader = reader
        self.calls = CallsThatPush()
        self._authorizer = authorizer
        self._unauthenticated: dict[str, _Unauthenticated] = {}

    def forget(self, session_id: str) -> None:
        self.calls.forget(session_id)
        self._unauthenticated.pop(session_id, None)

    async def admit_tunnel(
        self, gate: Gate, connection: ConnectionRecord, destination: Destination
    ) -> None:
        """For one that cannot be read. It asks if its call's `git push` was to ask at the proxy."""
        if expected := self._expected(connection):
            async with expected.asking:
                if expected.may_use_tunnel:
                    await gate.admit(connection, replace(destination, call_pushes=expected.of_call))
                    return expected.approve()
        return await gate.admit(connection, destination)

    async def admit(
        self,
        gate: Gate,
        connection: ConnectionRecord,
        destination: Destination,
        request: ReadRequest,
    ) -> Admitted:
        """As `Gate.admit`, for any request that the proxy can read."""
        headers: dict[str, str] = {}
        for raw, value in request.headers:
            name = raw.decode().lower().replace("_", "-")
            headers[name] = f"{headers.get(name, '')} {value.decode('latin-1')}".strip()
        kind = kind_of(request.method, request.target, headers)
        if kind is None or not await self._is_judged(connection):
            await gate.admit(connection, destination, request, unread_push=kind == "push")
            return Admitted()
        if kind == "advertisement":
            request.headers = inspectable(request.headers)
            await gate.admit(connection, destination, request)
            return Admitted(lambda *answer: self._advertised(connection, *answer))
        # Nothing is read for a host that is denied, or for a trial.
        place = Destination(destination.host, destination.port)
        await gate.admit(connection, place, requests_follow=True)
        request.target = normalise_path(request.target)
        request.headers = inspectable(request.headers)
        path, _, query = request.target.partition("?")
        destination = replace(place, method=request.method, path=path, query=query)
        connection.destination = replace(destination, call_id=connection.destination.call_id)
        if kind != "push":
            raise Refused(_REFUSALS[kind])
        if read := await self._read(connection.session, request, path.removesuffix(SERVICE_PATH)):
            return await self._admit_push(gate, connection, destination, request, read)
        # Git probes for a 401 before a large push. If it has a login, the answer is not worth a
        # question of its own.
        has_login = request.credential is not None or "authorization" in headers
        await gate.admit(connection, destination, request, requests_follow=has_login)
        asks = connection.decision is not None and connection.decision.asks
        return Admitted(answered_here=has_login and bool(asks))

    async def _admit_push(
        self,
        gate: Gate,
        connection: ConnectionRecord,
        destination: Destination,
        request: ReadRequest,
        read: ReadPush,
    ) -> Admitted:
        async def describe() -> Description:
            facts = tuple(Fact(label=label, text=text) for label, text in read.lines)
            return Description(facts, digest=read.digest)

        request.describe = describe
        connection.note_push(read.push)
        headers = without(request.headers, _RESENT_DIFFERENTLY)
        identity = (connection.destination, read.push, read.digest, headers)
        if earlier := self._sent_before(gate.session_id, identity):
            answered, of_call = earlier.answered, earlier.of_call
        else:
            expected = self._expected(connection)
            answered, of_call = frozenset(), expected.take(read.push) if expected else None
        pushing = replace(destination, push=read.push, call_pushes=of_call)
        await gate.admit(connection, pushing, request, answered=answered)
        connection.note_push_allowed()
        asks = frozenset(connection.decision.asks if connection.decision else ())

        def amend(status: int, headers: Headers, body: _Body) -> tuple[Headers, _Body]:
            if status == 401:
                again = _Unauthenticated(identity, asks, of_call, time.monotonic() + _LOGIN_S)
                self._unauthenticated[gate.session_id] = again
            return headers, body

        return Admitted(amend)

    async def _read(
        self, session: Session, request: ReadRequest, repository: str
    ) -> ReadPush | None:
        origin = request.origin
        remote = f"{'https' if origin.tls else 'http'}://{origin.authority}{repository}"
        # A CGI server reads `Content_Encoding` too.
        request.headers = without(request.headers, [b"content_encoding", b"content_length"])
        codings = tokens(request.headers, b"content-encoding")
        try:
            if codings not in ([], [b"identity"], [b"gzip"], [b"x-gzip"]):
                raise Malformed("its Content-Encoding is not gzip")
            body = await request.body()
            zipped = codings not in ([], [b"identity"])
            return await self.reader.read(
                session.tenant, session.id, remote, body.file, zipped=zipped
            )
        except Malformed as error:
            raise Refused(f"it is a git push that the gateway cannot read, as {error}") from None
        except KeeperLost:
            raise Overloaded("the workspace's storage cannot be reached just now") from None

    async def _is_judged(self, connection: ConnectionRecord) -> bool:
        if (expected := self._expected(connection)) and expected.of_call.deferred:
            return True
        try:
            return await self._authorizer.judges_pushes(connection.session)
        except CallgateError:
            raise Overloaded("the policy cannot be checked just now") from None

    def _expected(self, connection: ConnectionRecord) -> ExpectedPushes | None:
        return self.calls.of(connection.session.id, connection.destination.call_id)

    def _sent_before(self, session_id: str, identity: object) -> _Unauthenticated | None:
        earlier = self._unauthenticated.get(session_id)
        if earlier is None or earlier.identity != identity or earlier.until < time.monotonic():
            return None
        return self._unauthenticated.pop(session_id)

    def _advertised(
        self, connection: ConnectionRecord, status: int, headers: Headers, body: _Body
    ) -> tuple[Headers, _Body]:
        if status != 200:
            return headers, body
        if expected := self._expected(connection):
            expected.begun += 1
        body = inflate(body) if is_compressed(headers) else body
        return without(headers, (b"content-encoding", b"content-length")), without_thin_packs(body)
